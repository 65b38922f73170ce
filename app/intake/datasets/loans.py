"""Loading a file of past loans as a `LoanDataset`."""

from dataclasses import replace

from app.intake.datasets.assembly import assemble_loans, validate_loans
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.formats.sources import Source
from app.intake.formats.tables import Table, read_table
from app.intake.inference.fields import resolve_field_specs
from app.intake.inference.target import derive_target_labels
from app.schema.spec import Spec
from app.schema.validation import sanitise_name


def _list_expected_columns(spec: Spec) -> list[str]:
    target = spec.days_past_due.column if spec.days_past_due else spec.target
    return [name for name in (target, spec.date, spec.weight, *spec.id, *spec.column_fields) if name]


def _drop_absent_fields(table: Table, spec: Spec) -> tuple[Spec, list[str]]:
    absent_names = [name for name in spec.column_fields if not table.find_column(name)]
    used_names = [sanitise_name(name) for name in absent_names if spec.fields[name].role != "ignored"]
    update = {
        "fields": {name: field_spec for name, field_spec in spec.fields.items() if name not in absent_names},
        "id": tuple(name for name in spec.id if name not in absent_names),
        "date": None if spec.date in absent_names else spec.date,
        "weight": None if spec.weight in absent_names else spec.weight,
    }
    notes = (
        [f"In the last training file, but not in this one: {', '.join(used_names)}."] if used_names else []
    )
    return spec.model_copy(update=update), notes


def load_loans(table: Table, spec: Spec, *, for_training: bool = True) -> LoanDataset:
    """Label and type the loans in `table`. Unless `for_training`, insufficient data is a note, not an error."""
    table = table.select_header(_list_expected_columns(spec))
    table.check_well_formed()
    if not table.headers:
        spec = spec.model_copy(update={"reading": spec.reading.model_copy(update={"no_header": True})})
    spec, absent_field_notes = _drop_absent_fields(table, spec) if spec.reused else (spec, [])
    labels = derive_target_labels(table, spec)
    spec = spec.model_copy(update={"good": labels.good_values})
    has_outcome = labels.bad | labels.good
    field_specs = resolve_field_specs(table, spec, labels.column)
    for name in field_specs:
        table.find_column(name)  # raises if two different columns have this name
    loans = assemble_loans(
        table if has_outcome.all() else table.take(has_outcome), spec, field_specs, labels.bad[has_outcome]
    )
    notes = [*table.notes, *absent_field_notes, *labels.notes, *loans.notes]
    return validate_loans(replace(loans, notes=notes, excluded_count=int((~has_outcome).sum())), for_training)


def read_loans(source: Source, spec: Spec, *, for_training: bool = True) -> LoanDataset:
    return load_loans(
        read_table(source, spec.reading, _list_expected_columns(spec)), spec, for_training=for_training
    )

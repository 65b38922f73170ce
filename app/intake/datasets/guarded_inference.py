"""Field inference with the guards that need the whole table: column labels, frequency weights and doubts."""

from app.intake.formats.tables import Table
from app.intake.inference import column_names
from app.intake.inference.column_types import read_column
from app.intake.inference.fields import InferredFields, infer_fields
from app.intake.inference.leakage import has_one_weight_per_outcome
from app.intake.inference.protected_attributes import detect_attribute_by_name
from app.intake.inference.protected_doubts import find_doubtful_columns
from app.intake.inference.roles import DETECTED_BY_VALUES_REASON
from app.schema.arrays import BoolArray
from app.schema.fields import Schema
from app.schema.spec import FieldSpec, Spec


def _apply_table_evidence(
    table: Table, field_specs: dict[str, FieldSpec], bad: BoolArray
) -> dict[str, FieldSpec]:
    """Return `field_specs` with the keys that follow from a column's label or its relation to `bad`."""
    updated_specs = dict(field_specs)
    has_weight = any(
        field_spec.role == "weight" or (field_spec.role is None and column_names.is_sampling_weight(name))
        for name, field_spec in field_specs.items()
    )
    for name, field_spec in field_specs.items():
        if field_spec.role is not None:
            continue
        label = table.column_labels.get(name)
        if label and field_spec.protected_as is None and (attribute := detect_attribute_by_name(label)):
            updated_specs[name] = field_spec.model_copy(update={"protected_as": attribute})
        elif (
            not has_weight
            and column_names.is_frequency(name)
            and has_one_weight_per_outcome(read_column(table, name, field_spec), bad)
        ):
            updated_specs[name], has_weight = field_spec.model_copy(update={"role": "weight"}), True
    return updated_specs


def infer_guarded_fields(
    table: Table, spec: Spec, field_specs: dict[str, FieldSpec], bad: BoolArray
) -> InferredFields:
    return infer_fields(table, _apply_table_evidence(table, field_specs, bad), bad, spec.score_protected)


def _is_reviewed(spec: Spec, inferred: InferredFields) -> bool:
    """Without a header, marking one column as protected shows that the analyst has reviewed them."""
    has_declared_protected_field = any(
        field_spec.protected_as and field_spec.why != DETECTED_BY_VALUES_REASON
        for field_spec in inferred.field_specs.values()
    )
    return spec.protected_checked or (
        has_declared_protected_field if spec.reading.no_header else spec.score_protected
    )


def find_unconfirmed_columns(
    table: Table, spec: Spec, field_specs: dict[str, FieldSpec], inferred: InferredFields
) -> dict[str, str]:
    """Return why each scored column may be protected, except those that `spec` confirms or asks to score."""
    if _is_reviewed(spec, inferred):
        return {}
    columns = []
    for index in Schema(fields=tuple(inferred.fields)).scored_input_indices:
        column, field = inferred.columns[index], inferred.fields[index]
        field_spec = field_specs[field.name]
        is_requested = field.protected_as and not field_spec.leak_check
        if field_spec.protected_as is None and not is_requested:
            columns.append(column)
    scored_names = {column.name for column in columns}
    labels = {
        field.name: table.column_labels.get(field.name) or field.title
        for field in inferred.fields
        if not field.derivation and (field.role in ("feature", "protected") or field.name in scored_names)
    }
    return find_doubtful_columns(columns, labels)

"""Assembling a `LoanDataset` from labelled rows, whether read from a file or from storage."""

from dataclasses import replace

import numpy as np
import polars as pl

from app.errors import FieldError, InvalidInput
from app.intake.datasets.anonymisation import anonymise_dataset
from app.intake.datasets.derived_fields import add_derived_fields, compute_derived_columns
from app.intake.datasets.guarded_inference import find_unconfirmed_columns, infer_guarded_fields
from app.intake.datasets.loan_dataset import LoanDataset, LoanOrigins
from app.intake.formats.tables import Table
from app.intake.inference.columns import Column, normalise_ids
from app.intake.inference.constant_flags import add_constant_level
from app.intake.inference.identifiers import (
    group_linked_loans,
    select_borrower_id_columns,
    select_loan_id_columns,
)
from app.intake.inference.label_notes import list_cryptic_label_notes
from app.intake.inference.level_groups import resolve_level_groups
from app.intake.inference.unused_keys import list_unused_key_notes
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.fields import Role, Schema
from app.schema.matrix import allocate_inputs
from app.schema.spec import FieldSpec, Spec
from app.schema.validation import format_name_list, sanitise_name

MIN_LOANS_PER_CLASS = 10
_MAX_DOUBTFUL_COLUMNS_LISTED = 30


def _compute_weights(
    column: Column | None,
    row_numbers: IntArray,
    bad: BoolArray,
    is_sampled: BoolArray,
    bad_rate: float | None,
) -> FloatArray:
    """Return weights with mean 1, scaled so that the `is_sampled` loans have `bad_rate`, if it is given."""
    weight = np.ones(len(bad)) if column is None else column.values.copy()
    if column is not None and (is_invalid := ~(weight > 0)).any():
        detail = (
            f"{sanitise_name(column.name)} must be a number above 0, "
            f"and in row {row_numbers[is_invalid][0]} it is not"
        )
        raise InvalidInput.from_field_errors(FieldError("weight", detail))
    bad_weight, good_weight = weight[is_sampled & bad].sum(), weight[is_sampled & ~bad].sum()
    if bad_rate is not None and bad_weight and good_weight:
        # Scale up the undersampled class, so that a weight of 1 is still one real loan.
        odds_ratio = (bad_weight / good_weight) / (bad_rate / (1 - bad_rate))
        weight[is_sampled & (bad if odds_ratio < 1 else ~bad)] *= max(odds_ratio, 1 / odds_ratio)
    return weight / float(weight.mean()) if len(weight) else weight


def _read_loan_dates(column: Column, notes: list[str]) -> FloatArray:
    name, undated_count = sanitise_name(column.name), int((~column.is_present).sum())
    if 2 * undated_count > len(column.cells):
        raise InvalidInput.from_field_errors(
            FieldError("date", f"most cells of {name} are not dates such as 2027-01-31")
        )
    if undated_count:
        notes.append(f"{name}: {undated_count:,} loans have no date, and count as the earliest.")
    return np.where(column.is_present, column.values, column.sorted_values.min(initial=np.inf))


def _describe_insufficient_data(dataset: Dataset) -> str | None:
    bad_count, good_count = int(dataset.bad.sum()), int((~dataset.bad).sum())
    if min(bad_count, good_count) < MIN_LOANS_PER_CLASS:
        return (
            f"Too few {'bad' if bad_count < good_count else 'good'} loans to train on: "
            f"found {bad_count:,} bad and {good_count:,} good, "
            f"and at least {MIN_LOANS_PER_CLASS} of each are needed."
        )
    if dataset.schema.feature_indices:
        return None
    causes = [f"{sanitise_name(field.name)} ({field.why or field.role})" for field in dataset.schema.fields]
    return f"No column is left to score. The file has {format_name_list(causes, 12) or 'only the outcome'}."


def _build_origins(id_columns: dict[str, pl.Series], loan_count: int) -> LoanOrigins:
    null_ids = pl.repeat(None, loan_count, dtype=pl.String, eager=True)
    loan_ids = (
        id_columns[name]
        for name in select_loan_id_columns(list(id_columns))
        if id_columns[name].n_unique() > loan_count / 2
    )
    borrower_ids = (id_columns[name] for name in select_borrower_id_columns(list(id_columns)))
    return LoanOrigins(
        np.zeros(loan_count, dtype=np.bool_), next(loan_ids, null_ids), next(borrower_ids, null_ids)
    )


def _format_doubt_note(doubtful_columns: dict[str, str], has_header: bool) -> str:
    descriptions = [f"{sanitise_name(name)} ({reason})" for name, reason in doubtful_columns.items()]
    subject = (
        f"Scored, but may be protected: {format_name_list(descriptions, _MAX_DOUBTFUL_COLUMNS_LISTED)}."
        if has_header
        else "The file has no column names, so protected fields cannot be recognised."
    )
    return f'{subject} Give any that is protected role = "protected" in a spec, and set protected_checked = true.'


def assemble_loans(
    table: Table,
    spec: Spec,
    field_specs: dict[str, FieldSpec],
    bad: BoolArray,
    origins: LoanOrigins | None = None,
) -> LoanDataset:
    """Build a dataset from `table`, in which every row has a known outcome in `bad`."""
    inferred = add_derived_fields(table, spec, infer_guarded_fields(table, spec, field_specs, bad), bad)
    notes = [note.text for note in inferred.notes]

    def select_columns(role: Role) -> list[Column]:
        return [
            column
            for column, field in zip(inferred.columns, inferred.fields, strict=True)
            if field.role == role
        ]

    fields = [
        resolve_level_groups(field, inferred.field_specs[field.name], spec.reused, notes)
        for field in inferred.fields
    ]
    schema = Schema(
        fields=tuple(map(add_constant_level, fields, inferred.columns, strict=True)),
        monotone=spec.monotone,
    )
    inputs = allocate_inputs(len(table), len(schema.fields))
    input_indices = schema.find_input_indices(
        index for index, field in enumerate(schema.fields) if field.derivation
    )
    for field_index, (field, column) in enumerate(zip(schema.fields, inferred.columns, strict=True)):
        if field.role in ("feature", "protected") or field_index in input_indices:
            inputs[:, field_index] = column.values
    id_columns = {column.name: normalise_ids(column.cells) for column in select_columns("id")}
    origins = origins or _build_origins(id_columns, len(table))
    weight_column = next(iter(select_columns("weight")), None)
    date_column = next(iter(select_columns("date")), None)
    dataset = Dataset(
        schema,
        inputs,
        bad,
        _compute_weights(weight_column, table.row_numbers, bad, ~origins.is_logged, spec.bad_rate),
        group_linked_loans([*id_columns.values(), origins.borrower_ids]),
        _read_loan_dates(date_column, notes) if date_column else None,
    )
    dataset = anonymise_dataset(dataset, inferred.columns, spec)
    compute_derived_columns(dataset, inferred)
    notes += list_unused_key_notes(spec, dataset.schema.fields, inferred.columns)
    notes += list_cryptic_label_notes(inferred.fields)
    if weight_column or spec.bad_rate:
        cause = (
            f"{sanitise_name(weight_column.name)} is a sampling weight"
            if weight_column
            else "The bad rate is stated"
        )
        notes.append(
            f"{cause}: {bad.mean():.1%} of the loans are bad, and PDs assume {dataset.bad_rate:.1%}."
        )
    if dataset.groups is not None:
        notes.append("Some loans share an id, and are kept on one side of every split.")
    resolved_spec = spec.model_copy(
        update={
            "id": tuple(id_columns),
            "date": date_column.name if date_column else None,
            "weight": weight_column.name if weight_column else None,
            "fields": inferred.field_specs,
            "reused": False,
        }
    )
    if doubtful_columns := find_unconfirmed_columns(table, spec, field_specs, inferred):
        notes.append(_format_doubt_note(doubtful_columns, has_header=not spec.reading.no_header))
    return LoanDataset(
        dataset,
        resolved_spec,
        notes,
        inferred.columns,
        table.row_numbers,
        origins,
        table,
        dict(inferred.notes),
        doubtful_columns,
    )


def validate_loans(loans: LoanDataset, for_training: bool) -> LoanDataset:
    """Raise if `for_training` and the data is insufficient to train on; otherwise report that as a note."""
    message = _describe_insufficient_data(loans.dataset)
    if message and for_training:
        raise InvalidInput(message, code="too_little_data")
    return replace(loans, notes=[message, *loans.notes]) if message else loans

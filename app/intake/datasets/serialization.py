"""Serializing training data to Parquet, merging logged loans into it, and erasing loans from it."""

import io
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from app.intake.datasets.assembly import assemble_loans, validate_loans
from app.intake.datasets.loan_dataset import CANONICAL_FORMAT, LoanDataset, LoanOrigins
from app.intake.datasets.matching import UNMATCHED, match_logged_loans
from app.intake.formats.tables import Table
from app.intake.inference.fields import resolve_field_specs
from app.intake.inference.identifiers import select_borrower_id_columns, select_loan_id_columns
from app.schema.fields import Field, Schema
from app.schema.parsing import ValueParseError, normalise_name
from app.schema.readers import FieldReader
from app.schema.spec import Spec

# The leading space prevents a collision: no input column's name starts with one.
_BAD, _IS_LOGGED, _APPLICATION_ID, _BORROWER_ID, _STORED_ON = _METADATA_COLUMNS = (
    " bad",
    " logged",
    " application_id",
    " borrower_id",
    " stored_on",  # release 0.1.0 did not store it
)


class LoggedLoan(NamedTuple):
    application: Mapping[str, object]  # as received
    application_id: str
    borrower_id: str | None
    date: date
    bad: bool


def _build_frame(loans: LoanDataset) -> pl.DataFrame:
    origins = loans.origins
    return loans.canonical_table.frame.with_columns(
        pl.Series(_BAD, loans.dataset.bad),
        pl.Series(_IS_LOGGED, origins.is_logged),
        origins.application_ids.alias(_APPLICATION_ID),
        origins.borrower_ids.alias(_BORROWER_ID),
        pl.lit(origins.storage_dates, pl.Date).alias(_STORED_ON),
    )


def _write_parquet(frame: pl.DataFrame) -> bytes:
    content = io.BytesIO()
    frame.write_parquet(content, statistics=False)
    return content.getvalue()


def _build_loans(frame: pl.DataFrame, spec: Spec) -> LoanDataset:
    stored_names = {normalise_name(name): name for name in frame.columns if name not in _METADATA_COLUMNS}
    ignored_names = {
        normalise_name(name): name for name, field in spec.column_fields.items() if field.role == "ignored"
    }
    column_names = ignored_names | stored_names
    names = [
        column_names[key]
        for key in dict.fromkeys([*map(normalise_name, spec.fields), *stored_names])
        if key in column_names
    ]
    null_columns = [pl.lit(None, pl.String).alias(name) for name in names if name not in frame.columns]
    cells = frame.with_columns(null_columns).select(pl.selectors.by_name(names))
    table = Table(cells, np.arange(1, frame.height + 1), formats=dict.fromkeys(names, CANONICAL_FORMAT))
    origins = LoanOrigins(
        frame[_IS_LOGGED].to_numpy(),
        frame[_APPLICATION_ID],
        frame[_BORROWER_ID],
        frame.get_column(_STORED_ON, default=None),
    )
    return assemble_loans(
        table, spec, resolve_field_specs(table, spec, None), frame[_BAD].to_numpy(), origins
    )


def serialize_loans(loans: LoanDataset) -> bytes:
    return _write_parquet(_build_frame(loans))


def serialize_no_loans(schema: Schema) -> bytes:
    """Return the stored data of a run that has the fields of `schema` and no loan."""
    metadata_types = (pl.Boolean, pl.Boolean, pl.String, pl.String, pl.Date)
    column_types = {field.name: pl.String for field in schema.fields if not field.derivation}
    return _write_parquet(
        pl.DataFrame(schema=column_types | dict(zip(_METADATA_COLUMNS, metadata_types, strict=True)))
    )


def deserialize_loans(content: bytes, spec: Spec, *, for_training: bool = True) -> LoanDataset:
    """Rebuild the loans from `content`. `spec` is their resolved spec, possibly edited."""
    loans = _build_loans(pl.read_parquet(content), spec)
    # Once every loan is purged, each column looks empty. Keep `spec`, since logged loans may fill them.
    return validate_loans(loans if len(loans.row_numbers) else replace(loans, spec=spec), for_training)


def _format_canonical_cells(field: Field, values: Iterable[object]) -> list[str | None]:
    """Format logged `values` as canonical cells. A missing or unparsable value becomes None."""
    # With no stored loan left to tell a flag from an amount, yes and no must still be readable.
    reader = FieldReader(field.model_copy(update={"flag": field.flag or field.seen_min is None}))

    @lru_cache(maxsize=100_000, typed=True)
    def format_cell(value: object) -> str | None:
        try:
            number = reader.read(value)
        except ValueParseError:
            return None
        if math.isnan(number):
            return None
        if field.type == "category":
            return field.levels[int(number)] if number >= 0 else str(value).strip()
        if field.type == "date":
            return date.fromordinal(int(number)).isoformat()
        return repr(number).removesuffix(".0")

    return list(map(format_cell, values))


def _build_logged_frame(loans: LoanDataset, logged: Sequence[LoggedLoan]) -> pl.DataFrame:
    normalised_names = {
        name: normalise_name(name) for name in {name for loan in logged for name in loan.application}
    }
    columns: dict[str, Sequence[object]] = {}
    for field in loans.dataset.schema.fields:
        if field.role == "weight":
            columns[field.name] = ["1"] * len(logged)
        elif field.role == "date":
            columns[field.name] = [loan.date.isoformat()[:10] for loan in logged]
        elif field.name in loans.canonical_table.frame.columns:
            values: list[object] = [None] * len(logged)
            for name in (name for name, key in normalised_names.items() if key == normalise_name(field.name)):
                values = [
                    loan.application.get(name, value) for loan, value in zip(logged, values, strict=True)
                ]
            columns[field.name] = _format_canonical_cells(field, values)
    frame = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)).with_columns(
        pl.Series(_BAD, [loan.bad for loan in logged], dtype=pl.Boolean),
        pl.Series(_IS_LOGGED, np.ones(len(logged), dtype=np.bool_)),
        pl.Series(_APPLICATION_ID, [loan.application_id for loan in logged], dtype=pl.String),
        pl.Series(_BORROWER_ID, [loan.borrower_id for loan in logged], dtype=pl.String),
        pl.Series(_STORED_ON, [loan.date for loan in logged], dtype=pl.Date),  # by the decision log
    )
    for name in select_borrower_id_columns(loans.spec.id)[:1]:
        frame = frame.with_columns(frame[_BORROWER_ID].fill_null(frame[name]))
    return frame.unique(_APPLICATION_ID, keep="last", maintain_order=True)


def merge_logged_loans(loans: LoanDataset, logged: Sequence[LoggedLoan]) -> LoanDataset:
    """Append `logged` to `loans`. A loan that is in both counts once, with its logged outcome.

    Logged loans are not reweighted: sampling weights and a stated bad rate apply only to the file's loans.
    """
    stored_frame, logged_frame = _build_frame(loans), _build_logged_frame(loans, logged)
    id_columns = (_APPLICATION_ID, *select_loan_id_columns(loans.spec.id)[:1])
    indices = match_logged_loans(logged_frame, [logged_frame[name] for name in id_columns], loans)
    is_stored = pl.Series(indices != UNMATCHED)
    if is_stored.any():
        rows, updates = indices[indices != UNMATCHED], logged_frame.filter(is_stored)
        stored_frame = stored_frame.with_columns(stored_frame[_BAD].clone().scatter(rows, updates[_BAD]))
        for name in (_APPLICATION_ID, _BORROWER_ID):  # so that erasure finds the loan by either id
            ids = stored_frame[name].gather(rows).fill_null(updates[name])
            stored_frame = stored_frame.with_columns(stored_frame[name].clone().scatter(rows, ids))
    additions = logged_frame.filter(~is_stored).select(pl.selectors.by_name(stored_frame.columns))
    merged = _build_loans(pl.concat([stored_frame, additions]), loans.spec)
    note = (
        f"Added {additions.height:,} logged loans; {is_stored.sum():,} more were already in the stored data."
    )
    return validate_loans(replace(merged, notes=[note, *merged.notes]), for_training=True)


def _match_ids(
    frame: pl.DataFrame, spec: Spec, borrower_ids: Collection[str], application_ids: Collection[str]
) -> pl.Series:
    is_match = pl.repeat(False, frame.height, eager=True)
    for names, ids in (
        ([_BORROWER_ID, *select_borrower_id_columns(spec.id)], borrower_ids),
        ([_APPLICATION_ID, *select_loan_id_columns(spec.id)[:1]], application_ids),
    ):
        for name in names if ids else ():
            is_match |= frame[name].is_in(list(ids)).fill_null(False)
    return is_match


def find_loans(
    content: bytes, spec: Spec, borrower_ids: Collection[str], application_ids: Collection[str] = ()
) -> dict[int, dict[str, object]]:
    """Return the stored columns of the loans with these borrower or application ids, by row index."""
    frame = pl.read_parquet(content).drop(_STORED_ON, strict=False)
    is_match = _match_ids(frame, spec, borrower_ids, application_ids)
    return {
        row_index: {name.strip(): row.pop(name) for name in _METADATA_COLUMNS if name in row}
        | {"application": row}
        for row_index, row in zip(
            is_match.arg_true(), frame.filter(is_match).iter_rows(named=True), strict=True
        )
    }


def read_storage_dates(content: bytes) -> pl.Series | None:
    """Return `LoanOrigins.storage_dates` of the stored loans, or None if release 0.1.0 stored them."""
    frame = pl.scan_parquet(content).select(pl.selectors.by_name(_STORED_ON, require_all=False)).collect()
    return frame.to_series() if frame.width else None


def write_storage_dates(content: bytes, dates: pl.Series) -> bytes:
    return _write_parquet(pl.read_parquet(content).with_columns(dates.alias(_STORED_ON)))


def read_logged_flags(content: bytes) -> pl.Series:
    return pl.read_parquet(content, columns=[_IS_LOGGED]).to_series()


def flag_copied_loans(content: bytes, earlier_content: bytes) -> pl.Series:
    """Flag each loan of `content` that equals one of `earlier_content` in every column that both have filled."""
    frames = pl.read_parquet(content), pl.read_parquet(earlier_content)
    names, earlier_names = (
        {column.name for column in frame if column.null_count() < frame.height} for frame in frames
    )
    shared_names = sorted((names & earlier_names).difference(_METADATA_COLUMNS))
    if not shared_names:
        return pl.repeat(False, frames[0].height, eager=True)
    hashes, earlier_hashes = (
        pl.DataFrame([frame[name] for name in (_IS_LOGGED, *shared_names)]).hash_rows() for frame in frames
    )
    return hashes.is_in(earlier_hashes.implode())


def remove_loans(content: bytes, row_indices: Collection[int]) -> bytes:
    """Return `content` without the rows at `row_indices`. The indices of later rows shift down."""
    frame = pl.read_parquet(content)
    return _write_parquet(frame.filter(pl.Series(~np.isin(np.arange(frame.height), list(row_indices)))))

"""Converting a table of applications to the same matrix that their JSON form gives."""

from dataclasses import replace

import numpy as np
import polars as pl

from app.errors import FieldError, InvalidInput
from app.intake.formats.cell_parsing import ParsedCells, parse_distinct_values, parse_numbers
from app.intake.formats.tables import Table
from app.intake.inference.columns import normalise_ids
from app.intake.inference.identifiers import select_borrower_id_columns, select_loan_id_columns
from app.intake.rounded_ids import check_ids_not_rounded
from app.schema.arrays import FloatArray
from app.schema.field_errors import ApplicationFieldError
from app.schema.fields import Field, Schema
from app.schema.matrix import ApplicationMatrix, RowErrors, allocate_inputs
from app.schema.normaliser import Normaliser, Today
from app.schema.parsing import AmbiguousValueError
from app.schema.readers import ColumnFormat, FieldReader
from app.schema.spec import ReadOptions
from app.schema.validation import format_name_list, sanitise_name


def list_field_names(schema: Schema) -> list[str]:
    """Return the names to expect in the header of a file of applications."""
    return [field.name for field in schema.fields if not field.derivation]


def _align_columns(table: Table, schema: Schema) -> Table:
    names = list_field_names(schema)
    if table.headers:
        return table.select_header(names)
    if table.frame.width == len(names):  # the training file's columns, without the outcome
        return table.rename_columns(names)
    if table.frame.width != len(names) + 1:
        raise InvalidInput(
            f"With no header, the file needs the training file's {len(names) + 1} columns, or all but its "
            f"outcome. It has {table.frame.width}."
        )
    return table


def _read_field_column(table: Table, column: str, reader: FieldReader, options: ReadOptions) -> ParsedCells:
    detected_format = table.get_format(column)
    column_format = ColumnFormat(
        detected_format.decimal or options.decimal, detected_format.date_order or options.date_order
    )
    cells = table.frame[column]

    def parse_cell(text: str) -> float:
        return reader.read(text, column_format)

    if reader.field.type != "number" or reader.is_boolean:
        return parse_distinct_values(cells, parse_cell)
    return parse_numbers(
        cells, parse_cell, column_format if column in table.formats else None, not reader.holds_fractions
    )


def _check_scale(field: Field, cells: pl.Series, parsed: ParsedCells) -> None:
    """Reject a percent column of fractions: a spreadsheet that loses its formats turns 13.5% into 0.135."""
    if not field.percent or field.typical is None:
        return
    values = np.abs(parsed.values[~np.isin(parsed.values, (0, *field.special)) & ~np.isnan(parsed.values)])
    max_fraction = max(1, (field.seen_max or 0) / 100)
    if len(values) > 2 and values.max() <= max_fraction < field.typical and not cells.str.contains("%").any():
        detail = "holds fractions such as 0.135, but this field is a percentage, written 13.5 or 13.5%"
        raise InvalidInput.from_field_errors(FieldError(field.name, detail), code="ambiguous_column")


def _find_field_column(table: Table, field: Field, normaliser: Normaliser) -> str | None:
    """Return the column that has the name of `field`, or the dotted path of its source."""
    column, path = table.find_column(field.name), normaliser.sources.get(field.name)
    source_column = table.find_column(path) if path else None
    if column and source_column and column != source_column:
        detail = f"is given more than once: the file also has the column {sanitise_name(source_column)}"
        raise InvalidInput.from_field_errors(FieldError(field.name, detail))
    return column or source_column


def _find_absent_fields(table: Table, normaliser: Normaliser) -> list[Field]:
    fields = normaliser.fields
    return [
        fields[index]
        for index in sorted(normaliser.decision_columns.intersection(normaliser.sent_readers))
        if not _find_field_column(table, fields[index], normaliser)
    ]


def list_absent_inputs(table: Table, normaliser: Normaliser) -> tuple[str, ...]:
    """Return the names of the policy's inputs that have no column in `table`."""
    absent_fields = _find_absent_fields(_align_columns(table, normaliser.schema), normaliser)
    return tuple(
        field.name
        for field in absent_fields
        if normaliser.find_column(field.name) in normaliser.input_columns
    )


def build_reading_notes(table: Table, normaliser: Normaliser) -> list[str]:
    """Return the notes on how `table`, which may be one chunk of a file, was read."""
    absent_fields = (
        [] if table.offset else _find_absent_fields(_align_columns(table, normaliser.schema), normaliser)
    )
    names = ", ".join(field.name for field in absent_fields)
    return table.notes + ([f"Not in the file, so missing in every row: {names}."] if absent_fields else [])


def _check_columns(table: Table, normaliser: Normaliser, allow_missing: bool) -> None:
    absent_fields = _find_absent_fields(table, normaliser)
    if len(absent_fields) < len(normaliser.decision_columns.intersection(normaliser.sent_readers)):
        absent_fields = [field for field in absent_fields if field.required and not allow_missing]
    if absent_fields:
        names = format_name_list([sanitise_name(field.name) for field in absent_fields], 12)
        raise InvalidInput(
            f"The file has no column for {names}.",
            code="missing_column",
            errors=[FieldError(field.name, "has no column in the file") for field in absent_fields],
        )


def _read_loan_days(table: Table, schema: Schema, options: ReadOptions) -> FloatArray:
    for field in schema.fields:
        if field.role == "date" and (column := table.find_column(field.name)):
            return _read_field_column(table, column, FieldReader(field), options).values
    return np.full(len(table), np.nan)


def read_applications(
    table: Table,
    normaliser: Normaliser,
    options: ReadOptions | None = None,
    *,
    allow_missing: bool = False,
    today: Today = None,
) -> ApplicationMatrix:
    """Parse and validate `table`.

    `allow_missing` is for past loans and rejects: required fields may be missing, and `today` defaults to each
    row's loan date, as in training.
    """
    table = _align_columns(table, normaliser.schema)
    _check_columns(table, normaliser, allow_missing)
    if today is None and allow_missing and normaliser.today_column is not None:
        today = _read_loan_days(table, normaliser.schema, options or ReadOptions())
    inputs = allocate_inputs(len(table), normaliser.column_count)
    errors: RowErrors = {}
    for field_index, reader in normaliser.sent_readers.items():
        field = reader.field
        if (column := _find_field_column(table, field, normaliser)) is None:
            continue
        parsed = _read_field_column(table, column, reader, options or ReadOptions())
        inputs[:, field_index] = parsed.values
        if field_index not in normaliser.decision_columns:
            continue
        if not table.offset:
            _check_scale(field, table.frame[column], parsed)
        for row_index, text in zip(
            parsed.invalid_indices.tolist(), table.frame[column].gather(parsed.invalid_indices), strict=True
        ):
            error = parsed.errors[text]
            option = "--decimal" if field.type == "number" else "--date-order"
            detail = f"{error}; pass {option}" if isinstance(error, AmbiguousValueError) else str(error)
            errors.setdefault(row_index, []).append(
                ApplicationFieldError(field.name, detail, "invalid_value")
            )
    applications = normaliser.validate_matrix(inputs, errors, allow_missing, today)
    malformed_row_errors = {
        int(row_index): [
            ApplicationFieldError(
                "row", table.malformed_rows[int(table.row_numbers[row_index])], "malformed_row"
            )
        ]
        for row_index in np.flatnonzero(np.isin(table.row_numbers, list(table.malformed_rows)))
    }
    return replace(applications, errors=applications.errors | malformed_row_errors)


def _read_id_column(table: Table, names: list[str]) -> pl.Series:
    column = next(filter(None, map(table.find_column, names)), None)
    if column:
        check_ids_not_rounded(table, column)
    return (
        normalise_ids(table.frame[column])
        if column
        else pl.repeat(None, len(table), dtype=pl.String, eager=True)
    )


def _list_id_fields(schema: Schema) -> list[str]:
    return [field.name for field in schema.fields if field.role == "id"]


def read_application_ids(table: Table, schema: Schema) -> pl.Series:
    """Read `application_id`, else the product's id field, else the 1-based index of the row in the data."""
    id_fields = _list_id_fields(schema)
    ids = _read_id_column(
        _align_columns(table, schema),
        ["application_id", *select_loan_id_columns(id_fields), *id_fields, "id"],
    )
    row_positions = pl.int_range(table.offset + 1, table.offset + len(table) + 1, eager=True)
    return (ids.fill_null(row_positions.cast(pl.String)) if ids.has_nulls() else ids).alias("application_id")


def read_borrower_ids(table: Table, schema: Schema) -> pl.Series:
    """Read `borrower_id`, else the product's borrower id field, else null."""
    names = ["borrower_id", *select_borrower_id_columns(_list_id_fields(schema))]
    return _read_id_column(_align_columns(table, schema), names).alias("borrower_id")

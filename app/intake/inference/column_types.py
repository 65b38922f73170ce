"""Inferring the type of a column, and parsing its cells as that type."""

import math
import re
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl

from app.errors import FieldError, InvalidInput
from app.intake.formats.cell_parsing import ParsedCells, parse_distinct_values, parse_numbers
from app.intake.formats.tables import Table
from app.intake.inference import column_names
from app.intake.inference.columns import HIGH_CARDINALITY_THRESHOLD, Column, is_boolean_pair
from app.intake.inference.protected_attributes import is_birth_name
from app.schema import parsing
from app.schema.fields import FieldType
from app.schema.ordinals import DAYS_BY_UNIT, get_duration_unit, parse_ordinal, split_ordinal
from app.schema.parsing import (
    FALSE_TOKENS,
    TRUE_TOKENS,
    AmbiguousValueError,
    ValueParseError,
    fold_text,
)
from app.schema.periods import parse_date_or_period
from app.schema.readers import check_storable
from app.schema.spec import FieldSpec
from app.schema.validation import sanitise_name

_SAMPLE_SIZE = 1_000
_NUMBER_WITH_UNIT_PATTERN = re.compile(r"[-+]?[\d.,' ]*\d( ?)([^\W\d_][^\d]{0,14})")
_BAND_PATTERN = re.compile(r"[<>≤≥]=? ?\d+|\d+ ?(\+|-\d+|(or )?more)")
_YEAR_FIRST_MONTH_PATTERN = r"^(\d\d?)[- ]([A-Za-z]{3})$"  # a spreadsheet saves December 2023 as 23-Dec
_COMPACT_MONTH_PATTERN = r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])$"
# Selects cells for `split_ordinal`. A number and one letter, as in 5M, is more often a code or an amount.
_ORDINAL_PATTERN = r"^[<>≤≥]|\d ?(?:\+|\p{L}\p{L}|\p{L} ?\d)|^\p{L}[\p{L} ]+ \d"
_MIN_ORDINAL_VALUES = 3
_MIN_NUMERIC_DATE_VALUES = 5
_NUMERIC_DATE_RANGES = ((32_874, 51_136), (19_000_101, 20_991_231))  # serial days of 1990 to 2039; YYYYMMDD


def _sample_cells(cells: pl.Series) -> pl.Series:
    nonempty_cells = cells.drop_nulls()
    return nonempty_cells.gather_every(max(1, len(nonempty_cells) // _SAMPLE_SIZE))


def _detect_unit(sample: pl.Series) -> str:
    """Return the suffix of three or more distinct numbers, as in "12 months", or "" if suffixes differ."""
    matches = [
        match for text in sample.unique() if (match := _NUMBER_WITH_UNIT_PATTERN.fullmatch(fold_text(text)))
    ]
    units = {match[2] for match in matches}
    if len(matches) < 3 or len({unit.removesuffix("s") for unit in units}) > 1:
        return ""
    unit = max(units, key=len)
    # Without a space it may be part of a code, as in the masked postcode 860xx.
    may_be_code = (
        len(matches) <= HIGH_CARDINALITY_THRESHOLD or set(unit) == {"x"} or column_names.is_code(sample.name)
    )
    if may_be_code and not all(match[1] for match in matches):
        return ""
    return "" if parsing.parse_number_candidates(f"1 {unit}") else unit


def _parse_number_cells(table: Table, cells: pl.Series, unit: str) -> ParsedCells:
    decimal = table.get_format(cells.name).decimal

    def parse_cell(text: str) -> float:
        number = parsing.parse_number(text, decimal, unit)
        if not math.isnan(number):
            check_storable(number)
        return number

    numbers = parse_numbers(cells, parse_cell, table.formats.get(cells.name))
    boolean_values = {
        text: float(fold_text(text) in TRUE_TOKENS)
        for text in numbers.errors
        if fold_text(text) in TRUE_TOKENS | FALSE_TOKENS
    }
    if boolean_values and np.isin(numbers.values[~np.isnan(numbers.values)], (0, 1)).all():
        keys = set(map(fold_text, cells.drop_nulls().unique()))
        if is_boolean_pair(keys & (TRUE_TOKENS | FALSE_TOKENS)):
            return parse_numbers(
                cells, lambda text: boolean_values[text] if text in boolean_values else parse_cell(text), None
            )
    return numbers


def _expand_year_first_months(cells: pl.Series) -> pl.Series:
    """Rewrite 23-Dec as Dec 2023, unless a future year shows that the numbers are days of the month."""
    years = cells.str.extract(_YEAR_FIRST_MONTH_PATTERN).cast(pl.Int32, strict=False)
    if years.null_count() == len(years) or years.is_between(date.today().year % 100 + 1, 31).any():
        return cells
    months = cells.str.extract(_YEAR_FIRST_MONTH_PATTERN, 2) + " " + years.cast(pl.String).str.zfill(2)
    return months.fill_null(cells)


def _parse_date_cells(table: Table, cells: pl.Series) -> ParsedCells:
    date_order = table.get_format(cells.name).date_order
    # A time of day would make every cell distinct, and each distinct value is parsed in Python.
    days = cells.str.replace(r"^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d[\d:.Z+-]*$", "${1}")
    if days.str.contains(_YEAR_FIRST_MONTH_PATTERN).any():
        days = _expand_year_first_months(days)
    return parse_distinct_values(days, lambda text: parse_date_or_period(text, date_order))


def _is_mostly_parsed(cells: pl.Series, parsed: ParsedCells) -> bool:
    """Return whether the unparseable cells are isolated errors instead of the levels of a category."""
    invalid_texts = [
        text for text, error in parsed.errors.items() if not isinstance(error, AmbiguousValueError)
    ]
    invalid_count = int(cells.is_in(invalid_texts).sum()) if invalid_texts else 0
    valid_count = (
        int(np.count_nonzero(~np.isnan(parsed.values))) + len(parsed.invalid_indices) - invalid_count
    )
    has_high_cardinality = (
        len(np.unique(parsed.values)) + len(parsed.errors) - len(invalid_texts) > HIGH_CARDINALITY_THRESHOLD
    )
    if (
        invalid_count > 1
        and not has_high_cardinality
        and any(_BAND_PATTERN.fullmatch(fold_text(text)) for text in invalid_texts)
    ):
        return False  # bands such as 0, 1, 2 and 3+
    if invalid_count <= max(1, valid_count / 100) or invalid_count == len(invalid_texts) <= valid_count / 20:
        return valid_count > invalid_count
    return has_high_cardinality and (
        len(set(map(fold_text, invalid_texts))) <= 5 or invalid_count <= valid_count / 10
    )


def _quote_cell(text: str) -> str:
    """Quote `text` only if it is one short word, since notes are stored and must not hold applicant data."""
    return f"'{text}'" if text.isalpha() and len(text) <= 12 else "the text"


def _build_typed_column(table: Table, cells: pl.Series, field_type: FieldType, parsed: ParsedCells) -> Column:
    name = sanitise_name(cells.name)
    invalid_indices, ambiguity = [], None
    for index, text in zip(
        parsed.invalid_indices.tolist(), cells.gather(parsed.invalid_indices), strict=True
    ):
        error = parsed.errors.get(text, ValueParseError())
        if not isinstance(error, AmbiguousValueError):
            invalid_indices.append(index)
        elif ambiguity is None:
            option = (
                "--decimal point or --decimal comma" if field_type == "number" else "--date-order dmy or mdy"
            )
            ambiguity = FieldError(
                name, f"'{sanitise_name(text)}' in row {table.row_numbers[index]} {error}; pass {option}"
            )
    notes = []
    if invalid_indices:
        examples = ", ".join(
            f"{_quote_cell(cells[index])} in row {table.row_numbers[index]}" for index in invalid_indices[:5]
        )
        suffix = f" and {len(invalid_indices) - 5:,} more" if len(invalid_indices) > 5 else ""
        notes.append(f"{name}: not a {field_type}, so taken as missing: {examples}{suffix}.")
    return Column(
        cells,
        field_type,
        parsed.values,
        notes=notes,
        ambiguity=ambiguity,
        unreadable_indices=np.array(invalid_indices, dtype=np.int64),
    )


def _build_number_column(table: Table, cells: pl.Series, parsed: ParsedCells, unit: str) -> Column:
    column = replace(_build_typed_column(table, cells, "number", parsed), unit=unit)
    has_percent_sign = cells.str.ends_with("%").fill_null(False).to_numpy() & column.is_present
    if not has_percent_sign.any():
        return column
    values_without_sign = column.values[~has_percent_sign & column.is_present & (column.values != 0)]
    ambiguity = column.ambiguity
    if (
        len(values_without_sign) > 2
        and np.abs(values_without_sign).max() <= 1
        and np.quantile(column.values[has_percent_sign], 0.25) > 1
    ):
        ambiguity = FieldError(sanitise_name(cells.name), "mixes percentages (13.5%) with fractions (0.135)")
    return replace(column, percent=True, ambiguity=ambiguity)


def _may_be_numeric_dates(sample: pl.Series) -> bool:
    """Return whether the numbers in `sample` may be dates, such as a spreadsheet's 45292, or 20240101."""
    name = sample.name
    if not (sample.str.len_bytes() > 4).any():
        return False
    if column_names.is_date(name):
        return bool((sample.str.len_bytes() > 4).all())
    if column_names.is_amount(name) or column_names.is_code(name) or column_names.is_id(name):
        return False
    if is_birth_name(name):
        return True
    numbers = sample.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).drop_nulls()
    # Amounts are rarely confined to the range of recent dates. Serial numbers may be, but are consecutive.
    return (
        numbers.n_unique() > _MIN_NUMERIC_DATE_VALUES
        and not ((numbers.diff().drop_nulls() == numbers[1] - numbers[0]).all())
        and any(numbers.is_between(*bounds).all() for bounds in _NUMERIC_DATE_RANGES)
    )


def _looks_like_dates(table: Table, sample: pl.Series, is_numeric: bool) -> bool:
    if is_numeric and sample.str.contains(_COMPACT_MONTH_PATTERN).all() and sample.n_unique() > 2:
        return True
    if is_numeric and not _may_be_numeric_dates(sample):
        return False
    return _is_mostly_parsed(sample, _parse_date_cells(table, sample))


def _contains_codes(column: Column) -> bool:
    """Return whether the digits are labels, as in postcodes, instead of amounts."""
    if not column.is_integer or column.percent or column.unit or column_names.is_amount(column.name):
        return False
    if column_names.is_code(column.name) or column_names.is_id(column.name):
        return True
    return bool(column.cells.str.contains(r"^0\d+$").any())


def _read_plain_column(table: Table, cells: pl.Series, field_spec: FieldSpec) -> Column:
    name = cells.name
    if field_spec.type == "category":
        return Column(cells, "category")
    sample = _sample_cells(cells)
    unit = _detect_unit(sample) if field_spec.unit is None else field_spec.unit
    if field_spec.type is None:
        parsed_sample = _parse_number_cells(table, sample, unit)
        if np.isnan(parsed_sample.values).all() and not parsed_sample.errors:
            sample = cells.drop_nulls().unique()  # the sample had only missing-value tokens
            parsed_sample = _parse_number_cells(table, sample, unit)
        is_numeric = 2 * len(parsed_sample.invalid_indices) < len(sample) or _is_mostly_parsed(
            sample, parsed_sample
        )
        if _looks_like_dates(table, sample, is_numeric):
            return _build_typed_column(table, cells, "date", _parse_date_cells(table, cells))
        if not is_numeric:
            return Column(cells, "category")
    elif field_spec.type == "date":
        return _build_typed_column(table, cells, "date", _parse_date_cells(table, cells))

    parsed = _parse_number_cells(table, cells, unit)
    column = _build_number_column(table, cells, parsed, unit)
    if field_spec.type is None and not _is_mostly_parsed(cells, parsed):
        return Column(cells, "category")
    if field_spec.type is None and _contains_codes(column):
        note = f"{sanitise_name(name)}: its digits are taken as codes, not amounts; a spec can set its type."
        return Column(cells, "category", notes=[note])
    if (
        len(parsed.invalid_indices) > np.count_nonzero(column.is_present)
        and column.ambiguity is None
        and field_spec.type
    ):
        return replace(
            column, ambiguity=FieldError(f"fields.{sanitise_name(name)}.type", "most cells are not numbers")
        )
    return column


def _list_ordinal_texts(cells: pl.Series) -> list[str]:
    return [
        text for text in cells.filter(cells.str.contains(_ORDINAL_PATTERN)).unique() if split_ordinal(text)
    ]


def _read_ordinal_column(table: Table, cells: pl.Series, field_spec: FieldSpec) -> Column | None:
    """Parse `cells` with durations and bounds as numbers. Return None if that is not stated and does not fit."""
    texts = _list_ordinal_texts(cells)
    if not texts and not field_spec.ordinal:
        return None
    units = {term.unit for text in texts for term in split_ordinal(text)} - {""}
    unit = field_spec.unit or min(units, key=DAYS_BY_UNIT.__getitem__, default="")
    decimal, plain_numbers = table.get_format(cells.name).decimal, set()

    def parse_cell(text: str) -> float:
        if (number := parse_ordinal(text, unit)) is None:
            number = parsing.parse_number(text, decimal, unit)
            if not math.isnan(number):
                check_storable(number)
                plain_numbers.add(number)
        return number

    parsed = parse_distinct_values(cells, parse_cell)
    column = replace(_build_number_column(table, cells, parsed, unit), ordinal=True)
    if field_spec.ordinal:
        return column
    if len(units) > 1 and plain_numbers - {0} and not get_duration_unit(field_spec.unit or ""):
        return None  # the unit of the plain numbers is unknown
    if field_spec.type == "number":
        return column
    if not units and any(parse_ordinal(text, unit) in plain_numbers for text in texts):
        return None  # 2+ beside 2 is a rating notch, not a bound
    if column.distinct_count <= HIGH_CARDINALITY_THRESHOLD:  # any other text is a level, such as "retired"
        return column if column.distinct_count >= _MIN_ORDINAL_VALUES and not parsed.errors else None
    return column if _is_mostly_parsed(cells, parsed) else None


def _may_be_ordinal(column: Column, field_spec: FieldSpec) -> bool:
    if field_spec.ordinal is False or field_spec.type not in (None, "number"):
        return False
    if column.type != "category":
        return column.type == "number" and column.unreadable_count > 0
    if column_names.is_code(column.name):
        return False
    sample = _sample_cells(column.cells).unique(maintain_order=True).head(100)
    valid_count = sum(bool(split_ordinal(text) or parsing.parse_number_candidates(text)) for text in sample)
    return 2 * valid_count > len(sample)


def _check_missing_values(column: Column, missing_values: tuple[str, ...]) -> None:
    """Reject a number as a spelling of missing in a number column: a JSON number is never matched as text."""
    for text in missing_values if column.type == "number" else ():
        if not all(map(math.isnan, parsing.parse_number_candidates(text).values())):
            detail = f"'{sanitise_name(text)}' is a number; list it in special instead"
            raise InvalidInput.from_field_errors(
                FieldError(f"fields.{sanitise_name(column.name)}.missing_values", detail)
            )


def read_column(table: Table, name: str, field_spec: FieldSpec) -> Column:
    """Parse column `name` as `field_spec.type`, or infer its type if that is None."""
    cells, missing_tokens = table.frame[name], parsing.build_missing_tokens(field_spec.missing_values)
    if field_spec.missing_values:
        texts = cells.drop_nulls().unique()
        missing_texts = [text for text in texts if parsing.normalise_level(text, missing_tokens) is None]
        cells = cells.set(cells.is_in(missing_texts).fill_null(False), None) if missing_texts else cells
    is_ordinal = field_spec.ordinal and field_spec.type in (None, "number")
    column = Column(cells, "category") if is_ordinal else _read_plain_column(table, cells, field_spec)
    if is_ordinal or _may_be_ordinal(column, field_spec):
        column = _read_ordinal_column(table, cells, field_spec) or column
    _check_missing_values(column, field_spec.missing_values or ())
    return replace(column, missing_tokens=missing_tokens)

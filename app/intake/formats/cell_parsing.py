"""Parsing a text column to floats.

polars casts the common number formats. Every other distinct value goes once through the parser for JSON
input.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import polars as pl

from app.intake.formats.locale_detection import AMBIGUOUS_NUMBER_PATTERN
from app.schema.arrays import FloatArray, IntArray
from app.schema.parsing import ValueParseError
from app.schema.readers import MAX_ABSOLUTE_VALUE, ColumnFormat

CellParser = Callable[[str], float]

# Entire files use these formats, so they are vectorised instead of parsed cell by cell.
_DECIMAL_COMMA_PATTERN = r"^-?[0-9]+,(?:[0-9][0-9]?|[0-9]{4,})$"
_THOUSANDS_COMMA_PATTERN = r"^-?[1-9][0-9]{0,2}(?:,[0-9]{3})+\.[0-9]+$"


@dataclass(frozen=True)
class ParsedCells:
    values: FloatArray  # NaN where missing or invalid
    invalid_indices: IntArray
    errors: dict[str, ValueParseError]  # by cell text


def parse_distinct_values(cells: pl.Series, parse_cell: CellParser) -> ParsedCells:
    """Call `parse_cell` once for each distinct value of `cells`."""
    distinct_texts = cells.unique().drop_nulls()
    values, is_invalid = (
        np.full(len(distinct_texts) + 1, np.nan),
        np.zeros(len(distinct_texts) + 1, dtype=np.bool_),
    )
    errors = {}
    for index, text in enumerate(distinct_texts.to_list()):
        try:
            values[index] = parse_cell(text)
        except ValueParseError as error:
            is_invalid[index], errors[text] = True, error.with_traceback(None)
    indices = cells.cast(pl.Enum(distinct_texts)).to_physical().cast(pl.Int64).fill_null(-1).to_numpy()
    return ParsedCells(values[indices], np.flatnonzero(is_invalid[indices]), errors)


def _cast_to_float(cells: pl.Series) -> FloatArray:
    return cells.cast(pl.Float64, strict=False).to_numpy(writable=True)


def _cast_formatted_numbers(cells: pl.Series) -> FloatArray:
    stripped = cells.str.strip_suffix("%").zip_with(cells.str.ends_with("%"), cells.str.strip_prefix("$"))
    stripped = stripped.str.replace(",", ".", literal=True).zip_with(
        stripped.str.contains(_DECIMAL_COMMA_PATTERN), stripped
    )
    has_thousands_separator = stripped.str.contains(_THOUSANDS_COMMA_PATTERN)
    return _cast_to_float(
        stripped.str.replace_all(",", "", literal=True).zip_with(has_thousands_separator, stripped)
    )


def parse_numbers(
    cells: pl.Series, parse_cell: CellParser, column_format: ColumnFormat | None, allow_percent: bool = True
) -> ParsedCells:
    """Parse `cells` as numbers, falling back to `parse_cell` where a cast fails or may be wrong.

    `column_format` is None for a column with no ambiguous cell. If `allow_percent` is false, `parse_cell`
    validates each cell that has a % sign.
    """
    values = _cast_to_float(cells)
    is_present = cells.is_not_null().to_numpy()
    formatted_indices = np.flatnonzero(np.isnan(values) & is_present)
    if len(formatted_indices) and (allow_percent or not cells.str.ends_with("%").any()):
        values[formatted_indices] = _cast_formatted_numbers(cells.gather(formatted_indices))
    needs_slow_path = ~(np.abs(values) <= MAX_ABSOLUTE_VALUE) & is_present
    if column_format is not None and column_format.decimal != ".":
        needs_slow_path |= cells.str.contains(AMBIGUOUS_NUMBER_PATTERN).fill_null(False).to_numpy()
    slow_indices = np.flatnonzero(needs_slow_path)
    if not len(slow_indices):
        return ParsedCells(values, slow_indices, {})
    slow_result = parse_distinct_values(cells.gather(slow_indices), parse_cell)
    values[slow_indices] = slow_result.values
    return ParsedCells(values, slow_indices[slow_result.invalid_indices], slow_result.errors)

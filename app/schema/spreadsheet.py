"""CSV output. Every text cell and column name is escaped, so that a spreadsheet cannot run it as a formula."""

import csv
import io
import re
from collections.abc import Iterable
from typing import IO

lazy import polars as pl

# Both patterns have the same meaning in `re` and in polars.
_FORMULA_PATTERN = r"^(?:[\t\r\n]|[\s\x00-\x1f]*[-=+@＝＋－＠])"
_NEGATIVE_NUMBER_PATTERN = r"^-[0-9]+(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?$"
_TEXT_PREFIX = "'"


def escape_formula(cell: str) -> str:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    if re.match(_FORMULA_PATTERN, cell) and not re.fullmatch(_NEGATIVE_NUMBER_PATTERN, cell):
        return _TEXT_PREFIX + cell
    return cell


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`."""
    unescaped = cell.removeprefix(_TEXT_PREFIX)
    return unescaped if re.match(_FORMULA_PATTERN, unescaped) else cell


def _escape_column(cells: pl.Series) -> pl.Series:
    """Apply `escape_formula` to a column, vectorised."""
    if isinstance(cells.dtype, pl.Enum | pl.Categorical):
        cells = cells.cast(pl.String)
    if cells.dtype != pl.String:
        return cells
    is_formula = cells.str.contains(_FORMULA_PATTERN)
    if not is_formula.any():
        return cells
    return (_TEXT_PREFIX + cells).zip_with(is_formula & ~cells.str.contains(_NEGATIVE_NUMBER_PATTERN), cells)


def format_csv_rows(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` of Python values as CSV with CRLF line endings."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(
        [escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return buffer.getvalue()


def write_csv(chunks: Iterable[pl.DataFrame], stream: IO[bytes]) -> None:
    """Write `chunks` to `stream` as one table with LF line endings, holding one chunk in memory at a time."""
    for index, chunk in enumerate(chunks):
        escaped = pl.DataFrame({escape_formula(cells.name): _escape_column(cells) for cells in chunk})
        escaped.write_csv(stream, include_header=index == 0)

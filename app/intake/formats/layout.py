"""Detecting the header, the first data row and the footer of a sheet."""

import operator
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import polars as pl

from app.schema.parsing import (
    MISSING_NUMBER_TOKENS,
    fold_text,
    normalise_name,
    parse_date_candidates,
    parse_number_candidates,
)

Row = Sequence[str]

SAMPLE_ROWS = 200
FOOTER_ROWS = 20
NO_HEADER_NOTE = (
    "The file seems to have no header: the row read as column names looks like data. "
    'If it is a loan, pass --no-header, or in the console choose "The first row is a loan".'
)
_MAX_TITLE_ROWS = 50
_MAX_TRAILING_EMPTY_COLUMNS = 100
_POSITIONAL_NAME_PATTERN = re.compile(r"column_\d+")
_UNIT_PATTERN = re.compile(r"[(\[].*[)\]]|[-=_ +:]{3,}|[%$£€¥]|eur|usd|gbp|years|months|days")
_SUMMARY_LABEL_PATTERN = re.compile(
    r"((grand|sub) ?-?)?(totals?|totaux|totale|totaal|sum|summe|suma|gesamt(ergebnis)?|average|mean|count)"
    r"( general)?( ?[:(].*| (of|for|loans|rows|records|amount)\b.*)?"
)
_SELECTOR_SYNTAX_PATTERN = re.compile(r"^\*$|^\^+(?=.*\$$)")  # polars parses such a name as a selector
_END_MARKER_PATTERN = re.compile(r"[-=*_`~]{3,}|eof|end")


@dataclass(frozen=True)
class SheetLayout:
    headers: tuple[Row, ...]  # candidate header rows, most likely first; empty if there is no header
    first_data_row: int  # zero-based index
    notes: tuple[str, ...] = ()


def format_positional_name(column_index: int) -> str:
    return f"column_{column_index + 1}"


def count_matching_names(row: Row, expected_names: Collection[str]) -> int:
    return len(set(map(normalise_name, row)) & set(map(normalise_name, expected_names)))


def _count_nonempty(row: Row) -> int:
    return sum(map(bool, row))


def trim_empty_columns(rows: list[Row]) -> list[Row]:
    """Drop a long run of trailing columns that are empty in all `rows`, as spreadsheets export them.

    A short run is kept, since a sparse column may have its first value below `rows`.
    """
    used_width = max((index + 1 for row in rows for index, cell in enumerate(row) if cell), default=0)
    if max(map(len, rows), default=0) - used_width <= _MAX_TRAILING_EMPTY_COLUMNS:
        return rows
    return [row[:used_width] for row in rows]


def looks_like_data(row: Row) -> bool:
    return 4 * sum(map(_is_number_or_date, row)) >= len(row)


def _is_number_or_date(cell: str) -> bool:
    return any(map(str.isdigit, cell[:12])) and bool(
        parse_number_candidates(cell) or parse_date_candidates(cell)
    )


class _HeaderDetector:
    """Finds the header among the first rows of a sheet, by its text in otherwise numeric columns."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows = rows
        self.max_width = max(map(_count_nonempty, rows))
        wide_rows = [row for row in rows if 2 * _count_nonempty(row) > self.max_width]
        votes: Counter[int] = Counter()
        for row in wide_rows[len(wide_rows) // 2 :][-20:]:
            for column_index, cell in enumerate(row):
                if fold_text(cell) not in MISSING_NUMBER_TOKENS:
                    votes[column_index] += 1 if _is_number_or_date(cell) else -1
        self.numeric_columns = {column_index for column_index, vote in votes.items() if vote > 0}

    def _get_numeric_column_cells(self, row_index: int) -> list[str]:
        cells = (
            cell
            for column_index, cell in enumerate(self.rows[row_index])
            if column_index in self.numeric_columns
        )
        return [cell for cell in cells if fold_text(cell) not in MISSING_NUMBER_TOKENS]

    def list_non_numeric_cells(self, row_index: int) -> list[str]:
        return [cell for cell in self._get_numeric_column_cells(row_index) if not _is_number_or_date(cell)]

    def is_header_continuation(self, row_index: int) -> bool:
        """Return whether the row continues the header, as a row of units does, instead of being invalid data."""
        row, text_cells = self.rows[row_index], self.list_non_numeric_cells(row_index)
        if not text_cells or len(text_cells) < len(self._get_numeric_column_cells(row_index)):
            return False
        if all(_UNIT_PATTERN.fullmatch(fold_text(word)) for word in text_cells):
            return True
        recurs_below = any(
            cell and cell == later_cell
            for later_row in self.rows[row_index + 1 :]
            for cell, later_cell in zip(row, later_row, strict=False)
        )
        return len(text_cells) > 1 and not recurs_below

    def is_data_row(self, row_index: int) -> bool:
        """Return whether most cells of the row are numbers, dates or values that recur in their column."""
        row = self.rows[row_index]
        later_cells = {
            indexed_cell
            for later_row in self.rows[row_index + 1 :]
            if 2 * sum(map(operator.eq, row, later_row, strict=False)) <= len(row)
            or any(map(_is_number_or_date, later_row))
            for indexed_cell in enumerate(later_row)
        }  # the condition excludes repeated headers
        data_cell_count = sum(
            (column_index, cell) in later_cells or _is_number_or_date(cell)
            for column_index, cell in enumerate(row)
            if cell
        )
        return 2 * data_cell_count > _count_nonempty(row)

    def find_first_wide_row(self) -> int:
        return next(
            row_index for row_index, row in enumerate(self.rows) if 2 * _count_nonempty(row) > self.max_width
        )

    def find_first_data_row(self) -> int:
        data_row_indices = (
            row_index
            for row_index in range(self.find_first_wide_row())
            if _count_nonempty(self.rows[row_index]) > 2 or _is_number_or_date(self.rows[row_index][0])
        )
        return next(data_row_indices, self.find_first_wide_row())

    def find_header_row(self) -> int | None:
        def score_row(row_index: int) -> tuple[int, int]:
            names = {
                cell for cell in self.rows[row_index] if cell and not _UNIT_PATTERN.fullmatch(fold_text(cell))
            }
            return len(names.intersection(self.list_non_numeric_cells(row_index))), len(names)

        best_index = max(range(min(len(self.rows), _MAX_TITLE_ROWS)), key=score_row)
        if (
            2 * score_row(best_index)[0] < max(1, len(self.numeric_columns))
            or 2 * _count_nonempty(self.rows[best_index]) <= self.max_width
        ):
            return None
        next_index = best_index + 1
        if (
            next_index < len(self.rows)
            and self.is_header_continuation(next_index)
            and score_row(next_index) == score_row(best_index)
        ):
            return next_index
        return best_index


def detect_layout(rows: Sequence[Row], no_header: bool, expected_names: Collection[str]) -> SheetLayout:
    """Detect the layout from a sheet's first `rows`, which must not all be blank.

    `expected_names` are names that the header is likely to contain.
    """
    rows = [row or [""] for row in rows]
    detector = _HeaderDetector(rows)
    match_counts = (
        [count_matching_names(row, expected_names) for row in rows[:_MAX_TITLE_ROWS]]
        if expected_names
        else [0]
    )
    expects_positional_names = bool(expected_names) and all(
        map(_POSITIONAL_NAME_PATTERN.fullmatch, expected_names)
    )
    if (no_header or expects_positional_names) and not (expects_positional_names and max(match_counts)):
        first_data_row = detector.find_first_data_row()
        return SheetLayout(
            (), first_data_row, (f"The table starts at row {first_data_row + 1}.",) if first_data_row else ()
        )

    header_index = detector.find_header_row()
    if max(match_counts) and (
        header_index is None or count_matching_names(rows[header_index], expected_names) < max(match_counts)
    ):
        header_index = match_counts.index(max(match_counts))
    if header_index is None:
        header_index = detector.find_first_wide_row()
    first_data_row = header_index + 1
    while first_data_row < min(len(rows), header_index + 4) and detector.is_header_continuation(
        first_data_row
    ):
        first_data_row += 1
    alternative_headers = [
        rows[row_index]
        for row_index in range(max(0, header_index - 2), first_data_row)
        if row_index != header_index and _count_nonempty(rows[row_index]) > 1
    ]
    notes: tuple[str, ...] = (
        (f"The header is row {header_index + 1}, and the data starts at row {first_data_row + 1}.",)
        if first_data_row > 1
        else ()
    )
    if max(match_counts) < 2 and detector.is_data_row(header_index):
        notes = (NO_HEADER_NOTE, *notes)
    return SheetLayout((rows[header_index], *alternative_headers), first_data_row, notes)


def build_column_names(header: Row, width: int) -> list[str]:
    """Return `width` column names that are unique after `normalise_name`."""
    names_by_key: dict[str, str] = {}
    for column_index in range(width):
        base_name = " ".join(header[column_index].split()) if column_index < len(header) else ""
        base_name = _SELECTOR_SYNTAX_PATTERN.sub("", base_name)
        name = base_name = base_name if normalise_name(base_name) else format_positional_name(column_index)
        occurrence = 1
        while normalise_name(name) in names_by_key:
            occurrence += 1
            name = f"{base_name} ({occurrence})"
        names_by_key[normalise_name(name)] = name
    return list(names_by_key.values())


def count_footer_rows(cells: pl.DataFrame) -> int:
    """Count the trailing rows that are totals or closing remarks."""
    footer_row_count = 0
    for row in reversed(cells.tail(min(FOOTER_ROWS, cells.height - 1)).rows()):
        nonempty_cells = [(column_index, cell) for column_index, cell in enumerate(row) if cell]
        column_index, first_cell = nonempty_cells[0]
        text, other_cells = fold_text(first_cell), [cell for _, cell in nonempty_cells[1:]]
        if _END_MARKER_PATTERN.fullmatch(text):
            is_footer = all(cell == first_cell or _END_MARKER_PATTERN.fullmatch(cell) for cell in other_cells)
        elif (cells[:, column_index] == first_cell).sum() > 1:  # also a data value, such as a grade "average"
            is_footer = False
        elif text in ("average", "mean"):
            is_footer = len(nonempty_cells) < len(row) and all(map(_is_number_or_date, other_cells))
        else:
            is_remark = column_index == 0 and not other_cells and " " in text and len(row) > 2
            is_footer = (
                is_remark
                or bool(_SUMMARY_LABEL_PATTERN.fullmatch(text))
                or (len(other_cells) == 1 and text.endswith(":"))
            )
        if not is_footer:
            break
        footer_row_count += 1
    return footer_row_count

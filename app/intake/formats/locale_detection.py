"""Resolving ambiguous numbers (1.200) and dates (03/04/2020) from the other values in the file."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import cast

import polars as pl

from app.schema.parsing import DateOrder, DecimalMark, parse_date_candidates, parse_number_candidates
from app.schema.readers import ColumnFormat
from app.schema.spec import ReadOptions

# These patterns only select cells; `app.schema.parsing` interprets them.
AMBIGUOUS_NUMBER_PATTERN = r"(?m)^[^\d\n]{0,6}[1-9]\d{0,2}[.,]\d{3}[^\d\n]*$"
_AMBIGUOUS_DATE_PATTERN = r"(?m)^\d\d?[-/.] ?\d\d?[-/.] ?\d\d"
_PREFILTER_PATTERN = r"[.,][0-9]{3}|[-/.] ?[0-9][0-9]?[-/.]"  # much faster than the two above
_DECIMAL_MARK_PATTERN = r"^[^\d\n]{0,6}[\d' ]*[.,]\d"
_MANUAL_FORMAT_PATTERN = r"\d,\d|\d\.\d\d0\b|\d\.\d+\.\d"
_MAX_SAMPLE_VALUES = 2_000


def _get_single[T](candidates: Collection[T]) -> T | None:
    return next(iter(candidates)) if len(candidates) == 1 else None


def _contains_pattern(cells: pl.Series, pattern: str) -> bool:
    return bool(cells.str.contains(pattern).any())


class LocaleDetector:
    """Assigns each column of a file one `ColumnFormat`, which is the same in every chunk."""

    def __init__(self, options: ReadOptions, stores_numbers: bool, separator: str | None) -> None:
        """`stores_numbers` is true for typed formats, whose numbers this package converted to text."""
        self._options = options
        self._stores_numbers = stores_numbers
        self._separator = separator
        self._decimal_marks: dict[str, set[DecimalMark]] = defaultdict(set)
        self._date_orders: dict[str, set[DateOrder]] = {}
        self._has_scanned_file = False
        self.formats: dict[str, ColumnFormat] = {}

    def detect_formats(self, chunk: pl.DataFrame, all_chunks: Iterable[pl.DataFrame]) -> None:
        """Add each ambiguous column of `chunk` to `formats`, scanning `all_chunks` once if necessary."""
        for cells in chunk:
            if cells.name in self.formats or not (cells.str.len_bytes() >= len("1.200")).any():
                continue
            text = cells.str.join("\n")
            if not (
                _contains_pattern(text, _PREFILTER_PATTERN)
                and _contains_pattern(text, f"{AMBIGUOUS_NUMBER_PATTERN}|{_AMBIGUOUS_DATE_PATTERN}")
            ):
                continue
            has_dates = _contains_pattern(text, _AMBIGUOUS_DATE_PATTERN)
            if not has_dates and self._is_machine_formatted(cells):
                self.formats[cells.name] = ColumnFormat(".")
                continue
            self._collect_evidence(cells)
            if not self._has_scanned_file and not self._is_resolved(cells.name, has_dates):
                self._has_scanned_file = True
                for frame in all_chunks:
                    for column in frame:
                        self._collect_evidence(column)
            self.formats[cells.name] = ColumnFormat(
                self._resolve_decimal_mark(cells), self._resolve_date_order(cells.name)
            )

    def _is_machine_formatted(self, cells: pl.Series) -> bool:
        return self._stores_numbers and not _contains_pattern(cells, _MANUAL_FORMAT_PATTERN)

    def _collect_evidence(self, cells: pl.Series) -> None:
        cells_with_mark = cells.filter(cells.str.contains(_DECIMAL_MARK_PATTERN))
        unambiguous_cells = cells_with_mark.filter(~cells_with_mark.str.contains(AMBIGUOUS_NUMBER_PATTERN))
        # Require 2% of the cells: one typo such as 12,50 among hundreds like 12,500 is not evidence.
        if 50 * len(unambiguous_cells) >= len(cells_with_mark) and not self._is_machine_formatted(
            unambiguous_cells
        ):
            sample = unambiguous_cells.gather_every(len(unambiguous_cells) // _MAX_SAMPLE_VALUES + 1)
            shapes = sample.str.replace_all("[1-9]", "1").str.replace_all(r"\d{5,}", "11111").unique()
            self._decimal_marks[cells.name].update(
                filter(None, (_get_single(parse_number_candidates(shape)) for shape in shapes))
            )
        dates = (
            cells.filter(cells.str.contains(_AMBIGUOUS_DATE_PATTERN))
            .str.extract(r"^(\d+\D+\d+\D+\d+)")
            .unique()
        )
        for text in dates:
            if orders := cast(set[DateOrder], set(parse_date_candidates(text))):
                self._date_orders[cells.name] = self._date_orders.get(cells.name, orders) & orders

    def _is_resolved(self, name: str, has_dates: bool) -> bool:
        if has_dates:
            return bool(self._options.date_order or self._get_column_date_order(name))
        return bool(self._options.decimal or self._decimal_marks[name])

    def _get_column_date_order(self, name: str) -> DateOrder | None:
        orders = self._date_orders.get(name, set())
        if self._options.date_order in orders:
            return self._options.date_order
        return _get_single(orders - {"ymd"} or orders)  # ymd only if no other order fits

    # An option may be left over from another file, so the column's evidence takes precedence.
    def _resolve_decimal_mark(self, cells: pl.Series) -> DecimalMark | None:
        if self._decimal_marks[cells.name] or self._options.decimal:
            return _get_single(self._decimal_marks[cells.name]) or self._options.decimal
        if file_marks := set().union(*self._decimal_marks.values()):
            return _get_single(file_marks)
        # A comma-separated file does not use the comma as its decimal mark.
        comma_is_thousands = self._separator == "," and not _contains_pattern(cells, r"\d\.\d")
        return "." if comma_is_thousands else None

    def _resolve_date_order(self, name: str) -> DateOrder | None:
        if column_order := self._get_column_date_order(name) or self._options.date_order:
            return column_order
        file_order = _get_single(
            {order for other_name in self._date_orders if (order := self._get_column_date_order(other_name))}
        )
        return file_order if file_order in self._date_orders.get(name, ()) else None

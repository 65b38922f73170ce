"""Delimited text as frames of cells. polars parses RFC 4180 quoting; the `csv` module parses the rest."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import polars as pl

from app.intake.formats.layout import SAMPLE_ROWS, Row, count_matching_names
from app.intake.formats.limits import MAX_LINE_CHARACTERS, check_shape
from app.intake.formats.sources import build_unreadable_file_error

# Extra columns of each frame: the row number, and the row's cell count in the file.
ROW_NUMBER_COLUMN, ROW_LENGTH_COLUMN = "row", "length"

_SEPARATORS = "\t;|,"  # ties go to the first, which is the rarest in ordinary text
_QUOTED_CELL_PATTERN = r'"(?:[^"]|"")*"'
_CELL_BATCH_SIZE = 500_000


def _iter_lines(blocks: Iterable[str], separator: str) -> Iterator[str]:
    escaped_separator = re.escape(separator)
    padded_quote_pattern = re.compile(
        f'((?:^|{escaped_separator}) *"[^"]*") +(?={escaped_separator}|$)'
    )  # the csv module rejects "a" ,"b"
    for block in blocks:
        for line in block.split("\n")[:-1]:
            if separator == " ":
                line = line.replace("\t", " ").strip()
            elif '" ' in line:
                line = padded_quote_pattern.sub(r"\1", line)
            yield line + "\n"


def _iter_records(blocks: Iterable[str], separator: str, strict: bool) -> Iterator[list[str]]:
    lines = _iter_lines(blocks, separator)
    for record in csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict):
        yield list(map(str.strip, record))


def read_first_rows(text: str, separator: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # the full parse reports the row
        rows.extend(islice(_iter_records([text], separator, strict=False), SAMPLE_ROWS))
    return rows


def detect_separator(text: str, expected_names: Collection[str]) -> str:
    """Return the separator that matches the most `expected_names`, or else gives the most uniform row width."""
    if declaration := re.match(r'"?sep=([\t;|,])', text):
        return declaration[1]
    text = "\n".join(text.lstrip().split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]) + "\n"

    def score_separator(separator: str) -> tuple[int, bool, float]:
        rows = [row for row in read_first_rows(text, separator) if any(row)]
        width_counts = Counter(len(row) for row in rows if len(row) > 1)
        matching_name_count = max(
            (count_matching_names(row, expected_names) for row in rows[:50] if len(row) <= 10_000), default=0
        )
        splits_most_rows = 2 * width_counts.total() > len(rows)
        modal_width_share = max(width_counts.values(), default=0) / max(1, len(rows))
        return (
            matching_name_count,
            splits_most_rows and separator != " ",
            modal_width_share if separator != " " or modal_width_share > 0.8 else 0,
        )

    scores = {separator: score_separator(separator) for separator in _SEPARATORS + " "}
    best_separator = max(scores, key=scores.__getitem__)
    if scores[best_separator][0] == 1 and count_matching_names(
        [text.partition("\n")[0].strip('" ')], expected_names
    ):
        return "\t"  # a single column, whose cells may contain commas
    return best_separator


def _build_text_schema(width: int) -> dict[str, pl.DataType]:
    return {str(index): pl.String() for index in range(width)}


def add_row_numbers(cells: pl.DataFrame, row_offset: int) -> pl.DataFrame:
    """Convert complete rows to the layout that `iter_frames` yields, numbered from `row_offset + 1`."""
    length = pl.lit(cells.width, dtype=pl.Int64).alias(ROW_LENGTH_COLUMN)
    renamed = cells.rename({name: str(index) for index, name in enumerate(cells.columns)})
    return renamed.with_columns(
        pl.int_range(row_offset + 1, row_offset + 1 + cells.height).alias(ROW_NUMBER_COLUMN), length
    )


def _parse_with_csv_module(
    blocks: Iterable[str], separator: str, width: int, row_offset: int
) -> Generator[pl.DataFrame, None, int]:
    """Yield frames of rows, and return `row_offset` plus the number of rows read."""
    rows: list[list[str]] = []
    row_numbers, row_lengths = [], []
    try:
        for record in _iter_records(blocks, separator, strict=True):
            row_offset += 1
            if any(record):
                row_numbers.append(row_offset)
                row_lengths.append(len(record) if any(record[width:]) else min(len(record), width))
                rows.append(record[:width] + [""] * (width - len(record)))
            if len(rows) * width >= _CELL_BATCH_SIZE:
                yield _build_frame(rows, row_numbers, row_lengths)
                rows, row_numbers, row_lengths = [], [], []
    except csv.Error:
        raise build_unreadable_file_error(
            f"Row {row_offset + 1} has a quotation mark that is not closed, or a cell that is too long. "
            "A quotation mark inside a quoted cell must be doubled."
        ) from None
    if rows:
        yield _build_frame(rows, row_numbers, row_lengths)
    return row_offset


def _build_frame(rows: list[list[str]], row_numbers: list[int], row_lengths: list[int]) -> pl.DataFrame:
    cells = pl.DataFrame(list(zip(*rows, strict=True)), schema=_build_text_schema(len(rows[0])), orient="col")
    return strip_cells(cells).with_columns(
        pl.Series(ROW_NUMBER_COLUMN, row_numbers), pl.Series(ROW_LENGTH_COLUMN, row_lengths)
    )


def strip_cells(cells: pl.DataFrame) -> pl.DataFrame:
    """Strip whitespace from every cell, and replace empty cells with null."""
    text = pl.all().str.strip_chars()
    return cells.lazy().select(text).select(pl.when(pl.all() != "").then(pl.all())).collect()


def _parse_with_polars(block: str, separator: str, width: int) -> pl.DataFrame | None:
    """Parse an RFC 4180 `block`. Return None unless every row has exactly `width` cells."""
    content, has_quotes = block.encode(), '"' in block
    byte_values = np.frombuffer(content, dtype=np.uint8)
    is_line_end, is_separator = byte_values == ord("\n"), byte_values == ord(separator)
    line_count = int(np.count_nonzero(is_line_end))
    check_shape(line_count, width)
    if line_count * width > 10 * len(block):  # mostly blank or short rows, which polars would pad
        return None
    try:
        cells = pl.read_csv(content, has_header=False, separator=separator, schema=_build_text_schema(width))
    except pl.exceptions.PolarsError:
        return None
    quoted_separator_count = (
        sum(column.str.join("").item().count(separator) for column in cells) if has_quotes else 0
    )
    if np.count_nonzero(is_separator) != cells.height * (width - 1) + quoted_separator_count:
        return None
    # Trimming costs as much as reading, so first check for whitespace or non-ASCII at a cell boundary.
    is_boundary = is_line_end | is_separator
    may_be_space = (byte_values.view(np.int8) <= ord(" ")) & ~is_boundary
    has_padding = (
        may_be_space[0]
        or (may_be_space[1:] & is_boundary[:-1]).any()
        or (may_be_space[:-1] & is_boundary[1:]).any()
    )
    return strip_cells(cells) if has_quotes or has_padding else cells


def _take_complete_rows(text: str, separator: str) -> str | None:
    """Return `text` up to the row of any unterminated quoted cell, or None if its quoting is not RFC 4180."""
    if '"' not in text:
        return text
    escaped_separator = rf"\x{ord(separator):02x}"
    cell_pattern = rf'(?:{_QUOTED_CELL_PATTERN}|[^"\n{escaped_separator}]*)'
    leading_cells_pattern = rf"(?:{cell_pattern}{escaped_separator})*"
    text_series = pl.Series([text])
    if text_series.str.contains(rf"^(?:{leading_cells_pattern}{cell_pattern}\n)*$").item():
        return text
    if len(text) > 2 * MAX_LINE_CHARACTERS:
        return None
    if not text_series.str.contains(
        rf'^(?:{leading_cells_pattern}{cell_pattern}\n)*{leading_cells_pattern}"(?:[^"]|"")*$'
    ).item():
        return None
    end, is_in_quotes = len(text), True
    while is_in_quotes:
        start = text.rfind("\n", 0, end - 1) + 1
        is_in_quotes ^= text.count('"', start, end) % 2 == 1
        end = start
    return text[:end]


def iter_frames(blocks: Iterator[str], separator: str, width: int) -> Iterator[pl.DataFrame]:
    """Yield frames with `width` cell columns, `ROW_NUMBER_COLUMN` and `ROW_LENGTH_COLUMN`."""
    check_shape(0, width)
    remainder, row_offset = "", 0
    for block in blocks:
        remainder += block
        text = None if separator == " " else _take_complete_rows(remainder, separator)
        if text is None:
            break
        remainder = remainder[len(text) :]
        frame = _parse_with_polars(text, separator, width) if text else None
        if frame is None:
            row_offset = yield from _parse_with_csv_module([text], separator, width, row_offset)
        else:
            yield add_row_numbers(frame, row_offset)
            row_offset += frame.height
    yield from _parse_with_csv_module(chain([remainder], blocks), separator, width, row_offset)

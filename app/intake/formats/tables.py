"""Reading any supported file as a table of text cells, at once or in chunks."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import polars as pl

from app.errors import FieldError, InvalidInput
from app.intake.formats import delimited, json_lines
from app.intake.formats.delimited import ROW_LENGTH_COLUMN, ROW_NUMBER_COLUMN
from app.intake.formats.layout import (
    FOOTER_ROWS,
    SAMPLE_ROWS,
    Row,
    SheetLayout,
    build_column_names,
    count_footer_rows,
    count_matching_names,
    detect_layout,
    trim_empty_columns,
)
from app.intake.formats.limits import check_shape, check_size
from app.intake.formats.locale_detection import LocaleDetector
from app.intake.formats.parquet import iter_parquet_frames, read_parquet_names
from app.intake.formats.signatures import detect_format
from app.intake.formats.sources import (
    Source,
    build_unreadable_file_error,
    iter_text_blocks,
    make_rereadable,
    read_all_bytes,
)
from app.schema.arrays import BoolArray, IntArray
from app.schema.parsing import normalise_name
from app.schema.readers import UNKNOWN_FORMAT, ColumnFormat
from app.schema.spec import ReadOptions
from app.schema.validation import sanitise_name
lazy from app.intake.formats.excel import read_sheet
lazy from app.intake.formats.statistical import read_dataset


@dataclass(frozen=True)
class Table:
    frame: pl.DataFrame  # stripped text; an empty cell is null
    row_numbers: IntArray  # each row's number in the file, as a spreadsheet shows it
    notes: list[str] = field(default_factory=list)
    formats: dict[str, ColumnFormat] = field(default_factory=dict)  # only for columns with ambiguous cells
    malformed_rows: dict[int, str] = field(default_factory=dict)  # error detail by row number
    headers: tuple[Row, ...] = ()  # candidate header rows; empty if the file has no header
    offset: int = 0  # row count of the earlier chunks
    column_labels: Mapping[str, str] = field(default_factory=dict)  # SAS, SPSS or Stata label by column name

    def __len__(self) -> int:
        return self.frame.height

    def get_format(self, column: str) -> ColumnFormat:
        return self.formats.get(column, UNKNOWN_FORMAT)

    @cached_property
    def _columns_by_key(self) -> dict[str, str]:
        return {normalise_name(column): column for column in self.frame.columns}

    def find_column(self, name: str) -> str | None:
        """Return the column that matches `name` after normalisation. Raise if two different columns match."""
        column, duplicate = (
            self._columns_by_key.get(normalise_name(name)),
            self._columns_by_key.get(normalise_name(f"{name} (2)")),
        )
        is_repeated = (
            column and duplicate and self.headers and not count_matching_names(self.headers[0], [duplicate])
        )
        if column and duplicate and is_repeated and not self.frame[column].equals(self.frame[duplicate]):
            raise InvalidInput.from_field_errors(
                FieldError(sanitise_name(column), "is the name of more than one column")
            )
        return column

    def take(self, row_mask: BoolArray) -> Table:
        return replace(
            self, frame=self.frame.filter(pl.Series(row_mask)), row_numbers=self.row_numbers[row_mask]
        )

    def rename_columns(self, names: list[str]) -> Table:
        new_names = dict(zip(self.frame.columns, names, strict=True))
        formats = {
            new_names[name]: column_format
            for name, column_format in self.formats.items()
            if name in new_names
        }
        labels = {new_names[name]: label for name, label in self.column_labels.items() if name in new_names}
        return replace(self, frame=self.frame.rename(new_names), formats=formats, column_labels=labels)

    def select_header(self, expected_names: Collection[str]) -> Table:
        """Return the table named by the header row that contains the most `expected_names`."""
        if len(self.headers) < 2:
            return self
        best_header = max(self.headers, key=lambda row: count_matching_names(row, expected_names))
        return replace(
            self.rename_columns(build_column_names(best_header, self.frame.width)), headers=(best_header,)
        )

    def check_well_formed(self) -> None:
        for row_number, detail in self.malformed_rows.items():
            raise build_unreadable_file_error(f"Row {row_number} {detail}.")


@dataclass(frozen=True)
class _Sheet:
    iter_frames: Callable[[], Iterator[pl.DataFrame]]  # each call restarts at the first row
    layout: SheetLayout
    width: int
    separator: str | None = None
    min_row_length: int = 0  # a row with fewer cells is malformed
    has_footer: bool = True
    column_labels: Sequence[str] = ()


def _detect_sheet_layout(
    rows: list[Row], options: ReadOptions, expected_names: Collection[str]
) -> SheetLayout:
    check_shape(0, max(map(len, rows), default=0))
    if not any(map(any, rows)):
        raise build_unreadable_file_error("The file is empty.")
    return detect_layout(rows, options.no_header, expected_names)


def _open_text_sheet(
    source: Source, first_block: str, options: ReadOptions, expected_names: Collection[str]
) -> _Sheet:
    separator = options.separator or delimited.detect_separator(first_block, expected_names)
    rows = trim_empty_columns(delimited.read_first_rows(first_block, separator))
    if first_block.startswith("sep="):
        rows[0] = []
    layout = _detect_sheet_layout(rows, options, expected_names)
    row_lengths = [len(row) for row in rows[layout.first_data_row :] if sum(map(bool, row)) > 1]
    if layout.headers:
        width = len(layout.headers[0])
        min_row_length = max((index + 1 for index, name in enumerate(layout.headers[0]) if name), default=0)
    else:
        width = min_row_length = max(row_lengths, key=row_lengths.count, default=1)
    short_row_count = sum(length < min_row_length for length in row_lengths)
    if short_row_count >= max(3, len(row_lengths) / 20) and separator != " ":
        min_row_length = 0
        layout = replace(layout, notes=(*layout.notes, "Many rows end early; their last cells are empty."))

    def iter_frames() -> Iterator[pl.DataFrame]:
        return delimited.iter_frames(iter_text_blocks(source, options.encoding), separator, width)

    return _Sheet(iter_frames, layout, width, separator, min_row_length)


def _open_sheet(
    source: Source, options: ReadOptions, expected_names: Collection[str], is_read_whole: bool
) -> _Sheet:
    file_format = detect_format(source, options.encoding)
    if file_format == "workbook":
        cells, notes = read_sheet(read_all_bytes(source), options.sheet)
        layout = _detect_sheet_layout(
            list(cells.head(SAMPLE_ROWS).fill_null("").rows()), options, expected_names
        )
        return _Sheet(lambda: iter([cells]), replace(layout, notes=(*notes, *layout.notes)), cells.width)
    if file_format == "parquet":
        names = read_parquet_names(source)
        layout = SheetLayout((names,), 0)
        return _Sheet(
            lambda: iter_parquet_frames(source, is_read_whole), layout, len(names), has_footer=False
        )
    if file_format != "text":
        dataset = read_dataset(read_all_bytes(source), file_format, options.encoding)
        return _Sheet(
            lambda: iter([dataset.cells]),
            SheetLayout((dataset.names,), 0, dataset.notes),
            len(dataset.names),
            has_footer=False,
            column_labels=dataset.column_labels,
        )
    first_block = next(iter_text_blocks(source, options.encoding), "")
    if not json_lines.is_json(first_block):
        return _open_text_sheet(source, first_block, options, expected_names)
    keys = json_lines.collect_json_keys(iter_text_blocks(source, options.encoding), expected_names)
    layout = SheetLayout(([key.encode(errors="replace").decode() for key in keys],), 0)

    def iter_frames() -> Iterator[pl.DataFrame]:
        return json_lines.iter_json_frames(iter_text_blocks(source, options.encoding), keys)

    return _Sheet(iter_frames, layout, len(keys), has_footer=False)


def _iter_body_frames(sheet: _Sheet) -> Iterator[pl.DataFrame]:
    """Yield the numbered rows below the header, without blank rows and repeated headers."""
    names = [str(index) for index in range(sheet.width)]
    header = sheet.layout.headers[0] if sheet.layout.headers and sheet.has_footer else ()
    is_skipped = pl.all_horizontal(pl.col(names).is_null()) | (
        pl.col(ROW_NUMBER_COLUMN) <= sheet.layout.first_data_row
    )
    if header_matches := [
        pl.col(index).eq_missing(name) for index, name in zip(names, header, strict=False) if name
    ][:4]:
        is_skipped |= pl.all_horizontal(header_matches)
    row_offset = 0
    for frame in sheet.iter_frames():
        if sheet.separator is None:
            frame, row_offset = delimited.add_row_numbers(frame, row_offset), row_offset + frame.height
        yield frame.filter(~is_skipped)


def _iter_chunks(
    sheet: _Sheet, chunk_rows: int | None, keep_footer: bool = False
) -> Iterator[tuple[pl.DataFrame, list[str]]]:
    """Yield the body without its footer, with notes, in chunks of `chunk_rows` rows (None: one chunk)."""
    buffered_frames: list[pl.DataFrame] = []
    row_count = byte_count = 0
    for frame in _iter_body_frames(sheet) if sheet.width else ():
        buffered_frames.append(frame)
        row_count += frame.height
        if chunk_rows is None:
            byte_count += int(frame.estimated_size())
            check_shape(row_count, sheet.width)
            check_size(byte_count)
        while chunk_rows is not None and row_count > chunk_rows + 2 * FOOTER_ROWS:
            joined = pl.concat(buffered_frames)
            yield joined.head(chunk_rows), []
            buffered_frames, row_count = [joined.slice(chunk_rows)], row_count - chunk_rows
    if not row_count:
        raise build_unreadable_file_error("The file has no rows of data.")
    remainder, notes = pl.concat(buffered_frames), []
    if (
        footer_row_count := sheet.has_footer
        and not keep_footer
        and count_footer_rows(remainder.drop(ROW_NUMBER_COLUMN, ROW_LENGTH_COLUMN))
    ):
        notes = [
            f"Passed over the totals or footer from row {remainder[ROW_NUMBER_COLUMN][-footer_row_count]} on."
        ]
        remainder = remainder.head(-footer_row_count)
    for chunk in remainder.iter_slices(chunk_rows or remainder.height):
        yield chunk, notes
        notes = []


def _find_malformed_rows(chunk: pl.DataFrame, sheet: _Sheet) -> dict[int, str]:
    too_short_detail = f"has fewer cells than the table's {sheet.width}"
    too_long_detail = (
        f"has more cells than the table's {sheet.width}; a cell that holds the separator must be quoted"
    )
    malformed = chunk.filter(~pl.col(ROW_LENGTH_COLUMN).is_between(sheet.min_row_length, sheet.width)).select(
        ROW_NUMBER_COLUMN, ROW_LENGTH_COLUMN
    )
    return {
        row_number: too_long_detail if length > sheet.width else too_short_detail
        for row_number, length in malformed.iter_rows()
    }


def _iter_tables(
    source: Source,
    options: ReadOptions,
    chunk_rows: int | None,
    expected_names: Collection[str],
    keep_footer: bool = False,
) -> Iterator[Table]:
    sheet = _open_sheet(make_rereadable(source), options, expected_names, chunk_rows is None)
    headers = sheet.layout.headers
    names = build_column_names(headers[0] if headers else (), sheet.width)
    column_labels = {name: label for name, label in zip(names, sheet.column_labels, strict=False) if label}
    locale_detector = LocaleDetector(
        options, stores_numbers=sheet.separator is None, separator=sheet.separator
    )

    def select_cells(chunk: pl.DataFrame) -> pl.DataFrame:
        return chunk.drop(ROW_NUMBER_COLUMN, ROW_LENGTH_COLUMN).rename(
            {str(index): name for index, name in enumerate(names)}
        )

    def iter_all_chunks(current_frame: pl.DataFrame) -> Iterable[pl.DataFrame]:
        return (
            [current_frame]
            if chunk_rows is None
            else (select_cells(chunk) for chunk, _ in _iter_chunks(sheet, chunk_rows))
        )

    offset, layout_notes = 0, list(sheet.layout.notes)
    for chunk, notes in _iter_chunks(sheet, chunk_rows, keep_footer):
        frame = select_cells(chunk)
        locale_detector.detect_formats(frame, iter_all_chunks(frame))
        formats, malformed_rows = dict(locale_detector.formats), _find_malformed_rows(chunk, sheet)
        yield Table(
            frame,
            chunk[ROW_NUMBER_COLUMN].to_numpy(),
            layout_notes + notes,
            formats,
            malformed_rows,
            headers,
            offset,
            column_labels,
        )
        offset, layout_notes = offset + frame.height, []


def read_chunks(
    source: Source, options: ReadOptions, chunk_rows: int = 100_000, expected_names: Collection[str] = ()
) -> Iterator[Table]:
    """Yield the file as tables of at most `chunk_rows` rows. Each note is attached to one chunk only.

    `expected_names` guide header detection. If all are positional, like `column_1`, the file needs no header.
    """
    return _iter_tables(source, options, chunk_rows, expected_names)


def read_table(
    source: Source, options: ReadOptions, expected_names: Collection[str] = (), *, keep_footer: bool = False
) -> Table:
    """With `keep_footer`, trailing rows that look like totals or remarks stay in the table."""
    return next(_iter_tables(source, options, None, expected_names, keep_footer))

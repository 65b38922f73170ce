"""One sheet of an Excel workbook as a frame of text, with percentages and zero-padded codes as Excel displays them."""

import io
import re
import zipfile
from collections import defaultdict
from xml.etree import ElementTree

import polars as pl
lazy import fastexcel

from app.errors import TooLarge
from app.intake.formats.child_process import decode_in_child
from app.intake.formats.delimited import strip_cells
from app.intake.formats.json_lines import format_as_text
from app.intake.formats.limits import (
    MAX_SHEET_CELLS_PER_VALUE,
    SPARSITY_EXEMPT_CELLS,
    check_compression_ratio,
    check_shape,
    check_size,
)
from app.intake.formats.sources import build_unreadable_file_error
from app.schema.parsing import fold_text
from app.schema.validation import sanitise_name

_BUILT_IN_FORMAT_CODES = {"9": "0%", "10": "0.00%"}
_PERCENT_FORMAT = "%"
# fastexcel rejects a sheet with an error value newer than Excel 2007, such as #SPILL! or #CALC!.
_ERROR_VALUE_PATTERN = re.compile(rb"(?<=v>)#(?:[A-Z_]+!|GETTING_DATA)(?=</)")


def _parse_column_letters(letters: str) -> int:
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + ord(letter) - ord("A") + 1
    return column_number - 1


class _WorkbookArchive:
    """Reads what fastexcel does not expose: a sheet's dimensions before loading, and number formats."""

    def __init__(self, content: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(content))
        uncompressed_size = sum(member.file_size for member in self._zip.infolist())
        check_compression_ratio(len(content), uncompressed_size)
        check_size(uncompressed_size)
        self.is_xlsx = "xl/workbook.xml" in self._zip.namelist()

    def _find_elements(self, member_name: str, xpath: str) -> list[ElementTree.Element]:
        if member_name not in self._zip.namelist():
            return []
        return ElementTree.fromstring(self._zip.read(member_name)).findall(xpath)

    def read_sheet_xml(self, name: str) -> pl.Series:
        """Return the XML of sheet `name` as a series of one string."""
        sheets = self._find_elements("xl/workbook.xml", "{*}sheets/{*}sheet")
        attribute_values = {
            value for sheet in sheets if sheet.get("name") == name for value in sheet.attrib.values()
        }
        for relation in self._find_elements("xl/_rels/workbook.xml.rels", "{*}Relationship"):
            if relation.get("Id") in attribute_values:
                member_name = "xl/" + relation.get("Target", "").removeprefix("/xl/")
                return pl.Series([self._zip.read(member_name).decode(errors="replace")])
        return pl.Series([""])

    def list_hidden_sheets(self) -> list[str]:
        sheets = self._find_elements("xl/workbook.xml", "{*}sheets/{*}sheet")
        return [sheet.get("name", "") for sheet in sheets if sheet.get("state", "visible") != "visible"]

    def group_styles_by_format(self) -> dict[str, list[str]]:
        """Return style indices by number format: `_PERCENT_FORMAT`, or a pattern of zeros such as 00000."""
        format_codes = _BUILT_IN_FORMAT_CODES | {
            custom_format.get("numFmtId", ""): custom_format.get("formatCode", "")
            for custom_format in self._find_elements("xl/styles.xml", "{*}numFmts/{*}numFmt")
        }
        styles_by_format = defaultdict(list)
        for index, style in enumerate(self._find_elements("xl/styles.xml", "{*}cellXfs/{*}xf")):
            format_code = format_codes.get(style.get("numFmtId", ""), "")
            if "%" in re.sub(r'"[^"]*"|[\\_].', "", format_code):
                styles_by_format[_PERCENT_FORMAT].append(str(index))
            elif padding := re.fullmatch(r"(0{2,30})(?:_.)?(?:;.*)?", format_code):
                styles_by_format[padding[1]].append(str(index))
        return styles_by_format

    def replace_error_values(self) -> bytes:
        """Return the workbook with #N/A in place of the error values that fastexcel cannot parse."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as output_zip:
            for name in dict.fromkeys(self._zip.namelist()):
                output_zip.writestr(name, _ERROR_VALUE_PATTERN.sub(b"#N/A", self._zip.read(name)))
        return content.getvalue()


def _extract_cell_addresses(xml: pl.Series, tag_pattern: str) -> pl.DataFrame:
    tags = xml.str.extract_all(tag_pattern).explode().drop_nulls()
    addresses = tags.str.extract_groups(r' r="(?<letters>[A-Z]{1,3})(?<row>\d{1,9})"').struct.unnest()
    return addresses.drop_nulls().with_columns(pl.col("row").cast(pl.Int64))


def _check_sheet_extent(name: str, nonempty_cells: pl.DataFrame) -> None:
    last_column = max(nonempty_cells["letters"].unique(), key=_parse_column_letters, default="A")
    row_count, column_count = (
        max(nonempty_cells["row"].unique(), default=0),
        _parse_column_letters(last_column) + 1,
    )
    if row_count * column_count > max(SPARSITY_EXEMPT_CELLS, MAX_SHEET_CELLS_PER_VALUE * len(nonempty_cells)):
        raise TooLarge(
            f"Sheet '{sanitise_name(name)}' has only {len(nonempty_cells):,} values, but extends to column "
            f"{last_column} and row {row_count:,}. Delete the cells outside the table, or choose another --sheet."
        )
    check_shape(row_count, column_count)


def _apply_number_format(
    text: pl.Series, number: pl.Series, number_format: str, rows: pl.Series
) -> pl.Series:
    has_format = pl.int_range(len(text), eager=True).is_in(rows.implode()) & number.is_not_null()
    if number_format == _PERCENT_FORMAT:
        return (format_as_text((number * 100).round_sig_figs(15)) + "%").zip_with(has_format, text)
    return text.str.zfill(len(number_format)).zip_with(has_format & text.str.contains(r"^\d+$"), text)


def _load_sheet(workbook: fastexcel.ExcelReader, archive: _WorkbookArchive | None, name: str) -> pl.DataFrame:
    formatted_rows_by_column: dict[int, dict[str, pl.Series]] = defaultdict(dict)
    if archive:
        xml = archive.read_sheet_xml(name)
        _check_sheet_extent(name, _extract_cell_addresses(xml, r"<(?:\w+:)?c [^>/]*>"))
        for number_format, styles in archive.group_styles_by_format().items():
            addresses = _extract_cell_addresses(xml, rf'<(?:\w+:)?c [^>]*\bs="(?:{"|".join(styles)})"[^>]*>')
            for (letters,), cells in addresses.group_by("letters"):
                formatted_rows_by_column[_parse_column_letters(str(letters))][number_format] = (
                    cells["row"] - 1
                )
    sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
    texts = sheet.to_polars()
    if texts.is_empty():
        return texts
    # When it reads cells as text, fastexcel rounds numbers to nine decimals.
    numbers = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = []
    for text, number, column in zip(texts, numbers, sheet.selected_columns, strict=True):
        is_rounded = text.str.contains(r"^-?\d+(\.\d+)?$") & (text.cast(pl.Float64, strict=False) != number)
        text = format_as_text(number).zip_with(is_rounded.fill_null(False), format_as_text(text))
        for number_format, rows in formatted_rows_by_column[column.absolute_index].items():
            text = _apply_number_format(text, number, number_format, rows)
        columns.append(text.alias(str(column.index)))
    return strip_cells(pl.DataFrame(columns))


def _select_sheet(names: list[str], sheet: str) -> str:
    for name in names:
        if fold_text(name) == fold_text(sheet):
            return name
    if sheet in map(str, range(1, len(names) + 1)):
        return names[int(sheet) - 1]
    raise build_unreadable_file_error(
        f"--sheet must be one of the workbook's sheets: {', '.join(map(sanitise_name, names))}."
    )


def _read_workbook(
    content: bytes, archive: _WorkbookArchive | None, sheet: str | None
) -> tuple[pl.DataFrame, list[str]]:
    workbook = fastexcel.read_excel(content)
    all_names = workbook.sheet_names
    if sheet is not None:
        return _load_sheet(workbook, archive, _select_sheet(all_names, sheet)), []
    hidden_names = archive.list_hidden_sheets() if archive else []
    if not (archive and archive.is_xlsx) and len(all_names) > 1:
        hidden_names = [
            name for name in all_names if workbook.load_sheet(name, n_rows=0).visible != "visible"
        ]
    visible_names = [name for name in all_names if name not in hidden_names] or all_names
    sheets = ((name, _load_sheet(workbook, archive, name)) for name in visible_names)
    name, cells = max(sheets, key=lambda sheet: sum(column.count() for column in sheet[1]))
    if len(all_names) == 1:
        return cells, []
    return cells, [
        f"Read the largest {'visible ' if hidden_names else ''}sheet, '{sanitise_name(name)}', "
        f"of {', '.join(map(sanitise_name, all_names))}. --sheet chooses another."
    ]


def _decode_sheet(content: bytes, sheet: str | None) -> tuple[pl.DataFrame, list[str]]:
    archive = _WorkbookArchive(content) if content.startswith(b"PK") else None
    try:
        return _read_workbook(content, archive, sheet)
    except fastexcel.FastExcelError:
        if not (archive and archive.is_xlsx):
            raise
        return _read_workbook(archive.replace_error_values(), archive, sheet)


def read_sheet(content: bytes, sheet: str | None) -> tuple[pl.DataFrame, list[str]]:
    """Return the cells of `sheet` (default: the visible sheet with the most non-empty cells) and notes."""
    ((cells, notes),) = decode_in_child(
        _decode_sheet,
        content,
        sheet,
        failure_message="The file is not a workbook that can be read: it is damaged, locked with a password, "
        "or a zip archive that must be unpacked first.",
    )
    return cells, notes

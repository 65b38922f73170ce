"""Files as spreadsheets and other programs export them."""

import bz2
import io
import lzma
import pickle
import random
import zipfile

import pytest
import xlsxwriter

from app.errors import InvalidInput
from app.intake.formats.layout import NO_HEADER_NOTE
from app.intake.formats.tables import read_table
from app.schema.spec import ReadOptions

CSV = b"income,bad\n2495,1\n1294,0\n"


@pytest.mark.parametrize(
    ("content", "name"),
    [
        (b"% loans\n@RELATION loans\n@attribute income numeric\n@data\n1\n", "ARFF"),
        (b"\t\0\x04\0\x02\0\x10\0\x04\0\x0e\0", "Excel 2"),
        (b"<html><table><tr><td>1</td></tr></table></html>", "HTML"),
        (b"SQLite format 3\0\x10\0\x01\x01", "SQLite"),
        (bz2.compress(CSV), "(?i)bzip2"),
        (lzma.compress(CSV), "XZ"),
        (pickle.dumps({"income": [1]}), "Pickle"),
    ],
)
def test_unsupported_format_is_named(content, name):
    with pytest.raises(InvalidInput, match=f"{name}.*Export the table as CSV"):
        read_table(content, ReadOptions())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", ["BMI", "MZ", "ID3", "BZh", "(id)", "<table>", "%paid", "доход"])
def test_header_resembling_signature_is_text(name, encoding):
    assert read_table(f"{name},bad\n1,0\n".encode(encoding), ReadOptions()).frame.columns == [name, "bad"]


def test_zero_padded_cells_are_read_as_displayed():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("B1", ["zip", 1234, 60601, 1.5], workbook.add_format({"num_format": "00000"}))
        sheet.write_column("C1", ["amount", 1, 2, 3], workbook.add_format({"num_format": "0.00"}))
    assert read_table(content.getvalue(), ReadOptions()).frame.rows() == [
        ("01234", "1"),
        ("60601", "2"),
        ("1.5", "3"),
    ]


def test_hidden_sheet_is_read_only_by_name():
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        workbook.add_worksheet("Loans").write_column("A1", ["income", 1])
        hidden_sheet = workbook.add_worksheet("Lookup")
        hidden_sheet.write_column("A1", ["code", 1, 2, 3])
        hidden_sheet.hide()
    assert read_table(content.getvalue(), ReadOptions()).frame.columns == ["income"]
    assert read_table(content.getvalue(), ReadOptions(sheet="Lookup")).frame.columns == ["code"]


@pytest.mark.parametrize("error_value", [b"#SPILL!", b"#CALC!", b"#GETTING_DATA", b"#REF!"])
def test_error_cell_is_null(error_value):
    original, content = io.BytesIO(), io.BytesIO()
    with xlsxwriter.Workbook(original) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_column("A1", ["income", 1, 2])
        sheet.write_column("B1", ["ratio", 3])
        sheet.write_formula("B3", "=A1", None, "#NUM!")
    with zipfile.ZipFile(original) as input_zip, zipfile.ZipFile(content, "w") as output_zip:
        for name in input_zip.namelist():
            output_zip.writestr(name, input_zip.read(name).replace(b"#NUM!", error_value))
    assert read_table(content.getvalue(), ReadOptions()).frame.rows() == [("1", "3"), ("2", None)]


def test_trailing_empty_columns_are_dropped():
    table = read_table(CSV.replace(b"\n", b"," * 16_382 + b"\n"), ReadOptions())
    assert table.frame.equals(read_table(CSV, ReadOptions()).frame)
    assert not table.malformed_rows


def test_value_in_dropped_column_marks_row_malformed():
    content = (CSV + b"1,0\n" * 300).replace(b"\n", b"," * 3_000 + b"\n") + b"1,0,,5\n"
    assert list(read_table(content, ReadOptions()).malformed_rows) == [304]


@pytest.mark.parametrize("template", ["A1{} {}00 A3{} {}", "{},{},{},{}", "grade{};own{};region{};{}"])
def test_missing_header_gets_note(template):
    generator = random.Random(0)
    rows = "".join(template.format(*generator.choices("1234", k=4)) + "\n" for _ in range(50)).encode()
    assert NO_HEADER_NOTE in read_table(rows, ReadOptions()).notes
    assert NO_HEADER_NOTE not in read_table(rows, ReadOptions(no_header=True)).notes


def test_repeated_header_gets_no_note():
    assert read_table(CSV * 3, ReadOptions()).notes == []

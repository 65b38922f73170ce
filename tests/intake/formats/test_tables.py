import contextlib
import csv
import gzip
import io

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput, LendscoreError, TooLarge
from app.intake.formats import sources
from app.intake.formats.tables import read_chunks, read_table
from app.schema.spec import ReadOptions
from app.schema.spreadsheet import escape_formula, write_csv


def read_bytes(content, **options):
    return read_table(content, ReadOptions(**options))


def build_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content) as workbook:
        for name, cells in sheets.items():
            sheet = workbook.add_worksheet(name)
            for address, value in cells.items():
                sheet.write(address, value)
    return content.getvalue()


def test_row_numbers_match_spreadsheet():
    table = read_bytes(b'Title\n\na,b,c\n1,"x\ny",3\n\n4,5" tv,6\n')
    assert table.frame.rows() == [("1", "x\ny", "3"), ("4", '5" tv', "6")]
    assert table.row_numbers.tolist() == [4, 6]


def test_sheet_selected_by_name_or_index_keeps_precision():
    content = build_workbook(First={"A1": "a", "A2": 1, "A3": 2}, Second={"B2": "b", "B3": 0.1234567890123})
    for sheet in ("second", "2"):
        table = read_bytes(content, sheet=sheet)
        assert (table.frame.to_dicts(), table.row_numbers.tolist()) == ([{"b": "0.1234567890123"}], [3])
    with pytest.raises(InvalidInput, match="First, Second"):
        read_bytes(content, sheet="Third")


def test_non_utf8_file_requires_encoding_option():
    content = "name,x\nZoë,1\n".encode("cp1252")
    with pytest.raises(InvalidInput, match="--encoding"):
        read_bytes(content)
    assert read_bytes(content, encoding="windows-1252").frame["name"].to_list() == ["Zoë"]


def test_grade_named_average_is_not_footer():
    table = read_bytes(b"grade,x,y\ngood,1,a\npoor,2,b\naverage,3,c\n")
    assert table.frame["grade"].to_list() == ["good", "poor", "average"]


def test_wrong_cell_count_marks_row_malformed():
    assert list(read_bytes(b"a,b,c\n1,2,3\n1,200,2,3\n1,2\n4,5,6\n").malformed_rows) == [3, 4]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"a,b\n", "no rows"),
        (b'a,b\n1,2\n3,"open\n5,6\n', "Row 3 has a quotation mark"),
        (gzip.compress(b"a,b\n1,2\n" * 50)[:-12], "cut short"),
        (b"PAR1\x15 and no more", "Parquet"),
        (b"PK\x03\x04 and no more", "workbook"),
        (b'{"a": 1}\n[2]\n', "Row 2 is not a JSON object"),
        (b'[\n{"a": 1}\n]', "JSON Lines"),
        (("a,b\n1,2\n" * 50).encode("utf-16-le"), "utf-16"),
    ],
)
def test_unreadable_file_error_names_cause(content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read_bytes(content)


@pytest.mark.parametrize(
    ("build_content", "limit"),
    [
        (lambda: b"a," * 3000 + b"\n" + b"1," * 3000, "columns"),
        (lambda: b"a,b\n" + b"x" * 7_000_000, "line"),
        (lambda: gzip.compress(b"a,b\n" + (b"x" * 100_000 + b",1\n") * 600, 6), "unpacks"),
        (lambda: b"a," * 1999 + b"a\n" + (b"1," * 1999 + b"1\n") * 200 + b"1\n" * 500_000, "cells"),
        (lambda: build_workbook(Far={"A1": "a", "ALL1000000": 1}), "cells"),
    ],
)
def test_file_over_limit_is_rejected(build_content, limit):
    with pytest.raises(TooLarge, match=limit):
        read_bytes(build_content())


def test_corrupt_parquet_is_rejected_without_crash(capfd):
    content = io.BytesIO()
    pl.DataFrame({"x": [1, None, 3] * 50}).write_parquet(content, compression="uncompressed")
    with pytest.raises(InvalidInput, match="damaged"):
        read_bytes(content.getvalue()[:24] + b"\xff" * 12 + content.getvalue()[36:])
    assert capfd.readouterr().err == ""


def test_last_rows_resolve_format_of_every_chunk():
    content = b"amount;day\n" + b"1.200;03/04/2020\n" * 100 + b"1.200,5;25/04/2020\n" * 5
    for table in read_chunks(content, ReadOptions(), chunk_rows=10):
        assert (table.get_format("amount").decimal, table.get_format("day").date_order) == (",", "dmy")


CELLS = st.text('ab1 ,;"\né=', max_size=5)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=8), st.sampled_from(",;\t"), st.integers(8, 60))
def test_cells_round_trip_at_any_block_size(rows, separator, block_bytes):
    numbered = [(str(index), *row) for index, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("n", "x", "y"), *numbered])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sources, "_BLOCK_BYTES", block_bytes)
        chunks = list(read_chunks(text.getvalue().encode(), ReadOptions(separator=separator), 3, ["n"]))
    assert [row for table in chunks for row in table.frame.rows()] == [
        tuple(cell.strip() or None for cell in row) for row in numbered
    ]


@given(st.binary(max_size=30) | st.text('ab12,;\t"\n\r .*^${}:', max_size=40).map(str.encode), st.booleans())
def test_any_bytes_give_table_or_domain_error(content, no_header):
    with contextlib.suppress(LendscoreError):
        table = read_bytes(content, no_header=no_header)
        assert len(table.row_numbers) == table.frame.height > 0


@given(st.lists(st.text('=+-@\t\r\n 1.ea,"', min_size=1, max_size=4), min_size=2, max_size=6))
def test_write_csv_escapes_formulas(cells):
    stream, frame = io.BytesIO(), pl.DataFrame({"=name": cells, "number": -1.5})
    write_csv([frame.head(1), frame.slice(1)], stream)
    header, *rows = csv.reader(io.StringIO(stream.getvalue().decode(), newline=""))
    assert header == ["'=name", "number"]
    assert rows == [[escape_formula(cell), "-1.5"] for cell in cells]

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.intake.datasets.applications import (
    build_reading_notes,
    list_field_names,
    read_application_ids,
    read_applications,
    read_borrower_ids,
)
from app.intake.formats.tables import Table, read_chunks, read_table
from app.schema.fields import Field, Schema
from app.schema.normaliser import Normaliser
from app.schema.readers import UNKNOWN_FORMAT
from app.schema.spec import ReadOptions

SCHEMA = Schema(
    fields=(
        Field(name="income", type="number", required=True, seen_min=0, typical=3000, seen_max=90000),
        Field(name="rate", type="number", percent=True, seen_min=1, typical=8, seen_max=30),
        Field(name="share", type="number", seen_min=0, typical=0.3, seen_max=1),
        Field(name="code", type="category", levels=("1", "01", "é")),
        Field(name="age", type="number", role="protected"),
        Field(name="customer_id", type="category", role="id"),
    )
)


def read_text_table(text, **options):
    return read_table(text.encode(), ReadOptions(**options), list_field_names(SCHEMA))


def read_text_applications(text, allow_missing=False, **options):
    return read_applications(
        read_text_table(text, **options), Normaliser(SCHEMA), allow_missing=allow_missing
    )


def test_invalid_row_names_field_and_keeps_other_rows():
    applications = read_text_applications("income,age,other\nabc,30,x\n5,old,x\n,30,x\n1,200,30,x\n7,40,x\n")
    assert {row: errors[0].field for row, errors in applications.errors.items()} == {
        0: "income",
        2: "income",
        3: "row",
    }
    assert applications.values[[1, 4], 0].tolist() == [5, 7]


def test_absent_column_is_error_if_required_else_note():
    with pytest.raises(InvalidInput, match="no column for income"):
        read_text_applications("rate,code\n5,1\n")
    assert not read_text_applications("rate,code\n5,1\n", allow_missing=True).errors
    assert build_reading_notes(read_text_table("income,code\n5,1\n"), Normaliser(SCHEMA)) == [
        "Not in the file, so missing in every row: rate, share."
    ]


def test_ambiguous_number_is_resolved_or_rejected():
    assert "--decimal" in read_text_applications("income;code\n1.200;1\n").errors[0][0].detail
    assert read_text_applications("income;code\n1.200;1\n", decimal=",").values[0, 0] == 1200
    assert read_text_applications("income;rate\n1.200;7,5\n").values[0, 0] == 1200
    assert read_text_applications("income;rate\n1200;7.125\n").values[0, 1] == 7.125
    assert read_text_applications("income\n1200,5\n900,25\n").values[:, 0].tolist() == [1200.5, 900.25]


def test_percent_fraction_mismatch_is_rejected():
    with pytest.raises(InvalidInput, match="rate: holds fractions"):
        read_text_applications("income,rate\n1,0.135\n2,0.07\n3,0.21\n")
    assert read_text_applications("income,share\n1,35%\n").errors[0][0].field == "share"


def test_headerless_file_may_omit_target():
    schema = Schema(
        fields=tuple(Field(name=f"column_{column_index}", type="number") for column_index in (2, 3))
    )
    for content in (b"1 5 6\n0 7 8\n", b"5,6\n7,8\n", b"column_3,column_2\n6,5\n8,7\n"):
        table = read_table(content, ReadOptions(), list_field_names(schema))
        assert read_applications(table, Normaliser(schema)).values.tolist() == [[5, 6], [7, 8]]


def test_missing_ids_are_numbered_across_chunks():
    content = b"income,customer_id,Application ID\n" + b"1,,\n" * 99 + b"1,007,A-1\n"
    tables = list(read_chunks(content, ReadOptions(), 30))
    assert [application_id for table in tables for application_id in read_application_ids(table, SCHEMA)] == [
        *map(str, range(1, 100)),
        "A-1",
    ]
    assert read_borrower_ids(tables[-1], SCHEMA).to_list()[-2:] == [None, "007"]


CELL_TEXTS = st.one_of(
    st.text("0123456789.,-+e%$", min_size=1, max_size=8),
    st.from_regex(r"[$-]?[1-9][0-9]{0,2}(,[0-9]{3}){0,2}([.,][0-9]{1,4})?%?", fullmatch=True),
    st.sampled_from(["inf", "NaN", "nan%", "NA", "É", "1.0", "01", "1e400", "0x10", "1_0", "１"]),
)


@given(st.lists(CELL_TEXTS, min_size=1, max_size=8), st.sampled_from(["income", "share", "code"]))
def test_file_and_json_parsing_agree_and_are_idempotent(cells, name):
    normaliser, rows = Normaliser(SCHEMA), [{"income": "1", name: cell} for cell in cells]
    frame = pl.DataFrame(rows)
    formats = dict.fromkeys(frame.columns, UNKNOWN_FORMAT)  # nothing disambiguates 1.200, as in JSON
    table = Table(frame, np.arange(len(rows)), formats=formats, headers=(frame.columns,))
    from_file, from_json = read_applications(table, normaliser), normaliser.normalise(rows)
    np.testing.assert_array_equal(from_file.values, from_json.values)
    assert from_file.errors.keys() == from_json.errors.keys()
    if name != "code":
        column_index = normaliser.find_column(name)
        numbers = [value for value in from_json.values[:, column_index].tolist() if not np.isnan(value)]
        assert (
            normaliser.normalise([{name: number} for number in numbers]).values[:, column_index].tolist()
            == numbers
        )

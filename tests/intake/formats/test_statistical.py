import gzip
from datetime import date

import polars as pl
import pyreadstat
import pytest

from app.errors import InvalidInput, TooLarge
from app.intake.formats.statistical_dates import format_dates
from app.intake.formats.tables import read_chunks, read_table
from app.schema.spec import ReadOptions

FORMATS = ["sas7bdat", "xport", "sav", "dta"]


@pytest.fixture
def write_dataset(tmp_path):
    def write(file_format, columns, **options):
        path = tmp_path / "loans"
        getattr(pyreadstat, f"write_{file_format}")(pl.DataFrame(columns), str(path), **options)
        return path.read_bytes()

    return write


@pytest.mark.parametrize("file_format", FORMATS)
def test_dataset_gives_cells_and_column_labels(write_dataset, file_format):
    columns = {
        "inc": [1.125, None, 2500.0],
        "city": ["Köln", "", "Total"],
        "opened": [date(2024, 1, 31), None, date(1959, 12, 31)],
        "bad": [0, 1, 0],
    }
    content = write_dataset(file_format, columns, column_labels={"inc": "Monthly income"})
    table = read_table(content, ReadOptions())
    assert table.frame.columns == list(columns)
    assert table.frame.rows() == [
        ("1.125", "Köln", "2024-01-31", "0"),
        (None, None, None, "1"),
        ("2500", "Total", "1959-12-31", "0"),
    ]
    assert table.column_labels == {"inc": "Monthly income"}
    assert table.get_format("inc").decimal == "."


@pytest.mark.parametrize("file_format", ["sav", "dta"])
def test_value_labels_replace_codes_but_not_amounts(write_dataset, file_format):
    labels = {"home": {1: "Own", 2: "Rent"}, "income": {99999: "Not stated"}}
    columns = {"home": [1, 2, 7], "income": [100, 99999, 300]}
    table = read_table(write_dataset(file_format, columns, variable_value_labels=labels), ReadOptions())
    assert table.frame.rows() == [("Own", "100"), ("Rent", "99999"), ("7", "300")]
    assert table.notes == ["Read as value labels, not as codes: home."]


def test_user_missing_values_are_null_and_codes_are_padded(write_dataset):
    content = write_dataset(
        "sav",
        {"income": [100, -9, 995], "zip": [1234, 60601, 501]},
        missing_ranges={"income": [-9, {"lo": 990, "hi": 999}]},
        variable_format={"zip": "N5"},
    )
    (table,) = read_chunks(gzip.compress(content), ReadOptions())
    assert table.frame.rows() == [("100", "01234"), (None, "60601"), (None, "00501")]


@pytest.mark.parametrize(
    ("file_format", "display_format", "value", "expected"),
    [
        ("sas7bdat", "MONYY7", 23376, "2024-01-01"),
        ("sas7bdat", "DATETIME20", 23376 * 86400 + 3600, "2024-01-01 01:00:00"),
        ("sav", "MOYR8", (date(2024, 1, 1) - date(1582, 10, 14)).days * 86400, "2024-01-01"),
        ("dta", "%tdDD/NN/CCYY", 23376, "2024-01-01"),
        ("dta", "%tc", 23376 * 86_400_000, "2024-01-01"),
        ("dta", "%tm", 64 * 12 + 2, "2024-03-01"),
        ("dta", "%tq", -1, "1959-10-01"),
        ("dta", "%tw", 64 * 52 + 1, "2024-01-08"),
    ],
)
def test_date_format_gives_iso_date(file_format, display_format, value, expected):
    assert format_dates(pl.Series([float(value), None]), file_format, display_format).to_list() == [
        expected,
        None,
    ]


@pytest.mark.parametrize("file_format", FORMATS)
def test_truncated_dataset_is_rejected(write_dataset, file_format):
    content = write_dataset(file_format, {"income": [index + 0.5 for index in range(3000)]})
    with pytest.raises(InvalidInput, match="cut short"):
        read_table(content[:-9001], ReadOptions())


def test_transport_file_with_two_datasets_is_rejected(write_dataset):
    content = write_dataset("xport", {"income": [1.0]})
    with pytest.raises(InvalidInput, match="several data sets"):
        read_table(content + content[240:], ReadOptions())


def test_dataset_over_column_limit_is_rejected(write_dataset):
    with pytest.raises(TooLarge, match="columns"):
        read_table(write_dataset("sav", {f"x{index}": [1.0] for index in range(2001)}), ReadOptions())

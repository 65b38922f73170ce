"""Periods, durations, missing values and special codes, on simulated loans."""

from dataclasses import replace
from datetime import date, timedelta
from itertools import cycle, islice

import numpy as np
import polars as pl
import pytest

from app.errors import InvalidInput
from app.intake.datasets.applications import read_applications
from app.intake.datasets.invalid_rows import count_invalid_rows
from app.intake.datasets.loans import load_loans
from app.intake.datasets.serialization import (
    LoggedLoan,
    deserialize_loans,
    merge_logged_loans,
    serialize_loans,
)
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.formats.tables import read_table
from app.intake.inference.target import read_known_outcomes
from app.schema.normaliser import Normaliser
from app.schema.spec import ReadOptions, Spec
from app.services.outcomes.files import read_reports

ROW_COUNT = 360


def build_frame(values, **other_columns):
    rng = np.random.default_rng(0)
    columns = {"income": rng.integers(10, 90, ROW_COUNT) * 100, "bad": rng.integers(0, 2, ROW_COUNT)}
    for name, cells in {"value": values, **other_columns}.items():
        columns[name] = list(islice(cycle(cells), ROW_COUNT))
    return pl.DataFrame(columns)


def get_value_field(loans):
    return loans.dataset.schema.fields[1]


def read_json_values(loans, values):
    matrix = Normaliser(loans.dataset.schema).normalise(
        [{"income": 2000, "value": value} for value in values]
    )
    assert not matrix.errors
    return matrix.values[:, 1]


@pytest.mark.parametrize(
    ("texts", "first_day"),
    [
        (["Q4 2023", "Q1 2024", "Q2 2024"], date(2023, 10, 1)),
        (["2023Q4", "2024-Q1", "2Q24"], date(2023, 10, 1)),
        (["H2 2023", "H1 2024", "FY2025"], date(2023, 7, 1)),
        (["2023-W02", "2023-W03", "2023M12"], date(2023, 1, 9)),
        (["23-Dec", "24-Jan", "9-Feb", "Dec-99"], date(2023, 12, 1)),
        (["202312", "202401", "202402"], date(2023, 12, 1)),
    ],
)
def test_periods_are_dates(load_loan_dataset, texts, first_day):
    field = get_value_field(load_loan_dataset(build_frame(texts)))
    assert (field.type, field.role) == ("date", "ignored")
    loans = load_loan_dataset(build_frame(texts), date="value")
    assert loans.dataset.days[0] == first_day.toordinal()
    assert len(set(loans.dataset.days)) == len(texts)


def test_category_with_year_in_every_level_is_ignored(load_loan_dataset):
    frame = build_frame(["Spring 2021", "Autumn 2021", "Spring 2022"])
    assert "periods" in get_value_field(load_loan_dataset(frame)).why
    assert get_value_field(load_loan_dataset(frame, '[fields.value]\nrole = "feature"')).role == "feature"


def test_category_that_partitions_dates_is_ignored(load_loan_dataset):
    frame = build_frame(
        [f"wave {'abcd'[index // 90]}" for index in range(ROW_COUNT)],
        channel=["web", "branch", "broker"],
        applied=[date(2022, 1, 1) + timedelta(index) for index in range(ROW_COUNT)],
    )
    roles = [field.role for field in load_loan_dataset(frame, date="applied").dataset.schema.fields]
    assert roles == ["feature", "ignored", "feature", "date"]


@pytest.mark.parametrize(
    ("texts", "unit", "expected"),
    [
        (["3yrs 8mon", "0yrs 0mon", "23yrs 5mon"], "months", [44, 0, 281]),
        (["22 Years and 1 Months", "1 Years and 0 Months", "6 months"], "months", [265, 12, 6]),
        (["< 1 year", "1 year", "2 years", "3 years", "10+ years"], "years", [0, 1, 2, 3, 10]),
        (["less than 1 year", "1-3 years", "4 to 7 years", "over 7 years"], "years", [0, 1, 4, 8]),
        (["0", "1", "2", "3+"], "", [0, 1, 2, 3]),
    ],
)
def test_durations_are_numbers_in_files_json_and_storage(load_loan_dataset, texts, unit, expected):
    frame = build_frame(texts)
    loans = load_loan_dataset(frame, '[fields.value]\nmonotone = "decreasing"')
    assert get_value_field(load_loan_dataset(frame)).ordinal
    stored_loans = deserialize_loans(serialize_loans(loans), loans.spec)
    for dataset in (loans, stored_loans, load_loan_dataset(frame, render_spec_toml(loans))):
        assert (get_value_field(dataset).type, get_value_field(dataset).unit) == ("number", unit)
        assert dataset.dataset.values[: len(texts), 1].tolist() == expected
        assert read_json_values(dataset, texts * 2 + expected).tolist() == expected * 3
    matrix = read_applications(loans.source_table, Normaliser(stored_loans.dataset.schema))
    assert (matrix.values[: len(texts), 1].tolist(), matrix.errors) == (expected, {})
    logged_loan = LoggedLoan({"income": 2001, "value": texts[-1]}, "A1", None, date(2024, 1, 1), True)
    assert merge_logged_loans(stored_loans, [logged_loan]).dataset.values[-1, 1] == expected[-1]


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "1+", "2", "2+"],
        ["1M", "2M", "5M"],
        ["36 months", "60 months"],
        ["retired", "< 1 year", "2 years", "10+ years"],
        ["6 months", "2 years", "5", "3 years"],
        ["Q1", "Q2", "Q3", "Q4"],
    ],
)
def test_similar_levels_stay_categories(load_loan_dataset, texts):
    field = get_value_field(load_loan_dataset(build_frame(texts)))
    assert (field.type, field.role) == ("category", "feature")


def test_named_outcome_value_is_not_missing(load_loan_dataset):
    frame = build_frame(["-", "+", "+"]).drop("bad")
    loans = load_loan_dataset(frame, target="value", bad=["-"])
    assert (len(loans.dataset.bad), loans.dataset.bad.sum()) == (360, 120)
    assert read_known_outcomes(loans.source_table, loans.spec)[:2] == [True, False]
    reports, _ = read_reports(b"application_id,value\nA1,-\nA2,+\nA3,NA\n", ReadOptions(), loans.spec)
    assert reports == read_reports(b"application_id,bad\nA1,1\nA2,0\n", ReadOptions(), Spec())[0]
    with pytest.raises(InvalidInput, match="unless --good names it"):
        load_loan_dataset(frame, target="value", bad=["+"])


def test_missing_values_separates_level_from_blank(load_loan_dataset):
    frame = build_frame(["NA", "NA", "EU", None, "NULL"])
    assert any("fields.value.missing_values" in note for note in load_loan_dataset(frame).notes)
    loans = load_loan_dataset(frame, '[fields.value]\nmissing_values = ["", "NULL"]')
    for dataset in (loans, deserialize_loans(serialize_loans(loans), loans.spec)):
        assert get_value_field(dataset).levels == ("NA", "EU")
        np.testing.assert_equal(read_json_values(dataset, ["NA", " na", "null", ""]), [0, 0, np.nan, np.nan])


def test_missing_values_in_number_accepts_only_text(load_loan_dataset):
    frame = build_frame(["1", "2", "7", "XNA"])
    loans = load_loan_dataset(frame, '[fields.value]\nmissing_values = ["XNA"]')
    np.testing.assert_equal(read_json_values(loans, ["7", "xna"]), [7, np.nan])
    assert (get_value_field(loans).type, count_invalid_rows(loans)) == ("number", 0)
    with pytest.raises(InvalidInput, match="list it in special"):
        load_loan_dataset(frame, '[fields.value]\nmissing_values = ["XNA", 7]')


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([12, 36, 48, 120, 180, 240, 288, 360] * 5 + [999], (999,)),
        ([*range(41), 99], (99,)),
        ([99, 199, 249, 299, 399, 499, 999], ()),
        ([100, 200, 300, 500, 750, 999], ()),
    ],
)
def test_isolated_nines_are_special_codes(load_loan_dataset, values, expected):
    assert get_value_field(load_loan_dataset(build_frame(values))).special == expected


def test_training_notes_count_of_invalid_rows(load_loan_dataset):
    loans = load_loan_dataset(build_frame([*map(str, range(3000, 3029)), "3120_"]))
    assert count_invalid_rows(loans) == 12
    assert any(note.startswith("Scoring would refuse 12 of these 360 rows") for note in loans.notes)


@pytest.mark.parametrize(
    ("content", "option"),
    [(b"id;bad;as_of\nA1;1;08.01.2027\n", "--date-order"), (b"id;dpd\nA1;1.095\n", "--decimal")],
)
def test_ambiguous_outcome_cell_names_option(content, option):
    with pytest.raises(InvalidInput, match=option):
        read_reports(content, ReadOptions(), Spec())


def test_column_label_is_default_label():
    table = read_table(build_frame([1, 2, 3]).write_csv().encode(), ReadOptions(), [])
    loans = load_loans(
        replace(table, column_labels={"value": "Open accounts"}), Spec(target="bad", bad=("1",))
    )
    assert [field.label for field in loans.dataset.schema.fields] == ["Income", "Open accounts"]


@pytest.mark.parametrize(
    ("texts", "has_note"),
    [
        (["own", "own.", "rent"], True),
        (["self-employed", "Self employed", "retired"], True),
        (["A", "A+", "A-", "B"], False),
        (["v1.5", "v15", "v1-5"], False),
    ],
)
def test_levels_that_differ_in_punctuation_get_note(load_loan_dataset, texts, has_note):
    notes = load_loan_dataset(build_frame(texts)).notes
    assert any("differ only in punctuation" in note for note in notes) == has_note


@pytest.mark.parametrize(
    ("cells", "undated_count"), [(("", ""), 2), (("NULL", "2024-01-31"), 1), (("2024-01-31",) * 2, 0)]
)
def test_empty_as_of_cells_get_note(cells, undated_count):
    content = "id,bad,as_of\nA1,1,{}\nA2,0,{}\nA3,,\n".format(*cells).encode()
    notes = [note for note in read_reports(content, ReadOptions(), Spec())[1] if "final" in note]
    expected = f"as_of is empty in {undated_count} rows, so their outcomes are treated as final."
    assert notes == ([expected] if undated_count else [])

"""Dates saved as numbers: a spreadsheet's serial days, or YYYYMMDD."""

import polars as pl
import pytest

OFFSETS = [index * 7 % 300 for index in range(90)]


@pytest.fixture
def infer_field(load_loan_dataset):
    def infer(name, values, **options):
        columns = {
            name: values,
            "income": [1000 + offset * 37 % 900 for offset in OFFSETS],
            "bad": [1, 0, 0] * 30,
        }
        return load_loan_dataset(pl.DataFrame(columns), **options).dataset.schema.fields[0]

    return infer


@pytest.mark.parametrize("name", ["applied_on", "Created At", "application_date", "issue_d", "Antrag", "v3"])
@pytest.mark.parametrize("first_day", [45_000, 45_000.375])
def test_serial_date_column_is_not_scored(infer_field, name, first_day):
    field = infer_field(name, [first_day + offset for offset in OFFSETS])
    assert (field.type, field.role) == ("date", "ignored")


def test_compact_date_column_is_not_scored(infer_field):
    field = infer_field("v3", [20240101 + offset % 12 * 100 + offset % 28 for offset in OFFSETS])
    assert (field.type, field.role) == ("date", "ignored")


@pytest.mark.parametrize("score_protected", [False, True])
def test_serial_birth_date_is_protected(infer_field, score_protected):
    values = [20_000 + 50 * offset for offset in OFFSETS]
    field = infer_field("Geburtstag", values, score_protected=score_protected)
    assert (field.type, field.role, field.protected_as) == ("date", "protected", "age")


@pytest.mark.parametrize(
    ("name", "values", "expected_type"),
    [
        ("salary", [45_000 + offset for offset in OFFSETS], "number"),
        ("v3", [25_000 + 100 * offset for offset in OFFSETS], "number"),
        ("v3", [35_000, 40_000] * 45, "number"),
        ("zip", [45_000 + offset % 8 for offset in OFFSETS], "category"),
    ],
)
def test_other_five_digit_numbers_are_features(infer_field, name, values, expected_type):
    field = infer_field(name, values)
    assert (field.type, field.role) == (expected_type, "feature")

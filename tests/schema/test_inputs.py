"""Policy inputs, nested applications and `today` in the application matrix."""

import math
from datetime import date

import numpy as np
import pytest

from app.errors import InvalidInput
from app.intake.datasets.applications import read_applications
from app.intake.formats.tables import read_table
from app.schema.fields import Field, Schema
from app.schema.inputs import InputSpec
from app.schema.nesting import MAX_NESTING_DEPTH
from app.schema.normaliser import Normaliser
from app.schema.readers import UNSEEN_CODE
from app.schema.spec import ReadOptions
from app.schema.validation import validate_model

SCHEMA = Schema(
    fields=(
        Field(name="income", type="number", seen_min=0, seen_max=100),
        Field(name="housing", type="category", levels=("own", "rent")),
    )
)
INPUTS = {
    "fraud_flag": InputSpec(type="boolean", required=True),
    "channel": InputSpec(type="category", levels=("branch", "web")),
    "bureau_score": InputSpec(type="number", lowest=0),
    "date_of_birth": InputSpec(type="date", protected_as="age"),
}
SOURCES = {"bureau_score": "bureau.scores.main", "income": "applicants.0.income", "housing": "residence"}
NORMALISER = Normaliser(SCHEMA, inputs=INPUTS, sources=SOURCES, uses_today=True)
TODAY = date(2026, 3, 1).toordinal()
EXPECTED_ROW = [50, 1, 1, 1, 700, date(1990, 2, 3).toordinal(), TODAY]
INPUT_VALUES = {"fraud_flag": True, "channel": "Web", "date_of_birth": "1990-02-03"}


def build_nested_list(depth):
    return [build_nested_list(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    "application",
    [
        {"income": 50, "housing": "rent", "bureau_score": 700, "bureau": None},
        {"applicants.0.income": 50, "residence": "rent", "bureau.scores.main": "700"},
        {
            "applicants": [{"income": 50, "name": "A"}, {"income": 9}],
            "Residence": "rent",
            "Bureau": {"Scores": {"main": 700, "other": [1]}, "raw": "x" * 20_000},
        },
    ],
)
def test_flat_dotted_and_nested_applications_give_one_row(application):
    matrix = NORMALISER.normalise([application | INPUT_VALUES], TODAY)
    assert not matrix.errors
    assert matrix.values.tolist() == [EXPECTED_ROW]
    assert NORMALISER.flag_out_of_distribution(matrix.values) is None


def test_file_with_dotted_columns_matches_json():
    content = (
        b"applicants.0.income,residence,fraud_flag,channel,bureau.scores.main,date_of_birth\n"
        b"50,rent,yes,Web,700,1990-02-03\n50,rent,2,Web,700,1990-02-03\n"
    )
    matrix = read_applications(read_table(content, ReadOptions()), NORMALISER, today=TODAY)
    assert matrix.values[0].tolist() == EXPECTED_ROW
    assert [(row, error.field) for row, (error,) in matrix.errors.items()] == [(1, "fraud_flag")]


def test_absent_path_is_missing_and_undeclared_level_is_unseen():
    matrix = NORMALISER.normalise(
        [{"fraud_flag": 0, "channel": "fax", "bureau": {}, "applicants": []}], [TODAY]
    )
    assert not matrix.errors
    np.testing.assert_array_equal(matrix.values[0], [np.nan, np.nan, 0, UNSEEN_CODE, np.nan, np.nan, TODAY])


@pytest.mark.parametrize(
    ("values", "field", "code"),
    [
        ({"fraud_flag": None}, "fraud_flag", "required"),
        ({"fraud_flag": 0.5}, "fraud_flag", "invalid_value"),
        ({"date_of_birth": "1990-02-30"}, "date_of_birth", "invalid_value"),
        ({"bureau": {"scores": {"main": -1}}}, "bureau_score", "below_minimum"),
        ({"bureau": {"scores": {"main": [1]}}}, "bureau_score", "invalid_value"),
        ({"bureau": {"scores": 700}}, "bureau_score", "invalid_value"),
        ({"bureau": {"scores": {"main": 1}}, "bureau_score": 2}, "bureau_score", "duplicate_field"),
        ({"bureau": {"note": "\0"}}, "bureau", "invalid_value"),
        ({"bureau": {"\ud800": 1}}, "bureau", "invalid_value"),
        ({"bureau": {"note": [math.nan]}}, "bureau", "invalid_value"),
        ({"bureau": {"note": build_nested_list(MAX_NESTING_DEPTH)}}, "bureau", "invalid_value"),
        ({"employer": {"name": "A"}}, "employer", "unknown_field"),
    ],
)
def test_invalid_value_names_its_field(values, field, code):
    (error,) = NORMALISER.normalise([INPUT_VALUES | values]).errors[0]
    assert (error.field, error.code) == (field, code)


def test_input_that_model_has_shares_its_column():
    housing = InputSpec(type="category", levels=("hostel", "rent"), required=True)
    matrix = Normaliser(SCHEMA, inputs={"Housing": housing}).normalise(
        [{"housing": "rent"}, {"housing": "hostel"}, {}]
    )
    assert matrix.values[:2, 1:].tolist() == [[1], [2]]
    assert list(matrix.errors) == [2]


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({"inputs": {"income": InputSpec(type="date")}}, "inputs.income.type"),
        ({"inputs": {"a b": InputSpec(type="date"), "A_b": InputSpec(type="date")}}, "inputs.A_b"),
        ({"sources": {"salary": "a.b"}}, "sources.salary"),
        ({"sources": {"income": "a..b"}}, "sources.income"),
        ({"sources": {"income": "housing"}}, "sources.income"),
        ({"sources": {"income": "a.b", "housing": "a.b"}}, "sources.housing"),
    ],
)
def test_invalid_declaration_names_its_key(options, key):
    with pytest.raises(InvalidInput) as raised:
        Normaliser(SCHEMA, **options)
    assert [error.field for error in raised.value.errors] == [key]


@pytest.mark.parametrize(
    "content",
    [{"type": "category"}, {"type": "category", "levels": ["a", "A"]}, {"type": "date", "lowest": 1}],
)
def test_input_spec_rejects_inconsistent_keys(content):
    with pytest.raises(InvalidInput):
        validate_model(InputSpec, content, "inputs")


@pytest.mark.parametrize("name", ["fraud_flag", "date_of_birth", "bureau_score", "channel"])
@pytest.mark.parametrize(
    "value", [True, False, None, 1, "1990-02-03", "1990-02-30", "19900203", "1990-W05-6"]
)
def test_exact_name_reads_like_another_spelling(name, value):
    others = {"income": 50, "housing": "rent"} | ({} if name == "fraud_flag" else {"fraud_flag": True})
    matrix = NORMALISER.normalise([others | {name: value}, others | {name.upper(): value}], TODAY)
    np.testing.assert_array_equal(*matrix.values)
    assert matrix.errors.get(0) == matrix.errors.get(1)

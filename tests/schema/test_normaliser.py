import math
import pickle

import pytest

from app.schema.fields import Field, Schema
from app.schema.normaliser import Normaliser
from app.schema.readers import UNSEEN_CODE


def build_number_field(name, seen_min, typical, seen_max, **attributes):
    return Field(
        name=name, type="number", seen_min=seen_min, typical=typical, seen_max=seen_max, **attributes
    )


SCHEMA = Schema(
    fields=(
        build_number_field("income", 0, 3000, 90000),
        build_number_field("rate", 1, 8, 30, percent=True),
        build_number_field("share", 0, 0.3, 1),
        build_number_field("months", 6, 36, 84, whole=True, unit="months", lowest=1, special=(-9,)),
        build_number_field("owner", 0, 0, 1, whole=True, flag=True),
        Field(name="term", type="category", levels=("36 months", "60 months")),
        Field(name="guarantor", type="category", levels=("N", "Y")),
        Field(name="code", type="category", levels=("1", "2", "01")),
    )
)


def normalise_value(name, value):
    normaliser = Normaliser(SCHEMA)
    matrix = normaliser.normalise([{name: value}])
    if matrix.errors:
        return str(matrix.errors[0][0])
    return matrix.values[0, normaliser.find_column(name)]


@pytest.mark.parametrize(
    ("name", "spellings", "value"),
    [
        ("income", [5200, 5200.0, "5200", " 5,200.00 ", "$5 200"], 5200),
        (" RATE ", [7.125, "7.125", "7.125%", "7,1250"], 7.125),
        ("months", [36, "36 Months", "36.000"], 36),
        ("months", [-9, "-9"], -9),
        ("owner", [1, True, "yes", "TRUE"], 1),
        ("term", ["60 months", " 60 MONTHS", 60, 60.0], 1),
        ("guarantor", ["Y", "yes", True, 1], 1),
        ("code", [1, 1.0, "1", "1.0"], 0),
        ("code", ["01"], 2),
        ("code", [3, "001"], UNSEEN_CODE),
    ],
)
def test_equivalent_spellings_give_same_value(name, spellings, value):
    assert [normalise_value(name, spelling) for spelling in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("income", "1,200", "is ambiguous"),
        ("income", "5.200", "is ambiguous"),
        ("income", "abc", "must be a number"),
        ("income", True, "must be a number"),
        ("income", math.inf, "must be a finite number"),
        ("income", "1e999", "must be a finite number"),
        ("income", [1], "must be a single value"),
        ("share", "35%", "must be a fraction"),
        ("months", "3 years", "must be a number"),
        ("months", 0, "must be at least 1"),
        ("code", "a\0", "must not contain a NUL"),
        ("code", "\ud800", "must be valid Unicode"),
    ],
)
def test_invalid_value_error_names_field(name, value, cause):
    assert normalise_value(name, value).startswith(f"{name}: {cause}")


def test_null_and_empty_text_are_missing():
    assert all(
        math.isnan(normalise_value(name, value))
        for name in ("income", "code")
        for value in (None, "", " NA ")
    )


BOUNDED_SCHEMA = Schema(fields=(Field(name="age", type="number", required=True, lowest=18, highest=99),))


@pytest.mark.parametrize(
    ("application", "expected_code"),
    [
        ({}, "required"),
        ({"age": 17}, "below_minimum"),
        ({"age": 100}, "above_maximum"),
        ({"age": "abc"}, "invalid_value"),
        ({"age": 30, "agee": 30}, "unknown_field"),
        ({"age": 30, "AGE": 30}, "duplicate_field"),
    ],
)
def test_invalid_application_gets_error_code(application, expected_code):
    matrix = Normaliser(BOUNDED_SCHEMA).normalise([{"age": 30}, application, {"age": 40}])
    assert [error.code for error in matrix.errors[1]] == [expected_code]
    assert matrix.is_valid.tolist() == [True, False, True]


def test_error_code_is_pickled_but_not_serialized():
    (error,) = pickle.loads(pickle.dumps(Normaliser(BOUNDED_SCHEMA).normalise([{}]).errors[0]))
    assert (error.code, error._asdict()) == ("required", {"field": "age", "detail": "is required"})


def test_empty_batch_gives_empty_matrix():
    matrix = Normaliser(SCHEMA).normalise([])
    assert (matrix.values.shape, matrix.is_valid.shape) == ((0, len(SCHEMA.fields)), (0,))

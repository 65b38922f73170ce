"""Default reasons state the direction in which a field lowered the score."""

import math

import numpy as np
import pytest

from app.policy.reasons import ReasonTable
from app.policy.schemas import Policy
from app.schema.directions import Direction
from app.schema.fields import Field, Schema

INCOME = Field(name="x", label="Income", type="number", typical=50, special=(-9, 999))
FLAG = Field(name="x", label="Bankruptcy", type="number", typical=0, flag=True)
YES_NO = Field(name="x", label="Guarantor", type="category", levels=("Y", "N"))
HOUSING = Field(name="x", label="Housing", type="category", levels=("owned", "rented", "other"))


def find_reason_text(field, shape, value):
    directions = [Direction("x", shape, "data", 30 if shape in ("peak", "valley") else None)] if shape else []
    table = ReasonTable(Policy(), Schema(fields=(field,)), directions)
    return table.reasons[table.find_points_reasons(np.array([0]), np.array([value], dtype=float))[0]].text


@pytest.mark.parametrize(
    ("field", "shape", "value", "expected"),
    [
        (INCOME, "decreasing", 80, "Income is too low"),
        (INCOME, "increasing", 10, "Income is too high"),
        (INCOME, "valley", 29.9, "Income is too low"),
        (INCOME, "valley", 40, "Income is too high"),
        (INCOME, "peak", 30, "Income is in a range with higher risk"),
        (INCOME, None, -10, "Income is too low"),
        (INCOME, None, 50, "Income is in a range with higher risk"),
        (INCOME, None, 50.001, "Income is too high"),
        (INCOME, "decreasing", math.nan, "Income was not provided"),
        (INCOME, "decreasing", -9, "Income was not available"),
        (INCOME, "increasing", 999.5, "Income is too high"),
        (FLAG, "increasing", 1, 'The answer for "Bankruptcy" is yes'),
        (FLAG, "decreasing", 0, 'The answer for "Bankruptcy" is no'),
        (FLAG, "increasing", 2, "Bankruptcy is too high"),
        (YES_NO, None, 0, 'The answer for "Guarantor" is yes'),
        (YES_NO, None, 1, 'The answer for "Guarantor" is no'),
        (HOUSING, None, 2, "Housing is in a category with higher risk"),
        (HOUSING, None, -1, "Housing is not in a category that we can assess"),
        (HOUSING, None, 3, "Housing is not in a category that we can assess"),
    ],
)
def test_default_text_follows_direction_and_value(field, shape, value, expected):
    assert find_reason_text(field, shape, value) == expected


@pytest.mark.parametrize(
    ("label", "verb"),
    [
        ("Number of enquiries", "is"),
        ("Enquiries in 6 months", "are"),
        ("Other installments (€ a month)", "are"),
        ("Term (months)", "is"),
        ("Time at address", "is"),
        ("Bonus", "is"),
    ],
)
def test_verb_agrees_with_label(label, verb):
    assert (
        find_reason_text(INCOME.model_copy(update={"label": label}), "increasing", 1)
        == f"{label} {verb} too high"
    )


@pytest.mark.parametrize(
    ("toml", "expected_income_text"), [("", "Income is too low"), ('[reasons.income]\ntext = "Ours"', "Ours")]
)
def test_rejection_reasons_state_direction_unless_overridden(
    product, strong_application, toml, expected_income_text
):
    changes = {"bureau_score": 520, "income": 1200, "enquiries": 7, "loan_amount": 11_750}
    (result,) = product.score_applications(toml, [strong_application | changes])
    expected = {
        "bureau_score": "Bureau score is too low",
        "income": expected_income_text,
        "enquiries": "Enquiries are too high",
        "loan_amount": "Amount of credit requested",  # from the spec
    }
    assert {reason["code"]: reason["text"] for reason in result["reasons"]} == expected
    notice = product.http.get(f"/decisions/{result['decision_id']}/notice").text
    assert all(text in notice for text in expected.values())

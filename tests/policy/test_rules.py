"""Rules fail closed, over HTTP."""

import pytest
import tomlkit

from tests.support.fixtures import PRODUCT

YES_VALUES = [True, 1, 1.0, "1", "Y", " yes", "TRUE", "t", "Oui"]
NO_VALUES = [False, 0, "0", "N", "no", "False", "F"]
YES_NO_FIELDS = ["fraud_flag", "constant_false", "constant_zero", "empty_column", "yes_or_blank", "guarantor"]


def build_policy(*conditions, levels=None, **rule_keys):
    when = [dict(zip(("field", "is", "value"), condition, strict=True)) for condition in conditions]
    rule = {"code": "knock_out", "action": "reject", "reason": "Custom reason", "when": when} | rule_keys
    return tomlkit.dumps({"missing_value": "pass", "rules": [rule], "levels": levels or {}})


def score_values(product, toml, application, field, values):
    results = product.score_applications(toml, [application | {field: value} for value in values])
    return [result.get("decision", "error") for result in results]


@pytest.mark.parametrize("field", YES_NO_FIELDS)
@pytest.mark.parametrize(("comparison", "value"), [("==", True), ("==", "Y"), ("in", [1]), ("!=", "false")])
def test_yes_no_rule_reads_every_spelling(product, strong_application, field, comparison, value):
    toml = build_policy((field, comparison, value))
    decisions = score_values(product, toml, strong_application, field, YES_VALUES + NO_VALUES)
    assert decisions == ["reject"] * len(YES_VALUES) + ["approve"] * len(NO_VALUES)


@pytest.mark.parametrize("field", YES_NO_FIELDS)
@pytest.mark.parametrize("if_missing", ["refer", "pass"])
def test_invalid_yes_no_value_is_never_approved(product, strong_application, field, if_missing):
    toml = build_policy((field, "==", True), if_missing=if_missing)
    assert set(score_values(product, toml, strong_application, field, ["maybe", 2, -1])) <= {"refer", "error"}


def test_invalid_yes_no_value_is_referred_for_unknown_borrower(product, strong_application):
    toml = build_policy(("fraud_flag", "==", True), ("history.defaults", ">", 0), if_missing="pass")
    decisions = score_values(product, toml, strong_application, "fraud_flag", ["maybe", "Y", None])
    assert decisions == ["refer", "approve", "approve"]


@pytest.mark.parametrize(
    ("field", "rule_value", "other_value"),
    [("sex", "F", "M"), ("constant_f", "F", "M"), ("constant_zero", 1, 3), ("loan_id", 1, "Y")],
)
def test_ambiguous_spelling_leaves_other_values_valid(
    product, strong_application, field, rule_value, other_value
):
    toml = build_policy((field, "==", rule_value))
    decisions = score_values(product, toml, strong_application, field, [rule_value, other_value])
    assert decisions == ["reject", "approve"]


def test_unknown_level_is_rejected_on_save_and_backtest(product):
    toml = build_policy(("rate_type", "in", ["Fixed", "variabel"]))
    backtest = product.http.post(f"/admin/products/{PRODUCT}/backtest", data={"policy": toml})
    for response in (product.put_policy(toml), backtest):
        assert response.status_code == 422
        (error,) = response.json()["errors"]
        assert error["field"] == "rules.0.when.0.value"
        assert all(part in error["detail"] for part in ("'variabel'", "'fixed'", "'variable'", "[levels]"))


@pytest.mark.parametrize(
    ("when", "is_valid"),
    [
        ("history.recent_applications >= 101", False),
        ("history.recent_applications > 100", False),
        ("100 < history.defaults", False),
        ("history.defaults in (3, 150)", False),
        ([{"field": "history.defaults", "is": ">", "value": 500}], False),
        ("history.recent_applications >= 100", True),
        ("100 > history.defaults", True),
        ("200 * history.defaults > 150", True),
    ],
)
def test_history_comparison_above_cap_is_rejected_on_save(product, when, is_valid):
    rule = {"code": "velocity", "action": "refer", "reason": "Custom reason", "when": when}
    response = product.put_policy(tomlkit.dumps({"rules": [rule]}))
    assert response.status_code == (200 if is_valid else 422)
    if not is_valid:
        (error,) = response.json()["errors"]
        assert error["field"].startswith("rules.0.when")
        assert "is capped at 100" in error["detail"]


def test_unknown_level_among_many_lists_the_nearest(product):
    detail = product.put_policy(build_policy(("branch", "==", "brnch 17"))).json()["detail"]
    assert "The nearest of its 31 levels are 'branch 17'" in detail


def test_declared_levels_are_accepted_and_recognised(product, strong_application):
    toml = build_policy(("housing", "==", "hostel"), levels={"Housing": ["Hostel", "barracks"]})
    values = ["HOSTEL", "barracks", "owned", "hostle"]
    decisions = score_values(product, toml, strong_application, "housing", values)
    assert decisions == ["reject", "approve", "approve", "refer"]


@pytest.mark.parametrize(
    ("levels", "expected_key"),
    [
        ({"housng": ["a"]}, "levels.housng"),
        ({"age": [1]}, "levels.age"),
        ({"sex": ["F"]}, "rules.0.when.0.value"),
    ],
)
def test_invalid_level_declaration_names_its_key(product, levels, expected_key):
    response = product.put_policy(build_policy(("sex", "==", "X"), levels=levels))
    assert [error["field"] for error in response.json()["errors"]] == [expected_key]


@pytest.mark.parametrize(
    ("condition", "changes", "expected_text"),
    [
        (("age", "<", 25), {"age": None}, "Age was not provided"),
        (("bureau_score", "<", 500), {"bureau_score": -9}, "Bureau score was not available"),
        (("rate_type", "==", "variable"), {"rate_type": "capped"}, "Rate type was not recognised"),
        (("history.defaults", ">", 0), {}, "Your history with us could not be checked"),
    ],
)
def test_unchecked_rule_names_the_unusable_field(
    product, strong_application, condition, changes, expected_text
):
    toml = build_policy(("loan_amount", ">", 0), condition)
    (result,) = product.score_applications(toml, [strong_application | changes])
    (reason,) = result["reasons"]
    assert (result["decision"], reason["code"], reason["field"]) == ("refer", "knock_out", condition[0])
    assert reason["text"].startswith(expected_text)


def test_notice_states_a_missing_field_once(product, strong_application):
    rule = {"action": "reject", "reason": "Custom reason", "if_missing": "reject"}
    rules = [rule | {"code": sign, "when": [{"field": "age", "is": sign, "value": 30}]} for sign in "<>"]
    (result,) = product.score_applications(
        tomlkit.dumps({"rules": rules}), [strong_application | {"age": None}]
    )
    assert [reason["code"] for reason in result["reasons"]] == ["<", ">"]
    assert (
        product.http.get(f"/decisions/{result['decision_id']}/notice").text.count("Age was not provided") == 1
    )


@pytest.mark.parametrize(
    "condition", [("bankruptcy", "==", 2), ("bankruptcy", "in", [1, 2]), ("constant_n", "in", ["Y", "Yse"])]
)
def test_invalid_yes_no_rule_value_is_rejected_on_save(product, condition):
    (error,) = product.put_policy(build_policy(condition)).json()["errors"]
    assert error["field"] == "rules.0.when.0.value"
    assert "yes" in error["detail"]


def test_constant_yes_no_column_refers_other_values(product, strong_application):
    toml = build_policy(("constant_n", "==", 1))
    decisions = score_values(product, toml, strong_application, "constant_n", ["Y", "N", "X", 2])
    assert decisions == ["reject", "approve", "refer", "refer"]


def test_constant_yes_no_column_accepts_declared_level(product, strong_application):
    toml = build_policy(("constant_n", "==", "S"), levels={"constant_n": ["S"]})
    assert score_values(product, toml, strong_application, "constant_n", ["S", "N"]) == ["reject", "approve"]


def test_invalid_flag_error_names_yes_and_no(product, strong_application):
    (result,) = product.score_applications("", [strong_application | {"bankruptcy": "maybe"}])
    assert "must be yes or no" in str(result["error"])

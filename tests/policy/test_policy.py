"""Policies, applied to a real trained model without a server."""

import numpy as np
import polars as pl
import pytest
import tomlkit
from hypothesis import example, given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.policy.schemas import DEFAULT_POLICY_TOML, Policy, parse_policy
from app.scoring.decision_engine import DecisionEngine, build_empty_history
from app.scoring.results import RESULT_COLUMNS, flatten_result
from app.scoring.serialization import serialize_decisions
from app.services.offline_scoring.data_frames import StoredModel
from app.services.registry.loading import load_model
from app.statistics.scale import Scale
from tests.support.fixtures import PRODUCT, VERSIONS


@pytest.fixture(scope="module")
def artifacts(create_deployment):
    with create_deployment() as deployment:
        return {
            family: load_model(deployment.context, PRODUCT, version) for family, version in VERSIONS.items()
        }


@pytest.fixture(scope="module")
def decide_applications(artifacts):
    def decide_with_policy(toml, applications, history=None, family="logit"):
        engine = DecisionEngine(artifacts[family].model, artifacts[family].baseline, parse_policy(toml))
        matrix = engine.normaliser.normalise(applications)
        assert not matrix.errors
        history_values = (
            build_empty_history(len(applications)) if history is None else np.array(history, dtype=float)
        )
        results = serialize_decisions(engine, engine.decide(matrix.values, history_values))
        assert history is not None or results == serialize_decisions(
            engine, engine.decide(matrix.values, None)
        )
        return results

    return decide_with_policy


@pytest.fixture(scope="module")
def best_applicant(decide_applications, applicants):
    return max(
        zip(applicants, decide_applications("", applicants), strict=True), key=lambda pair: pair[1]["score"]
    )[0]


@pytest.fixture(scope="module")
def worst_applicant(decide_applications, applicants):
    return min(
        zip(applicants, decide_applications("", applicants), strict=True), key=lambda pair: pair[1]["score"]
    )[0]


def build_rule_toml(*when, action="reject", code="knock_out", **rule_keys):
    conditions = [dict(zip(("field", "is", "value"), condition, strict=False)) for condition in when]
    return tomlkit.dumps(
        {"rules": [{"code": code, "action": action, "reason": "Why", "when": conditions} | rule_keys]}
    )


def test_default_scale_gives_documented_scores():
    assert [Scale().convert_pd_to_score(pd) for pd in (1 / 51, 1 / 101, 0.05, 1 / 6)] == [600, 620, 572, 534]


def test_default_toml_equals_default_policy():
    assert parse_policy(DEFAULT_POLICY_TOML) == Policy()


@pytest.mark.parametrize(
    ("setting", "cutoff"),
    [("score = 550\nloss_to_gain = 9", 550), ("pd = 0.05", 572), ("loss_to_gain = 50", 600)],
)
def test_cutoff_definition_resolves_to_score(decide_applications, best_applicant, setting, cutoff):
    assert decide_applications(f"[cutoff]\n{setting}", [best_applicant])[0]["cutoff"] == cutoff


def test_approval_rate_cutoff_holds_on_new_applicants(decide_applications, applicants):
    results = decide_applications("[cutoff]\napproval_rate = 0.4", applicants)
    assert np.mean([result["decision"] == "approve" for result in results]) == pytest.approx(0.4, abs=0.06)


def test_review_band_and_grades_follow_score(decide_applications, applicants):
    toml = 'missing_value = "pass"\n[review]\nbelow = 10\nabove = 5\n[grades]\nB = 540\nA = 580\nC = 500'
    results = decide_applications(toml, applicants)
    for result in results:
        score = result["score"]
        assert result["decision"] == ("approve" if score >= 539 else "refer" if score >= 524 else "reject")
        assert result["grade"] == ("A" if score >= 580 else "B" if score >= 540 else "C")
        assert bool(result["reasons"]) == (score < 539)
    assert {result["decision"] for result in results} == {"approve", "refer", "reject"}


def test_scale_changes_score_not_pd(decide_applications, worst_applicant):
    (default_result,), (scaled_result,) = (
        decide_applications("", [worst_applicant]),
        decide_applications("[scale]\nscore = 1000\ndouble = 10", [worst_applicant]),
    )
    assert scaled_result["pd"] == default_result["pd"]
    assert scaled_result["score"] == pytest.approx(1000 + (default_result["score"] - 600) / 2, abs=1)


@pytest.mark.parametrize(
    ("when", "changes", "decision"),
    [
        ([("age", "<", 21)], {"age": 20}, "reject"),
        ([("age", "<", 21)], {"age": 21}, "approve"),
        ([("AGE", "<=", "21")], {"age": "21"}, "reject"),
        ([("age", "<", 21)], {"age": None}, "refer"),
        ([("age", "!=", 40)], {"age": None}, "refer"),
        ([("age", "missing")], {"age": None}, "reject"),
        ([("age", "present")], {"age": None}, "approve"),
        ([("age", "<", 21), ("term_months", ">", 999)], {"age": None}, "approve"),
        ([("age", "<", 21), ("term_months", ">", 0)], {"age": None}, "refer"),
        ([("loan_id", "in", ["X-1", "X-2"])], {"loan_id": " x-2"}, "reject"),
        ([("loan_id", "in", ["X-1", "X-2"])], {"loan_id": "X-3"}, "approve"),
        ([("loan_id", "not in", ["X-1"])], {"loan_id": "X-3"}, "reject"),
        ([("marital_status", "==", "married")], {"marital_status": "maried"}, "refer"),
        ([("marital_status", "present")], {"marital_status": "maried"}, "reject"),
        ([("marital_status", "missing")], {"marital_status": "maried"}, "approve"),
        ([("application_date", ">=", "2030-01-01")], {"application_date": "2030-01-01"}, "reject"),
        ([("history.recent_applications", ">", 2)], {}, "refer"),
    ],
)
def test_rule_conditions_determine_decision(decide_applications, best_applicant, when, changes, decision):
    (result,) = decide_applications(build_rule_toml(*when), [best_applicant | changes])
    assert result["decision"] == decision
    assert [reason["code"] for reason in result["reasons"]] == ["knock_out"] * (decision != "approve")


@pytest.mark.parametrize(("if_missing", "decision"), [("pass", "approve"), ("reject", "reject")])
def test_rule_missing_field_follows_if_missing(decide_applications, best_applicant, if_missing, decision):
    assert (
        decide_applications(
            build_rule_toml(("age", "<", 21), if_missing=if_missing), [best_applicant | {"age": None}]
        )[0]["decision"]
        == decision
    )


@pytest.mark.parametrize(
    ("comparison", "decision"), [((">", 0), "approve"), (("present",), "approve"), (("missing",), "reject")]
)
def test_history_rule_unknown_borrower_matches_only_missing(
    decide_applications, best_applicant, comparison, decision
):
    assert (
        decide_applications(
            build_rule_toml(("history.defaults", *comparison), if_missing="pass"), [best_applicant]
        )[0]["decision"]
        == decision
    )


def test_rejection_lists_reject_rule_first_and_omits_refer_rule(decide_applications, worst_applicant):
    always_true = ("term_months", ">", 0)
    (default_result,), (rejected_result,), (referred_result,) = (
        decide_applications(toml, [worst_applicant])
        for toml in ("", build_rule_toml(always_true), build_rule_toml(always_true, action="refer"))
    )
    assert rejected_result["reasons"] == [
        {"code": "knock_out", "field": "term_months", "text": "Why", "points": None},
        *default_result["reasons"][:3],
    ]
    assert referred_result == default_result


def test_earlier_default_refers_unless_disabled(decide_applications, best_applicant):
    assert [
        result["decision"] for result in decide_applications("", [best_applicant] * 2, [[0, 0], [1, 0]])
    ] == ["approve", "refer"]
    assert (
        decide_applications('[history]\nearlier_default = "pass"', [best_applicant], [[1, 0]])[0]["decision"]
        == "approve"
    )


def test_shared_reason_code_merges_fields(decide_applications, worst_applicant):
    first, second = decide_applications("", [worst_applicant])[0]["reasons"][:2]
    overrides = {first["field"]: {"code": "joint"}, second["field"]: {"code": "joint", "text": "Ours"}}
    reasons = decide_applications(tomlkit.dumps({"reasons": overrides}), [worst_applicant])[0]["reasons"]
    assert (reasons[0]["code"], reasons[0]["field"], reasons[0]["text"]) == ("joint", first["field"], "Ours")
    assert reasons[0]["points"] == pytest.approx(first["points"] + second["points"], abs=1)
    assert [reason["code"] for reason in reasons].count("joint") == 1


@pytest.mark.parametrize("family", VERSIONS)
@pytest.mark.parametrize("reference", ["all", "near_cutoff"])
def test_unreachable_cutoff_still_gives_reason(decide_applications, applicants, family, reference):
    results = decide_applications(
        f'reason_reference = "{reference}"\n[cutoff]\nscore = 900', applicants, family=family
    )
    assert all(result["decision"] == "reject" and result["reasons"][0]["points"] > 0 for result in results)


@pytest.mark.parametrize("family", VERSIONS)
@given(
    applicant_index=st.integers(0, 99),
    protected=st.dictionaries(
        st.sampled_from(["age", "gender", "marital_status"]),
        st.none() | st.integers(-5, 200) | st.sampled_from(["female", "male", "married", "?", "other words"]),
    ),
)
def test_unscored_protected_field_has_no_effect(
    decide_applications, applicants, family, applicant_index, protected
):
    original, changed = decide_applications(
        "", [applicants[applicant_index], applicants[applicant_index] | protected], family=family
    )
    assert changed == original


@pytest.mark.parametrize(
    ("toml", "key"),
    [
        ("[cutoff]\nscore = 500\npd = 0.1", "cutoff"),
        ("[cutoff]\npd = 1.5", "cutoff.pd"),
        ("[cutof]\nscore = 500", "cutof"),
        ("[scale]\ndouble = nan", "scale.double"),
        ('notice = "$reasons ${__class__}"', "notice"),
        ('notice = "No reasons"', "notice"),
        ("[cutoff", "policy"),
        ("format = 1", "format"),
        ('missing_value = "approve"', "missing_value"),
        (build_rule_toml(("age", "~", 1)), "rules.0.when.0.is"),
        (build_rule_toml(("age", "in", 1)), "rules.0.when.0"),
        (build_rule_toml(("agee", "<", 1)), "rules.0.when.0.field"),
        (build_rule_toml(("age", "<", "__import__('os')")), "rules.0.when.0.value"),
        (build_rule_toml(("housing", "<", "rent")), "rules.0.when.0.is"),
    ],
)
def test_invalid_policy_names_key(decide_applications, best_applicant, toml, key):
    with pytest.raises(InvalidInput) as raised:
        decide_applications(toml, [best_applicant])
    assert raised.value.errors[0].field == key


WORDS = st.sampled_from(
    ["score", "pd", "below", "double", "odds", "age", "housing", "<", "in", "==", "reject"]
)
SCALARS = (
    WORDS | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | st.text(max_size=5) | st.dates()
)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(WORDS, SCALARS, max_size=2)


def check_policy_outcome(decide_applications, application, toml, expected_key):
    """Assert that `toml` gives a consistent result, or an error under `expected_key`. Return whether it is valid."""
    try:
        (result,) = decide_applications(toml, [application])
    except InvalidInput as error:
        assert f"{error.errors[0].field}.".startswith(f"{expected_key}."), error.errors
        return False
    assert bool(result["reasons"]) == (result["decision"] != "approve")
    assert result["decision"] != "approve" or result["score"] >= result["cutoff"]
    return True


@given(key=st.sampled_from(list(Policy.model_fields)), value=VALUES)
@example(key="cutoff", value={"score": 900})
@example(key="review", value={"below": -1})
def test_any_policy_value_decides_or_names_its_key(decide_applications, best_applicant, key, value):
    check_policy_outcome(decide_applications, best_applicant, tomlkit.dumps({key: value}), key)


@given(
    field=st.sampled_from(["age", "loan_id", "application_date", "history.defaults"]),
    comparison=WORDS,
    value=VALUES,
)
@example(field="age", comparison="<", value=200)
@example(field="age", comparison="in", value=1)
def test_any_condition_decides_or_names_its_key(
    decide_applications, best_applicant, field, comparison, value
):
    if check_policy_outcome(
        decide_applications, best_applicant, build_rule_toml((field, comparison, value)), "rules.0.when.0"
    ):
        assert comparison in (("in",) if isinstance(value, list) else ("<", "=="))


def test_result_frame_equals_flattened_results(artifacts, applicants):
    engine = DecisionEngine(artifacts["logit"].model, artifacts["logit"].baseline, Policy())
    applications = [*applicants[:50], applicants[0] | {"housing": "houseboat"}]
    batch = engine.decide(engine.normaliser.normalise(applications).values, None)
    expected_rows = [flatten_result(result) for result in serialize_decisions(engine, batch)]
    frame = StoredModel(engine).score(pl.DataFrame(applications))
    assert frame.columns == ["application_id", *expected_rows[0], "error"]
    assert frame.select(RESULT_COLUMNS).to_dicts() == expected_rows
    assert all(any(row[column] for row in expected_rows) for column in ("reason_1", "warnings"))

"""Policies with expressions: segments, terms, names, nulls, errors, traces and their own tests."""

import pickle
from datetime import date

import polars as pl
import pytest

from app.errors import InvalidInput
from app.expressions.parser import parse_expression
from app.expressions.rendering import render_text
from app.expressions.tree import serialize_tree
from app.policy.checked_policy import CheckedPolicy
from app.policy.rules import convert_condition
from app.policy.schemas import parse_policy
from app.schema.fields import Derivation, Field, Schema
from app.scoring.decision_engine import DecisionEngine
from app.scoring.inspection import count_hits, find_non_overridable_rules, trace_decision
from app.scoring.policy_tests import run_policy_tests
from app.scoring.results import RESULT_COLUMNS, flatten_result
from app.services.offline_scoring.data_frames import StoredModel
from tests.support.full_policy import (
    MODEL_FIELDS,
    OFFER,
    POLICY,
    STRONG_APPLICATION,
    decide_applications,
    generate_applications,
)


def build_rule(when, code="test_rule", extra=""):
    when = when if when.startswith("[") else f'"{when}"'
    return f'\n[[rules]]\ncode = "{code}"\naction = "reject"\nreason = "Reason"\nwhen = {when}\n{extra}\n'


def decide_changed(engine, **changes):
    application = {
        name: value
        for name, value in STRONG_APPLICATION.items()
        if engine.normaliser.find_column(name) is not None
    }
    return decide_applications(engine, [application | changes])[0]


def list_reasons(result):
    return [(reason["code"], reason["text"]) for reason in result["reasons"]]


def test_first_matching_segment_and_terms_apply(build_engine):
    applications = [row for row in generate_applications(300, seed=8) if row["channel"]]
    results = decide_applications(build_engine(POLICY), applications)
    for application, result in zip(applications, results, strict=True):
        score = result["score"]
        assert result["cutoff"] == (555 if application["channel"] == "broker" else 535)
        assert score >= result["cutoff"] or result["decision"] == "reject"
        if result["decision"] != "reject":
            prime = {"apr": 7.9, "limit": min(30_000, 4 * application["income"]), "tier": "prime"}
            apr, limit = (12.9, 9000) if score >= 550 else (24.9, 6000)
            assert result["terms"] == (
                prime if score >= 570 else {"apr": apr, "limit": limit, "tier": "standard"}
            )
    assert {result["terms"]["apr"] for result in results if "terms" in result} == {7.9, 12.9, 24.9}


def test_plain_policy_has_no_optional_keys(build_engine):
    assert not decide_changed(build_engine("")).keys() & {"terms", "offer", "grade"}


@pytest.mark.parametrize("action", ["refer", "reject", "pass"])
@pytest.mark.parametrize(("channel", "text"), [(None, "not provided"), ("brokr", "not recognised")])
def test_null_segment_follows_missing_value(build_engine, action, channel, text):
    result = decide_changed(build_engine(f'missing_value = "{action}"\n{POLICY}'), channel=channel)
    assert result["decision"] == action.replace("pass", "approve")
    assert list_reasons(result) == ([] if action == "pass" else [("missing_value", f"Channel was {text}")])


def test_null_terms_refer_only_up_to_first_match(build_engine):
    engine = build_engine(
        '[inputs]\nsavings = { type = "number" }\ndeposit = { type = "number" }\n'
        '[[terms]]\nwhen = "term_months = 24"\nlimit = "10 * deposit"\n'
        '[[terms]]\nwhen = "savings > 100"\nlimit = 2\n[[terms]]\nlimit = 1\n'
    )
    changes = [{"term_months": 24, "deposit": 5}, {"term_months": 24}, {"savings": 500}, {}]
    results = [decide_changed(engine, **change) for change in changes]
    assert [(result["decision"], result["terms"]["limit"]) for result in results] == [
        ("approve", 50),
        ("refer", None),
        ("approve", 2),
        ("refer", 1),
    ]
    assert [reason["field"] for result in results for reason in result["reasons"]] == ["deposit", "savings"]


@pytest.mark.parametrize(
    ("when", "changes", "text"),
    [
        ("age_years > 200", {"date_of_birth": None}, "Date of birth was not provided"),
        (
            "coalesce(other_payments, 0) / bureau_score > 9",
            {"bureau_score": -9, "other_payments": None},
            "not available",
        ),
        ("income / other_payments < 1", {"other_payments": 0}, "Could not be checked: Reason"),
        ("history.defaults > 1", {}, "no customer reference"),
    ],
)
def test_null_rule_refers_and_names_cause(build_engine, when, changes, text):
    result = decide_changed(build_engine(POLICY + build_rule(when)), **changes)
    assert result["decision"] == "refer" and text in dict(list_reasons(result))["test_rule"]


@pytest.mark.parametrize(
    "template",
    [
        "[cutoff]\nscore = 0\n[[cutoff.segments]]\nwhen = 'income > 0'\nscore = {score}\n",
        "[cutoff]\nscore = 0\n" + build_rule("score < {score}"),
        "[cutoff]\nscore = 0\n[grades]\nA = {score}\nB = 0\n" + build_rule("grade = 'B'"),
        "[cutoff]\nscore = 0\n[[terms]]\nwhen = 'score >= {score}'\nlimit = 9000\n[[terms]]\nlimit = 100\n"
        + build_rule("loan_amount > terms.limit"),
    ],
    ids=["segment", "score", "grade", "terms"],
)
def test_blank_does_not_pass_score_dependent_policy(build_engine, template):
    score = decide_changed(build_engine(""), bureau_score=None)["score"]
    result = decide_changed(build_engine(template.format(score=score)), bureau_score=None)
    assert (result["decision"], result["reasons"][0]["code"]) == ("refer", "missing_value")
    assert (
        decide_changed(build_engine(template.format(score=100)), bureau_score=None)["decision"] == "approve"
    )


@pytest.mark.parametrize(
    ("template", "expected_decision"),
    [
        ('[[terms]]\nwhen = "score >= {score}"\napr = 7.9\n[[terms]]\napr = 17.9', "refer"),
        ('[[terms]]\napr = "5 + 100 * pd"', "refer"),
        ('[[terms]]\nwhen = "score >= {score}"\napr = 7.9\n[[terms]]\napr = 7.9', "approve"),
        ('[[terms]]\nwhen = "score >= 100"\napr = 7.9\n[[terms]]\napr = 17.9', "approve"),
    ],
    ids=["row", "formula", "equal_rows", "same_row"],
)
def test_blank_does_not_improve_terms(build_engine, template, expected_decision):
    score = decide_changed(build_engine(""), bureau_score=None)["score"]
    engine = build_engine("[cutoff]\nscore = 100\n" + template.format(score=score))
    assert decide_changed(engine, bureau_score=None)["decision"] == expected_decision
    assert decide_changed(engine, bureau_score=400)["decision"] == "approve"


def test_offer_refuses_protected_field(build_engine):
    with pytest.raises(InvalidInput, match=r"offer\.recompute\.debt_to_income: depends on the protected"):
        build_engine(POLICY + OFFER.replace("other_payments", "age_years"))


@pytest.mark.parametrize(
    "when",
    [
        '[{ field = "bureau_score", is = "<", value = 650 }, { field = "housing", is = "!=", value = "Owned" }]',
        '[{ field = "bureau_score", is = "in", value = [-9, 700] }]',
        '[{ field = "bureau_score", is = "present" }, { field = "fraud_flag", is = "==", value = true }]',
        '[{ field = "date_of_birth", is = "<", value = 1970-01-01 }]',
    ],
)
def test_list_form_decides_as_its_expression(build_engine, when):
    engine, applications = build_engine(POLICY + build_rule(when)), generate_applications(200, seed=9)
    text = " and ".join(
        render_text(convert_condition(condition)) for condition in engine.policy.rules[-1].when
    )
    results = decide_applications(engine, applications)
    assert results == decide_applications(build_engine(POLICY + build_rule(text)), applications)
    assert any("test_rule" in dict(list_reasons(result)) for result in results)


def test_field_named_like_result_is_ambiguous(build_engine):
    inputs = '[inputs]\nscore = { type = "number" }\n'
    with pytest.raises(InvalidInput, match=r"write result\.score or application\.score"):
        build_engine(inputs + build_rule("score < 5"))
    for when, expected in (
        ("application.score < 5", "reject"),
        ("result.score < 5", "approve"),
        ('[{ field = "score", is = "<", value = 5 }]', "reject"),
    ):
        assert decide_changed(build_engine(inputs + build_rule(when)), score=1)["decision"] == expected


@pytest.mark.parametrize(
    ("old", "new", "key"),
    [
        ("channel = 'broker'", "age_years < 25", "cutoff.segments.0.when"),
        ("score >= 550", "date_of_birth is null", "terms.1.when"),
        ("limit = 6000", 'limit = "100 * age_years"', "terms.2.limit"),
    ],
)
def test_protected_field_sets_no_cutoff_or_terms(build_engine, old, new, key):
    with pytest.raises(InvalidInput, match=rf"{key}: depends on the protected field 'date_of_birth'"):
        build_engine(POLICY.replace(old, new))
    assert build_engine('allow_protected = ["date_of_birth"]\n' + POLICY.replace(old, new)).cutoff == 535


@pytest.mark.parametrize(
    ("old", "new", "key", "detail"),
    [
        ("age_years < 18", "age_yeras < 18", "rules.1.when", "position 1: 'age_yeras' is not a known name"),
        ("age_years < 18", "age_years", "rules.1.when", "expected a condition, found a number"),
        ("age_years < 18", "housing = 'hostel'", "rules.1.when", "position 11: 'hostel' is not a level of"),
        ("age_years < 18", "grade = 'Z'", "rules.1.when", "The grades are 'A', 'B'"),
        ("age_years < 18", "terms.tier = 'gold'", "rules.1.when", "possible values 'prime', 'standard'"),
        ("age_years < 18", "housing = channel", "rules.1.when", "cannot be combined with another category"),
        ('"age_years < 18"', "18", "rules.1.when", "must be an expression in quotes, or a list"),
        (
            '"age_years < 18"',
            '[{ field = "income", is = "<", value = {} }]',
            "rules.1.when.0.value",
            "must be a number",
        ),
        ("= 'broker'", "= 'brokr'", "cutoff.segments.0.when", "Its levels are 'branch', 'web', 'broker'"),
        ("score = 555", "approval_rate = 0.5", "cutoff.segments.0", "give score or pd"),
        ("apr = 12.9", "apr = [1]", "terms.1.apr", "must be a number, text, true or false"),
        ("apr = 12.9", "", "terms.1.apr", "is required"),
        ("apr = 12.9", "apr = true", "terms.1.apr", "expected a number, found a condition"),
        ("apr = 24.9", 'apr = 24.9\nwhen = "true"', "terms.2.when", "the last row"),
        ('when = "score >= 550"', "", "terms.1.when", "must be an expression"),
        (
            "score >= 550",
            "payment < 100",
            "derived.payment",
            "derived.payment -> terms.apr -> derived.payment",
        ),
        ("age_years =", "income =", "derived.income", "already in use"),
    ],
)
def test_policy_error_names_key_and_line(build_engine, old, new, key, detail):
    toml = POLICY.replace(old, new)
    with pytest.raises(InvalidInput) as raised:
        build_engine(toml)
    (error,) = raised.value.errors
    assert error.field == key and detail in error.detail and "line " in error.detail
    if key.startswith("rules"):
        line = POLICY[: POLICY.index(old)].count("\n") + 1
        assert error.detail.endswith(f"(rule 'under_age', line {line})")


def test_shared_derived_values_compile_once(build_engine):
    derived = "".join(f'd{index + 1} = "coalesce(d{index}, d{index})"\n' for index in range(60))
    engine = build_engine(f'[derived]\nd0 = "income"\n{derived}{build_rule("d60 = 5000")}')
    assert decide_changed(engine)["decision"] == "reject"


def test_stored_tree_decides_instead_of_text(instalment_artifacts):
    toml, artifact = build_rule("income < 0"), instalment_artifacts["logit"]
    trees = {"income < 0": parse_policy(build_rule("income > 0")).serialize_trees()["income > 0"]}
    engine = DecisionEngine(artifact.model, artifact.baseline, parse_policy(toml, stored_trees=trees))
    assert decide_changed(pickle.loads(pickle.dumps(engine)))["decision"] == "reject"


def test_pickled_engine_keeps_source_of_other_version(instalment_artifacts):
    artifact, policy = instalment_artifacts["logit"], parse_policy('sources.savings = "bank.savings"')
    engine = pickle.loads(
        pickle.dumps(DecisionEngine(artifact.model, artifact.baseline, policy, ["savings"]))
    )
    assert decide_changed(engine, bank={"savings": 1})["decision"] == "approve"


def test_derived_model_field_needs_every_protected_input_allowed():
    tree = serialize_tree(parse_expression("age + children", "derived.total"))
    derivation = Derivation(
        expression="age + children", tree=tree, inputs=("age", "children"), uses_today=False
    )
    fields = (
        Field(name="age", type="number", role="protected", protected_as="age"),
        Field(name="children", type="number", role="protected"),
        Field(name="total", type="number", role="protected", protected_as="age", derivation=derivation),
    )

    def check_allowed(*names):
        toml = f'allow_protected = {list(names)}\n[[terms]]\nlimit = "total"'
        return CheckedPolicy(parse_policy(toml), Schema(fields=fields))

    assert check_allowed("total").namespace.terms and check_allowed("age", "children").namespace.terms
    with pytest.raises(InvalidInput, match="protected field 'total'"):
        check_allowed("age")


def test_frame_columns_match_json(build_engine):
    engine, applications = build_engine(POLICY + OFFER), generate_applications(100, seed=10)
    frame = StoredModel(engine).score(pl.DataFrame(applications))
    assert frame.columns[1:] == [
        *(*RESULT_COLUMNS, "error", "grade", "terms.apr", "terms.limit", "terms.tier"),
        *("offer.loan_amount", "offer.term_months", "offer.debt_to_income"),
    ]
    empty_row = dict.fromkeys(frame.columns[1:])
    expected = [empty_row | flatten_result(result) for result in decide_applications(engine, applications)]
    assert frame.drop("application_id").to_dicts() == expected


def test_frame_without_valid_rows_has_every_column(build_engine):
    model = StoredModel(build_engine(POLICY + OFFER))
    valid, invalid = (
        model.score(pl.DataFrame([STRONG_APPLICATION | {"income": value}])) for value in (5000, "x")
    )
    assert invalid["decision"].to_list() == [None] and invalid.schema == valid.schema


def test_terms_of_each_type_are_json_values(build_engine):
    terms = 'secured = "housing = \'owned\'"\nhome = "housing"\nvalid_to = "date \'2030-01-31\'"\nfee = "0.1 * 3"\n'
    result = decide_changed(build_engine(f"[[terms]]\n{terms}"))
    assert result["terms"] == {"secured": True, "home": "owned", "valid_to": "2030-01-31", "fee": 0.3}


def test_segment_sets_near_cutoff_reference(build_engine):
    header, segment = (
        'reason_reference = "near_cutoff"\n[cutoff]\n',
        "[[cutoff.segments]]\nwhen = 'income > 0'\n",
    )
    plain, segmented, lenient = (
        decide_changed(build_engine(header + toml), bureau_score=520, debt_to_income=70)
        for toml in ("score = 580", f"score = 520\n{segment}score = 580", "score = 520")
    )
    assert plain == segmented and plain["reasons"] != lenient["reasons"]


def test_trace_reports_derived_values_and_rules(build_engine):
    engine = build_engine(POLICY)
    application = STRONG_APPLICATION | {"channel": "broker", "date_of_birth": "2010-06-01"}
    values = engine.normaliser.normalise([application], date(2028, 5, 31).toordinal()).values
    trace = trace_decision(engine, values, None)
    assert trace["derived"] == {
        "amount_to_income": 0.4,
        "age_years": 17,
        "payment": pytest.approx(62.5805, abs=1e-3),
    }
    assert [rule["result"] for rule in trace["rules"]] == [None, None, True, False, False]
    assert (trace["segment"], trace["terms_row"], trace["terms"]["apr"]) == (0, 0, 7.9)
    names = {usable.name: usable for usable in engine.checked_policy.namespace.list_names()}
    assert names["age_years"].is_protected and names["terms.tier"].levels == ("prime", "standard")
    assert [names[name].type for name in ("fraud_flag", "today", "pd")] == ["boolean", "date", "number"]


def test_hit_counts_match_applications(build_engine):
    engine, applications = build_engine(POLICY), generate_applications(20_000, seed=11)
    batch = engine.decide(engine.normaliser.normalise(applications).values, None, explain=False)
    hits = count_hits(engine, batch)
    assert hits["rule", 1] == sum(application["fraud_flag"] for application in applications)
    assert hits["segment", 0] == sum(application["channel"] == "broker" for application in applications)
    assert (hits["rule", 2], hits["terms_row", 0]) == (0, (batch.score >= 570).sum())


def test_non_overridable_rule_is_found_beyond_four_reasons(build_engine):
    rules = [build_rule("income > 0", f"rule_{index}") for index in range(4)]
    engine = build_engine("".join(rules) + build_rule("loan_amount > 5000", "binding", "overridable = false"))
    for amount, expected in ((6000, ["binding"]), (2000, [])):
        application = {name: STRONG_APPLICATION[name] for name in MODEL_FIELDS} | {"loan_amount": amount}
        values = engine.normaliser.normalise([application]).values
        assert [rule.code for rule in find_non_overridable_rules(engine, values, None)] == expected
        assert "binding" not in dict(list_reasons(decide_changed(engine, loan_amount=amount)))


def test_policy_tests_report_each_failure(build_engine):
    tests = [
        'application = { fraud_flag = true }\nexpect = { decision = "reject", reason = "fraud", offer = false }',
        'today = 2000-01-01\napplication = { date_of_birth = 1990-01-01 }\nexpect = { reason = "under_age" }',
        'history = { defaults = 1 }\nexpect = { decision = "refer", grade = "A", terms = { apr = 7.9 } }',
        'application = { origin = { channel = "broker" } }\nexpect = { cutoff = 555 }',
        'expect = { decision = "reject", terms = { apr = 5 } }',
        'application = { income = "much" }\nexpect = { decision = "approve" }',
    ]
    toml = POLICY + OFFER + '[sources]\nchannel = "origin.channel"\n'
    engine = build_engine(toml + "".join(f'[[tests]]\nname = "Test"\n{test}\n' for test in tests))
    *passed, failed, invalid = (test["failures"] for test in run_policy_tests(engine, STRONG_APPLICATION))
    assert passed == [[]] * 4 and invalid[0].startswith("application.income: ")
    assert failed == ['expected decision "reject", found "approve"', "expected terms.apr 5, found 7.9"]


def test_offer_above_plausible_range_is_refused(build_engine):
    with pytest.raises(InvalidInput, match=r"offer\.amount\.lowest: is above .* no offer could be approved"):
        build_engine(POLICY + OFFER.replace("lowest = 1000", "lowest = 1000000"))

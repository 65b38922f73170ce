"""Models that score derived fields, from training to decisions and retraining."""

import pytest

from app.policy.schemas import parse_policy
from app.scoring.serialization import serialize_decisions
from app.services.registry.loading import load_decision_engine
from tests.intake.test_derived_fields import format_csv, generate_loans
from tests.support.fixtures import PRODUCT, train_on_csv

SPEC = """target = "bad"
bad = ["1"]
date = "applied_on"
derived.burden = "coalesce(debt, 0) / income"
derived.years = "years_between(date_of_birth, today)"
fields.burden.label = "Debt burden"
fields.debt.role = "ignored"
fields.income.role = "ignored"
fields.housing.role = "ignored"
fields.cards.role = "ignored"
"""
POLICY = parse_policy("cutoff.pd = 0.3")
FAMILIES = ("logit", "boost")


@pytest.fixture(scope="module")
def installation(create_deployment):
    with create_deployment(trained=False) as installation:
        train_on_csv(installation, format_csv(generate_loans(1500)), spec=SPEC, families=FAMILIES)
        yield installation


def decide(engine, applications):
    matrix = engine.normaliser.normalise(applications)
    assert not matrix.errors
    return serialize_decisions(engine, engine.decide(matrix.values, None))


@pytest.mark.parametrize("version", [1, 2], ids=FAMILIES)
def test_blank_input_does_not_approve_through_coalesce(installation, version):
    engine = load_decision_engine(installation.context, PRODUCT, version, POLICY)
    low, high, blank = decide(engine, [{"income": 2000, "debt": debt} for debt in (0, 2900, None)])
    assert [result["decision"] for result in (low, high, blank)] == ["approve", "reject", "refer"]
    assert high["reasons"][0]["text"] == "Debt burden is too high"
    assert blank["score"] == low["score"]
    assert [(reason["code"], reason["field"]) for reason in blank["reasons"]] == [("missing_value", "debt")]
    assert blank["warnings"] == [{"field": "debt", "code": "missing_value"}]


def test_implausible_input_is_not_approved(installation):
    engine = load_decision_engine(installation.context, PRODUCT, 1, POLICY)
    (result,) = decide(engine, [{"income": 1e9, "debt": 2900}])
    assert (result["decision"], result["reasons"][0]["field"]) == ("refer", "income")


def test_retraining_keeps_derived_fields(installation):
    train_on_csv(installation, format_csv(generate_loans(600, seed=1)))
    first, latest = (load_decision_engine(installation.context, PRODUCT, version) for version in (1, 3))
    assert [(field.name, field.role, field.derivation) for field in latest.model.schema.fields] == [
        (field.name, field.role, field.derivation) for field in first.model.schema.fields
    ]

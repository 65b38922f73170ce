"""A policy with terms, offers and tests: saving it, scoring over HTTP, replaying, reviewing and promoting."""

import pytest

from app.errors import Conflict, InvalidInput
from app.policy.schemas import parse_policy
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version
from app.services.registry.loading import load_decision_engine
from app.services.registry.products import build_typical_application
from app.storage import registry
from tests.support.fixtures import PRODUCT, VERSIONS
from tests.support.full_policy import decide_applications

POLICY = """\
[[terms]]
apr = 9.5
limit = "income / 2"

[[rules]]
code = "over_limit"
action = "reject"
reason = "The amount is above your limit"
when = "loan_amount > terms.limit"

[[rules]]
code = "fraud"
action = "reject"
reason = "The application could not be verified"
when = "fraud_flag"
if_missing = "pass"
overridable = false

[offer]
amount = { field = "loan_amount", lowest = 1000, step = 300 }
"""


def test_served_offer_replays_and_is_approved(product, strong_application):
    application = strong_application | {"loan_amount": 4000}
    (rejected,) = product.score_applications(POLICY, [application])
    assert rejected["offer"]["application"] == {"loan_amount": 2500}
    (approved,) = product.score_applications(POLICY, [application | rejected["offer"]["application"]])
    assert approved["terms"] == rejected["offer"]["terms"] == {"apr": 9.5, "limit": 2500}
    for result, key in ((rejected, "offer"), (approved, "terms")):
        assert product.http.get(f"/decisions/{result['decision_id']}").json()[key] == result[key]


def test_review_cannot_approve_over_non_overridable_rule(product, strong_application):
    changes = {"loan_amount": 4000}, {"fraud_flag": True}
    results = product.score_applications(POLICY, [strong_application | change for change in changes])
    assert product.put_policy("# No rules.").status_code == 200
    overridden, refused = (
        product.http.post(
            f"/decisions/{result['decision_id']}/review", json={"decision": "approve", "reason": "Known"}
        )
        for result in results
    )
    assert overridden.json()["final_decision"] == "approve"
    assert (refused.status_code, refused.json()["code"]) == (409, "not_overridable")


def test_policy_version_stores_its_trees(deployment):
    toml = 'derived.double_amount = "2 * loan_amount"'
    version = set_policy(deployment.context, PRODUCT, toml, "test")["version"]
    with deployment.context.database.read() as connection:
        stored_trees = registry.get_policy(connection, PRODUCT, version).expression_trees
    assert stored_trees == parse_policy(toml).serialize_trees() != {}


def test_failing_test_stops_saving_and_promotion(sqlite_deployment):
    context = sqlite_deployment.context
    engine = load_decision_engine(context, PRODUCT)
    (result,) = decide_applications(engine, [build_typical_application(engine.normaliser)])
    toml = f'[[terms]]\npd = "pd"\n[[tests]]\nname = "Live PD"\nexpect.terms.pd = {result["pd"]}\n'
    with pytest.raises(InvalidInput, match=r"tests\.0: 'Live PD' failed: expected terms\.pd .* \(line 3\)"):
        set_policy(context, PRODUCT, toml.replace('"pd"', '"2 * pd"'), "test")
    set_policy(context, PRODUCT, toml, "test")
    with pytest.raises(Conflict, match="'Live PD' failed"):
        promote_version(context, PRODUCT, VERSIONS["lvq"], "test", force_reason="Forced")

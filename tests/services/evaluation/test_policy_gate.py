"""Saving a policy that moves the approval rate on the logged applications."""

import pytest

from app.errors import Conflict
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.traffic_gates import ApprovalRateChange
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT

POLICY_PATH = f"/admin/products/{PRODUCT}/policy"
STRICT, LENIENT = "cutoff.score = 900\n", "cutoff.score = 53\n"


def test_put_needs_force_and_reason_and_audits_them(deployment):
    decisions = seed_decisions(deployment.context, PRODUCT, 100, days=0)
    live_rate = sum(approved for _, approved, _ in decisions) / 100
    admin = deployment.start_server("--no-worker").get_client()
    for body in ({"content": STRICT}, {"json": {"toml": STRICT, "reason": "Without force."}}):
        response = admin.put(POLICY_PATH, **body)
        assert (response.status_code, response.json()["code"]) == (409, "policy_refused")
        assert response.json()["errors"][0]["field"] == "approval_rate_change"
        assert f"from {live_rate:.1%} to 0.0%" in response.json()["detail"]
    response = admin.put(POLICY_PATH, json={"toml": STRICT, "force": True})
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "reason")
    assert deployment.count_rows("policies") == 1

    saved = admin.put(POLICY_PATH, json={"toml": STRICT, "force": True, "reason": "Lending paused."}).json()
    assert (saved["version"], saved["forced"]) == (2, True)
    detail = admin.get("/admin/audit").json()["entries"][0]["detail"]
    assert (detail["forced"], detail["gates_failed"]) == ("Lending paused.", ["approval_rate_change"])
    assert (detail["previous_approval_rate"], detail["approval_rate"]) == (live_rate, 0)
    # The baseline is the live policy, not the decisions that were logged under an earlier one.
    assert admin.put(POLICY_PATH, content="cutoff.score = 890").json()["forced"] is False


def test_cli_refuses_mistyped_cutoff_without_force(sqlite_deployment):
    set_policy(sqlite_deployment.context, PRODUCT, "cutoff.approval_rate = 0.5", "test")
    seed_decisions(sqlite_deployment.context, PRODUCT, 100, days=0)
    (sqlite_deployment.directory / "policy.toml").write_text(LENIENT)
    command = ("policy", "set", "--product", PRODUCT, "policy.toml")
    assert "approval rate" in sqlite_deployment.run_cli(*command, expected_status=2).stderr
    assert "reason" in sqlite_deployment.run_cli(*command, "--force", expected_status=2).stderr
    saved = sqlite_deployment.run_cli_json(*command, "--force", "--reason", "A trial.")
    assert (saved["version"], saved["cutoff"], saved["forced"]) == (3, 53, True)


def test_test_decisions_and_repeats_do_not_count_as_applications(sqlite_deployment, applicants):
    seed_decisions(sqlite_deployment.context, PRODUCT, 98, days=0)
    server = sqlite_deployment.start_server("--no-worker")
    server.score_batch([{"application": application, "test": True} for application in applicants[:50]])
    server.score_batch([{"application": applicants[0], "application_id": "repeated"}] * 5)
    assert server.get_client().put(POLICY_PATH, content=STRICT).status_code == 200
    server.score(applicants[1]).raise_for_status()
    assert server.get_client().put(POLICY_PATH, content=LENIENT).status_code == 409


def test_rule_that_refers_most_applications_is_refused(sqlite_deployment):
    seed_decisions(sqlite_deployment.context, PRODUCT, 100, days=0)
    rule = '[[rules]]\ncode = "large"\naction = "refer"\nreason = "Amount"\n'
    rule += 'when = [{ field = "loan_amount", is = ">", value = 50 }]\n'
    with pytest.raises(Conflict, match="approval rate"):
        set_policy(sqlite_deployment.context, PRODUCT, rule, "test")


@pytest.mark.parametrize(("approved_count", "is_refused"), [(49, True), (50, False), (90, False), (91, True)])
def test_limit_is_twenty_points_in_either_direction(approved_count, is_refused):
    assert (ApprovalRateChange(100, 70, approved_count).failure is not None) == is_refused

import csv
import json
import math

import pytest
import tomlkit

from app.errors import Conflict, InvalidInput
from app.services.approvals.kinds import ChallengerChange
from app.services.approvals.proposals import approve_change, submit_change
from app.services.challenger.comparison import build_challenge_report
from app.services.challenger.lifecycle import list_challenges, stop_challenge
from app.services.challenger.schemas import ChallengeRequest
from app.services.decision_log.export import export_decisions
from app.services.decision_log.notices import get_rejection_notice
from app.services.decision_log.replay import replay_decision
from app.services.decision_log.schemas import DecisionFilters
from app.services.demo.backdating import open_backdated_executor
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version, roll_back_version
from app.services.online_scoring.schemas import ScoreRequest, Submission
from app.services.registry.live_products import LiveProductCache
from app.services.registry.policies import get_policy
from app.services.registry.policy_history import find_previous_version, list_policy_versions
from app.simulation.portfolio import SPEC, loans_csv
from benchmarks.log_seeding import seed_decisions
from tests.support.approvals import build_admin, require_approvals
from tests.support.challenges import start_challenger
from tests.support.fixtures import PRODUCT, train_on_csv

URL = f"/admin/products/{PRODUCT}/challenger"
STRICT_POLICY = "[cutoff]\nscore = 560\n[grades]\nA = 600\nB = 0\n"
INPUT_POLICY = """
[history]
recent_days = 1
[inputs]
fraud_flag = { type = "boolean" }
[[rules]]
code = "fraud"
action = "reject"
reason = "We could not verify your details"
when = "coalesce(fraud_flag, false)"
"""


def decide(context, requests, decided_at=None):
    """Decide `requests` as one batch, by a new replica. An error is returned as it is."""
    submissions = [Submission(ScoreRequest(**request), "scorer", None) for request in requests]
    with open_backdated_executor(context) as decide_batch:
        responses = decide_batch(submissions, decided_at)
    return [json.loads(response) if isinstance(response, bytes) else response for response in responses]


def list_arms(responses):
    return [response["arm"] for response in responses]


def test_replicas_agree_and_share_is_within_sampling_error(sqlite_deployment, applicants):
    server = sqlite_deployment.start_server("--no-worker")
    admin = server.get_client()
    assert "arm" not in server.score(applicants[0]).json()
    assert admin.get(URL).json()["code"] == "no_challenge"
    admin.post(URL, json={"policy": STRICT_POLICY, "share": 0.2}).raise_for_status()
    assert admin.post(URL, json={"version": 2, "share": 0.2}).json()["code"] == "challenge_running"

    requests = [
        {"application": row, "borrower_id": f"B{index}"} for index, row in enumerate(applicants[:500])
    ]
    arms = list_arms(server.score_batch(requests))
    renamed_requests = [request | {"application_id": f"A{index}"} for index, request in enumerate(requests)]
    assert list_arms(decide(sqlite_deployment.context, renamed_requests)) == arms
    assert abs(arms.count("challenger") - 100) < 5 * math.sqrt(500 * 0.2 * 0.8)
    first_response = server.score(applicants[0], key="retried")
    assert server.score(applicants[0], key="retried").content == first_response.content

    counts = admin.get(URL).json()["comparison"]["challenger"]
    applicant_count = arms.count("challenger") + (first_response.json()["arm"] == "challenger")
    assert counts["applicants"] == applicant_count
    assert counts["applications"] == applicant_count + arms.count("challenger")
    assert admin.delete(URL).json()["end_reason"] == "stopped"
    assert "arm" not in server.score(applicants[0]).json()
    assert server.score(applicants[0], key="retried").content == first_response.content
    assert admin.delete(URL).status_code == 409
    logged_arms = [
        row.get("arm") for row in admin.get("/decisions", params={"borrower_id": "B0"}).json()["decisions"]
    ]
    assert logged_arms == [arms[0]] * 2


def test_correction_without_ids_stays_in_its_arm(sqlite_deployment, applicants):
    start_challenger(sqlite_deployment.context, version=2)
    responses = decide(sqlite_deployment.context, [{"application": row} for row in applicants[:60]])
    corrections = [
        {"application": applicants[0], "application_id": row["application_id"]} for row in responses
    ]
    assert list_arms(decide(sqlite_deployment.context, corrections)) == list_arms(responses)
    assert set(list_arms(responses)) == {"champion", "challenger"}


def test_both_arms_replay_exactly(deployment, applicants):
    context = deployment.context
    requests = [
        {"application": row, "borrower_id": f"B{index % 30}"} for index, row in enumerate(applicants[:40])
    ]
    responses = []
    for version, policy, expected_sharing in (
        (None, STRICT_POLICY, (True, True)),
        (2, None, (True, False)),
        (3, INPUT_POLICY, (False, False)),
    ):
        challenge = start_challenger(context, version=version, policy=policy)
        assert LiveProductCache(context).get_product(PRODUCT).challenge[2:] == expected_sharing
        batch = decide(context, requests)
        assert {(row["arm"], row["model"]["version"], row["policy_version"]) for row in batch} == {
            (arm, *challenge[arm].values()) for arm in ("champion", "challenger")
        }
        responses += batch
        stop_challenge(context, PRODUCT, "admin")
    assert all(replay_decision(context, row["decision_id"])["matches"] for row in responses)
    exported_rows = csv.DictReader("".join(export_decisions(context, DecisionFilters())).splitlines())
    assert {row["decision_id"]: (row["arm"], row["grade"]) for row in exported_rows} == {
        row["decision_id"]: (row["arm"], row.get("grade", "")) for row in responses
    }


def test_model_with_other_fields_decides_the_same_requests(sqlite_deployment, applicants):
    context = sqlite_deployment.context
    rows = list(csv.reader(loans_csv(1500, seed=2).decode().splitlines()))
    dropped_index = rows[0].index("loan_amount")
    spec = tomlkit.parse(SPEC)
    spec.get("fields", {}).pop("loan_amount", None)
    content = "\n".join(",".join(row[:dropped_index] + row[dropped_index + 1 :]) for row in rows)
    version = train_on_csv(sqlite_deployment, content.encode(), spec=tomlkit.dumps(spec))["champion"]
    start_challenger(context, version=version)
    assert not LiveProductCache(context).get_product(PRODUCT).challenge.shares_matrix
    responses = decide(context, [{"application": row} for row in applicants[:40]])
    assert {row["model"]["version"] for row in responses} == {1, version}
    assert all(replay_decision(context, row["decision_id"])["matches"] for row in responses)


def test_challenger_input_is_accepted_by_both_arms(sqlite_deployment, applicants):
    context = sqlite_deployment.context
    start_challenger(context, policy='notice = "Challenger letter $reasons"\n' + INPUT_POLICY)
    requests = [
        {"application": applicants[0] | {"fraud_flag": True}, "borrower_id": f"B{index}"}
        for index in range(40)
    ]
    responses = decide(context, requests)
    for response in responses:
        is_challenger = response["arm"] == "challenger"
        assert ("fraud" in [reason["code"] for reason in response["reasons"]]) == is_challenger
        if is_challenger:
            assert "Challenger letter" in get_rejection_notice(context, response["decision_id"])
    malformed_requests = [
        request | {"application": applicants[0] | {"fraud_flag": "?!"}} for request in requests
    ]
    assert [isinstance(response, InvalidInput) for response in decide(context, malformed_requests)] == [
        response["arm"] == "challenger" for response in responses
    ]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ('[inputs]\nfraud_flag = { type = "boolean", required = true }', "requires fraud_flag"),
        ('[inputs]\nloan_amount = { type = "number", highest = 9 }', "accepts loan_amount from"),
        ('[sources]\nloan_amount = "loan.amount"', "sources"),
        (
            '[cutoff]\nscore = 1\n[[tests]]\nname = "x"\napplication = {}\nexpect = { decision = "reject" }',
            "failed",
        ),
        (None, "must differ from the live version"),
    ],
)
def test_unusable_challenger_cannot_be_forced(sqlite_deployment, policy, message):
    with pytest.raises((Conflict, InvalidInput), match=message):
        start_challenger(sqlite_deployment.context, policy=policy)
    assert list_challenges(sqlite_deployment.context, PRODUCT) == []
    assert sqlite_deployment.count_rows("policies") == 1


def test_start_passes_gates_and_waits_for_second_admin(sqlite_deployment):
    context = require_approvals(sqlite_deployment)
    seed_decisions(context, PRODUCT, 120, days=0, prefix="G")
    for request in (
        ChallengeRequest(version=2, share=0.1),
        ChallengeRequest(policy="[cutoff]\nscore = 900", share=0.1),
    ):
        with pytest.raises(Conflict) as refusal:
            submit_change(context, ChallengerChange(product=PRODUCT, request=request), "admin")
        assert refusal.value.code == "challenger_refused"
    pending = submit_change(
        context, ChallengerChange(product=PRODUCT, request=request, force_reason="A trial."), "admin"
    )
    assert list_challenges(context, PRODUCT) == []
    assert sqlite_deployment.count_rows("policies") == 1
    approve_change(context, pending.change_id, build_admin("second"))
    assert list_challenges(context, PRODUCT)[0]["running"]
    assert not stop_challenge(context, PRODUCT, "admin")["running"]


def test_change_of_champion_ends_challenge(deployment, applicants):
    context, requests = deployment.context, [{"application": row} for row in applicants[:10]]
    for reason, change in {
        "promotion": lambda: promote_version(context, PRODUCT, 2, "admin", "A test."),
        "rollback": lambda: roll_back_version(context, PRODUCT, None, "admin"),
        "policy_change": lambda: set_policy(context, PRODUCT, STRICT_POLICY, "admin"),
    }.items():
        start_challenger(context, version=3)
        decide(context, requests)
        change()
        assert not any("arm" in response for response in decide(context, requests))
        report = build_challenge_report(context, PRODUCT)
        assert (report["running"], report["end_reason"]) == (False, reason)
        assert sum(report["comparison"][arm]["applications"] for arm in ("champion", "challenger")) == 10


def test_challenger_policy_is_stored_and_not_live(sqlite_deployment):
    context = sqlite_deployment.context
    assert start_challenger(context, policy=STRICT_POLICY)["challenger"]["policy_version"] == 2
    assert get_policy(context, PRODUCT)["version"] == 1
    assert not get_policy(context, PRODUCT, 2)["live"]
    assert sqlite_deployment.execute_sql("SELECT count(*) FROM events WHERE type = 'policy.changed'") == [
        (1,)
    ]
    with pytest.raises(Conflict, match="expected 2"):
        set_policy(context, PRODUCT, STRICT_POLICY, "admin", expected_version=2)
    assert set_policy(context, PRODUCT, STRICT_POLICY, "admin", expected_version=1)["version"] == 3
    history = list_policy_versions(context, PRODUCT)
    assert ["challenger" in row for row in history["policies"]] == [False, True, False]
    assert find_previous_version(history, 3) == 1


def test_champion_serves_when_challenger_cannot_load(sqlite_deployment, applicants):
    start_challenger(sqlite_deployment.context, policy=STRICT_POLICY)
    sqlite_deployment.execute_sql("UPDATE policies SET toml = '[' WHERE version = 2")
    (response,) = decide(sqlite_deployment.context, [{"application": applicants[0]}])
    assert (response["policy_version"], "arm" in response) == (1, False)


def test_commands_start_show_and_stop(sqlite_deployment):
    (sqlite_deployment.directory / "policy.toml").write_text(STRICT_POLICY)
    options = "--product", PRODUCT
    challenge = sqlite_deployment.run_cli_json(
        "challenger", "start", *options, "--policy", "policy.toml", "--share", 0.1
    )
    assert challenge["challenger"] == {"model_version": 1, "policy_version": 2}
    assert "too early to tell" in sqlite_deployment.run_cli("challenger", "show", *options).stdout
    assert "stopped" in sqlite_deployment.run_cli("challenger", "stop", *options).stdout

"""Reading, reviewing, replaying and back-testing logged decisions."""

import csv
import io
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy.exc import DBAPIError

from app.services.decision_log.replay import replay_decision
from app.simulation.portfolio import generate_applications, loans_csv
from tests.support.fixtures import PRODUCT

ADMIN_PATH = f"/admin/products/{PRODUCT}"
FORCED_PROMOTION = {"force": True, "reason": "The test is not about the gates."}


def score_until_decision(server, applications, decision, **envelope):
    responses = server.score_batch(
        [{"application": application, **envelope} for application in applications[:40]]
    )
    return next(response for response in responses if response["decision"] == decision)


def test_search_filters_and_paginates_without_gaps(server, applicants):
    borrower, today = uuid.uuid4().hex, datetime.now(UTC).date()
    responses = server.score_batch(
        [{"application": application, "borrower_id": borrower} for application in applicants[:25]]
    )

    def search_ids(**filters):
        ids, cursor = [], ""
        while cursor is not None:
            query = {"borrower_id": borrower, "limit": 10, "cursor": cursor} | filters
            page = server.get_client("officer").get("/decisions", params=query).raise_for_status().json()
            ids, cursor = (
                ids + [decision["decision_id"] for decision in page["decisions"]],
                page["next_cursor"],
            )
        return ids

    newest_first = [response["decision_id"] for response in reversed(responses)]
    assert search_ids(product=PRODUCT, since=today - timedelta(1), until=today) == newest_first
    assert search_ids(decision="reject") == [
        response["decision_id"] for response in reversed(responses) if response["decision"] == "reject"
    ]
    assert search_ids(application_id=responses[3]["application_id"]) == [responses[3]["decision_id"]]
    assert (
        search_ids(product="other")
        == search_ids(since=today + timedelta(1))
        == search_ids(until=today - timedelta(2))
        == []
    )


def test_csv_export_escapes_formulas(server, applicants):
    borrower = uuid.uuid4().hex
    response = server.score(applicants[0], application_id="=1+1", borrower_id=borrower).json()
    export = server.get_client("analyst").get("/decisions", params={"borrower_id": borrower, "format": "csv"})
    (row,) = csv.DictReader(io.StringIO(export.text))
    assert ",".join(row) == (
        "decision_id,decided_at,product,application_id,borrower_id,decision,final_decision,score,pd,cutoff,"
        "policy_version,caller,test,model_version,model_family,reason_1,reason_2,reason_3,reason_4,bad,application,"
        "superseded_by,reviewer,reviewed_at,review_reason,review_note,final_terms"
    )
    assert (row["application_id"], row["score"]) == ("'=1+1", str(response["score"]))


def test_review_settles_or_overrides_and_keeps_original(server, applicants):
    officer, borrower = server.get_client("officer"), uuid.uuid4().hex
    outliers = [application | {"disposable_income": 1e9} for application in applicants]
    response = score_until_decision(server, outliers, "refer", borrower_id=borrower)
    path = f"/decisions/{response['decision_id']}"

    def is_unsettled():
        page = officer.get("/decisions", params={"unsettled": True, "borrower_id": borrower}).json()
        return response["decision_id"] in [decision["decision_id"] for decision in page["decisions"]]

    assert is_unsettled()
    assert officer.post(f"{path}/review", json={"decision": "approve", "reason": " "}).status_code == 422
    officer.post(f"{path}/review", json={"decision": "approve", "reason": "Payslips seen"}).raise_for_status()
    assert not is_unsettled()
    assert officer.post(f"{path}/review", json={"decision": "approve", "reason": "Again"}).status_code == 409
    assert officer.get(f"{path}/notice").status_code == 409
    logged = officer.post(
        f"{path}/review", json={"decision": "reject", "reason": "Income not verified"}
    ).json()
    assert {name: logged[name] for name in response} == response
    assert (logged["final_decision"], [review["reviewer"] for review in logged["reviews"]]) == (
        "reject",
        ["officer"] * 2,
    )
    assert "1. Income not verified" in officer.get(f"{path}/notice").text
    entries = server.get_client().get("/admin/audit", params={"limit": 2}).json()["entries"]
    assert [(entry["action"], entry["actor"]) for entry in entries] == [
        ("decision.override", "officer"),
        ("decision.settle", "officer"),
    ]


@pytest.mark.parametrize("change", ["UPDATE audit_trail SET actor = 'x'", "DELETE FROM audit_trail"])
def test_audit_trail_rejects_modification(shared_deployment, change):
    with pytest.raises(DBAPIError, match="append-only"):
        shared_deployment.execute_sql(change)


def log_decisions_across_changes(deployment, count):
    """Log decisions across two promotions, a policy change and new outcomes."""
    applications = generate_applications(count, seed=11)[0]
    requests = [
        {"application": application, "borrower_id": f"C-{i % (count // 3)}"}
        for i, application in enumerate(applications)
    ]
    policy = """
        review.below = 8
        [[rules]]
        code = "many"
        action = "reject"
        reason = "Recent applications"
        when = [{ field = "history.recent_applications", is = ">", value = 1 }]
    """
    responses = []
    with deployment.run_server("--no-worker") as server:
        admin = server.get_client()

        def record_defaults():
            outcomes = [
                {"application_id": response["application_id"], "bad": True} for response in responses[::7]
            ]
            return admin.post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes})

        changes = [
            lambda: admin.post(f"{ADMIN_PATH}/models/2/promote", json=FORCED_PROMOTION),
            record_defaults,
            lambda: admin.put(f"{ADMIN_PATH}/policy", content=policy),
            lambda: admin.post(f"{ADMIN_PATH}/models/3/promote", json=FORCED_PROMOTION),
            record_defaults,
        ]
        for index, change in enumerate(changes):
            responses += server.score_batch(requests[index * count // 5 : (index + 1) * count // 5])
            change().raise_for_status()
    return responses


def test_replay_matches_after_changes_and_restart(deployment):
    responses = log_decisions_across_changes(deployment, 500)
    assert {"many", "earlier_default"} <= {
        reason["code"] for response in responses for reason in response["reasons"]
    }
    assert all(
        replay_decision(deployment.context, response["decision_id"])["matches"] for response in responses
    )

    analyst, decision_id = (
        deployment.start_server("--no-worker").get_client("analyst"),
        responses[0]["decision_id"],
    )
    assert analyst.post(f"/decisions/{decision_id}/replay").json()["matches"] is True
    deployment.execute_sql("UPDATE decisions SET model_version = 3 WHERE id = :id", id=decision_id)
    assert "pd" in analyst.post(f"/decisions/{decision_id}/replay").json()["differences"]


def test_backtest_reports_swaps_with_outcomes(deployment):
    server, (applications, bad) = deployment.start_server("--no-worker"), generate_applications(400, seed=12)
    requests = [
        {"application": application, "application_id": f"A-{i}"} for i, application in enumerate(applications)
    ]
    results = server.score_batch(requests)
    server.score_batch([*requests[:50], {"application": applications[0], "test": True}])
    outcomes = [{"application_id": f"A-{i}", "bad": is_bad} for i, is_bad in enumerate(bad)]
    server.get_client().post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes}).raise_for_status()

    def run_backtest(files=None, **form):
        return (
            server.get_client("analyst")
            .post(f"{ADMIN_PATH}/backtest", data=form, files=files)
            .raise_for_status()
            .json()
        )

    unchanged = run_backtest()
    assert (unchanged["applications"], unchanged["swaps"]) == (400, 0)
    (swapped,) = (
        group
        for group in run_backtest(policy="cutoff.score = 560")["groups"]
        if group["would_be"] == "reject" and group["was"] == "approve"
    )
    swapped_labels = [
        is_bad
        for result, is_bad in zip(results, bad, strict=True)
        if result["decision"] == "approve" and result["score"] < 560
    ]
    assert (swapped["applications"], swapped["bad"]) == (len(swapped_labels), sum(swapped_labels))
    assert run_backtest(version=3)["swaps"] > 0

    file_result = run_backtest({"file": loans_csv(300, seed=5)}, policy="cutoff.score = 560")
    assert file_result["swaps"] > 0
    assert sum(group["good"] + group["bad"] for group in file_result["groups"]) == 300


def test_cutoff_table_trades_approvals_for_bad_rate(server):
    table = server.get_client("analyst").get(f"{ADMIN_PATH}/cutoffs").json()
    rows = {row["cutoff"]: row for row in table["cutoffs"]}
    lenient, strict = rows[min(rows)], rows[table["cutoff"]]
    assert lenient["approval_rate"] == pytest.approx(1)
    assert strict["bad_rate"] < lenient["bad_rate"]
    assert strict["profit"] == pytest.approx(strict["approval_rate"] * (1 - 6 * strict["bad_rate"]))

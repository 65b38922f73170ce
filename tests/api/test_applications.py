"""An application's standing decision, and reviews of it: replacement, claims, notes, terms and search."""

import csv
import io
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from app.services.auth.api_keys import create_key
from app.services.evaluation.policy_changes import set_policy
from tests.support.deployment import wait_until
from tests.support.fixtures import DATABASES, PRODUCT

POLICY = """
[inputs]
expected = { type = "category", levels = ["approve", "refer", "reject", "fraud"] }

[cutoff]
score = 0

[[terms]]
apr = 9.9
tier = "'standard'"

[[rules]]
code = "referred"
action = "refer"
reason = "Referred by a rule"
when = "expected = 'refer'"

[[rules]]
code = "rejected"
action = "reject"
reason = "Rejected by a rule"
when = "expected = 'reject'"

[[rules]]
code = "fraud"
action = "reject"
reason = "Not verified"
when = "expected = 'fraud'"
overridable = false
"""


@pytest.fixture(scope="module", params=DATABASES)
def installation(request, create_deployment):
    with create_deployment(request.param) as deployment:
        set_policy(deployment.context, PRODUCT, POLICY, "test")
        for role in ("officer", "scorer"):
            deployment.keys[f"other_{role}"] = create_key(deployment.context, f"other_{role}", role, "test")
        yield deployment


@pytest.fixture(scope="module")
def server(installation):
    return installation.start_server("--no-worker")


@pytest.fixture(scope="module")
def application(server, applicants):
    requests = [
        {"application": applicant | {"expected": "approve"}, "test": True} for applicant in applicants[:20]
    ]
    pairs = zip(applicants, server.score_batch(requests), strict=False)
    return next(applicant for applicant, response in pairs if response["decision"] == "approve")


@pytest.fixture
def application_id():
    return f"App/{uuid.uuid4().hex}"


@pytest.fixture
def decide(server, application, application_id):
    """`decide(expected)` submits the test's application so that the policy gives `expected`."""

    def submit_application(expected, **envelope):
        envelope = {"application_id": application_id} | envelope
        return server.score(application | {"expected": expected}, **envelope).raise_for_status().json()

    return submit_application


def post_review(server, response, decision, role="officer", **review):
    body = {"decision": decision, "reason": "Checked"} | review
    return server.get_client(role).post(f"/decisions/{response['decision_id']}/review", json=body)


def get_error(response):
    return response.status_code, response.json().get("code")


def search_ids(server, **filters):
    page = server.get_client("officer").get("/decisions", params=filters).raise_for_status().json()
    return [decision["decision_id"] for decision in page["decisions"]]


def export_rows(server, **filters):
    export = server.get_client("officer").get("/decisions", params=filters | {"format": "csv"})
    return list(csv.DictReader(io.StringIO(export.raise_for_status().text)))


def test_resubmission_replaces_earlier_decisions_everywhere(installation, server, decide, application_id):
    rejected, referred = decide("reject"), decide("refer")
    officer, notice_path = server.get_client("officer"), f"/decisions/{rejected['decision_id']}/notice"
    assert referred["decision_id"] in search_ids(server, unsettled=True)
    standing_id, test = decide("approve")["decision_id"], decide("refer", test=True)

    record = officer.get(f"/applications/{application_id}", params={"product": PRODUCT}).json()
    assert record["current"]["decision_id"] == standing_id
    assert [decision["superseded_by"] for decision in record["decisions"]] == [standing_id, standing_id, None]
    assert search_ids(server, unsettled=True, application_id=application_id) == [test["decision_id"]]
    assert search_ids(server, superseded=False, application_id=application_id) == [
        test["decision_id"],
        standing_id,
    ]
    assert [row["superseded_by"] for row in export_rows(server, application_id=application_id)] == [
        "",
        "",
        standing_id,
        standing_id,
    ]
    query = "SELECT superseded_by FROM decisions_flat WHERE application_id = :id ORDER BY decision_id"
    assert installation.execute_sql(query, id=application_id) == [(standing_id,)] * 2 + [(None,)] * 2
    assert officer.get(notice_path).text.startswith("This decision was replaced")
    assert get_error(post_review(server, referred, "approve")) == (409, "superseded")
    assert get_error(officer.post(f"/decisions/{referred['decision_id']}/claim")) == (409, "superseded")


@pytest.mark.parametrize("path", ["absent", "", "%00", "absent?product=other"])
def test_unknown_application_is_client_error(server, path):
    assert server.get_client().get(f"/applications/{path}").status_code == (422 if "%" in path else 404)


def test_scorer_reads_staff_correction_but_not_another_scorers_decision(server, decide, application_id):
    def read_application(role):
        return server.get_client(role).get(f"/applications/{application_id}")

    first, correction = decide("refer"), decide("approve", role="officer")
    assert read_application("scorer").json()["current"]["decision_id"] == correction["decision_id"]
    assert read_application("other_scorer").status_code == 404
    last = decide("reject", role="other_scorer")
    record = read_application("scorer").json()
    assert record["current"] is None
    assert [row["decision_id"] for row in record["decisions"]] == [
        first["decision_id"],
        correction["decision_id"],
    ]
    assert [row["decision_id"] for row in read_application("other_scorer").json()["decisions"]] == [
        last["decision_id"]
    ]


def test_scorer_gets_review_event_of_staff_correction_only(server, decide, application_id):
    def list_reviewed_ids(role):
        events = server.get_client(role).get("/events", params={"limit": 1000}).json()["events"]
        return [
            event["data"]["decision_id"]
            for event in events
            if event["data"]["application_id"] == application_id
        ]

    def settle(**envelope):
        response = decide("refer", **envelope)
        post_review(server, response, "approve").raise_for_status()
        return response["decision_id"]

    decide("refer")
    correction_id, other_id = settle(role="officer"), settle(role="other_scorer")
    settle(role="officer", test=True)
    assert list_reviewed_ids("scorer") == [correction_id]
    assert list_reviewed_ids("other_scorer") == [other_id]


def test_rejected_application_is_referred_until_officer_approves(server, decide):
    first = decide("approve")
    post_review(server, first, "reject", reason="Income not verified", note="Forged").raise_for_status()
    responses = [
        decide("approve", key=first["decision_id"]),
        decide("approve", borrower_id=first["decision_id"]),
    ]
    assert decide("approve", key=first["decision_id"]) == responses[0]
    assert (decide("reject")["decision"], decide("approve", test=True)["decision"]) == ("reject", "approve")
    responses.append(decide("approve"))
    for response in responses:
        assert (response["decision"], response["reasons"][0]["code"]) == ("refer", "earlier_rejection")
        assert response["earlier_review"]["reason"] == "Income not verified"
        assert "Forged" not in str(response)
    assert responses[-1]["decision_id"] in search_ids(server, unsettled=True)

    post_review(server, responses[-1], "approve").raise_for_status()
    assert decide("approve")["decision"] == "approve"
    for response in responses:
        replay = server.get_client().post(f"/decisions/{response['decision_id']}/replay").json()
        assert (replay["matches"], replay["original"]) == (True, response)


def test_batch_refers_only_rejected_application_and_stores_all(server, decide, application, application_id):
    post_review(server, decide("approve"), "reject").raise_for_status()
    ids = [application_id if index in (3, 35) else f"{application_id}-{index}" for index in range(40)]
    responses = server.score_batch(
        [
            {
                "application": application | {"expected": "approve"},
                "application_id": id_,
                "borrower_id": application_id,
            }
            for id_ in ids
        ]
    )
    assert [index for index, response in enumerate(responses) if response["decision"] == "refer"] == [3, 35]
    assert search_ids(server, borrower_id=application_id) == [
        response["decision_id"] for response in responses[::-1]
    ]


def test_concurrent_rejection_and_resubmission_never_leave_approval(server, decide):
    with ThreadPoolExecutor(1) as executor:
        for _ in range(15):
            application_id = uuid.uuid4().hex
            review = executor.submit(
                post_review, server, decide("refer", application_id=application_id), "reject"
            )
            decision = decide("approve", application_id=application_id)["decision"]
            assert (get_error(review.result()), decision) in [
                ((200, None), "refer"),
                ((409, "superseded"), "approve"),
            ]


@pytest.mark.parametrize("installation", ["postgresql"], indirect=True)
def test_review_waits_for_uncommitted_resubmission(installation, server, decide):
    def wait_for_blocked_sessions(count):
        wait_until(
            lambda: installation.execute_sql("SELECT count(*) FROM pg_locks WHERE NOT granted") == [(count,)]
        )

    referred, key = decide("refer"), uuid.uuid4().hex
    blocker = decide("approve", test=True)["decision_id"]
    with ThreadPoolExecutor(2) as executor, installation.context.database.read() as connection:
        # An uncommitted row with the same idempotency key suspends the resubmission inside its INSERT.
        connection.execute(
            text("UPDATE decisions SET idempotency_key = :key WHERE id = :id"), {"key": key, "id": blocker}
        )
        resubmission = executor.submit(decide, "approve", key=key)
        wait_for_blocked_sessions(1)
        review = executor.submit(post_review, server, referred, "reject")
        wait_for_blocked_sessions(2)
        connection.rollback()
    assert (resubmission.result()["decision"], get_error(review.result())) == ("approve", (409, "superseded"))


def test_claim_excludes_other_officers_until_released(server, decide):
    referred = decide("refer")
    path, other = f"/decisions/{referred['decision_id']}/claim", server.get_client("other_officer")
    assert server.get_client("officer").post(path).json()["claim"]["officer"] == "officer"
    for response in (
        other.post(path),
        other.delete(path),
        post_review(server, referred, "approve", "other_officer"),
    ):
        assert get_error(response) == (409, "claimed")
    assert "claim" not in server.get_client("admin").delete(path).json()
    other.post(path).raise_for_status()
    assert "claim" not in post_review(server, referred, "approve", "other_officer").raise_for_status().json()
    assert get_error(other.post(path)) == (409, "already_decided")


def test_approval_on_changed_terms_keeps_other_terms(server, decide):
    rejected = decide("reject")
    for terms in ({"rate": 5}, {"apr": "high"}, {"tier": "\0"}):
        assert post_review(server, rejected, "approve", terms=terms).status_code == 422
    decision = post_review(server, rejected, "approve", terms={"apr": 12.5}).json()
    assert (decision["reviews"][0]["terms"], decision["final_terms"]) == (
        {"apr": 12.5},
        {"apr": 12.5, "tier": "standard"},
    )
    assert get_error(post_review(server, rejected, "approve", terms={"apr": 12.5})) == (
        409,
        "already_decided",
    )
    assert post_review(server, rejected, "approve", terms={"tier": "b"}).json()["final_terms"] == {
        "apr": 12.5,
        "tier": "b",
    }
    assert post_review(server, rejected, "reject", terms={"apr": 1}).status_code == 422
    assert "final_terms" not in post_review(server, rejected, "reject").raise_for_status().json()


def test_non_overridable_rule_blocks_approval_on_any_terms(server, decide):
    assert get_error(post_review(server, decide("fraud"), "approve", terms={"apr": 30})) == (
        409,
        "not_overridable",
    )


def test_last_officer_reason_leads_notice_and_earlier_notice_remains(server, decide):
    rejected, officer = decide("reject"), server.get_client("officer")
    path = f"/decisions/{rejected['decision_id']}/notice"
    first_notice = officer.get(path).text
    post_review(server, rejected, "approve").raise_for_status()
    post_review(server, rejected, "reject", reason="Income not verified").raise_for_status()
    assert "1. Income not verified\n2. Rejected by a rule" in officer.get(path).text
    assert officer.get(path, params={"review": 0}).text == first_notice
    assert [officer.get(path, params={"review": number}).status_code for number in (1, 2, 3)] == [
        409,
        200,
        404,
    ]


def test_internal_note_reaches_staff_only(server, decide, application_id):
    referred, note = decide("refer"), "suspect forged payslips"
    assert post_review(server, referred, "reject", note=note).json()["reviews"][0]["note"] == note
    path = f"/decisions/{referred['decision_id']}"
    for scorer_path in (path, f"{path}/notice", f"/applications/{application_id}", "/events"):
        assert note not in server.get_client("scorer").get(scorer_path).raise_for_status().text
    for admin_path in (f"{path}/notice", "/admin/audit"):
        assert note not in server.get_client().get(admin_path).raise_for_status().text


def test_final_decision_filter_includes_officer_rejections(server, decide):
    borrower = uuid.uuid4().hex
    automatic, overridden, settled, waiting = (
        decide(expected, application_id=None, borrower_id=borrower)
        for expected in ("reject", "reject", "refer", "refer")
    )
    post_review(server, overridden, "approve").raise_for_status()
    post_review(server, settled, "reject", note="=1+1").raise_for_status()
    rows = export_rows(server, borrower_id=borrower, final_decision="reject")
    assert [
        (row["decision_id"], row["reviewer"], row["review_reason"], row["review_note"]) for row in rows
    ] == [
        (settled["decision_id"], "officer", "Checked", "'=1+1"),
        (automatic["decision_id"], "", "", ""),
    ]
    assert search_ids(server, borrower_id=borrower, final_decision="approve") == [overridden["decision_id"]]
    assert search_ids(server, borrower_id=borrower, final_decision="refer") == [waiting["decision_id"]]
    override_filters = {"product": PRODUCT, "decision": "reject", "final_decision": "approve"}
    assert search_ids(server, **override_filters)[0] == overridden["decision_id"]
    post_review(server, overridden, "reject").raise_for_status()
    assert overridden["decision_id"] not in search_ids(server, **override_filters)


def test_id_search_matches_any_id_in_any_case(server, decide):
    upper, mixed, longer = (
        decide("approve", application_id=id_)["decision_id"] for id_ in ("APP-É1", "aPp-é1", "app-é10")
    )
    by_borrower = decide("approve", borrower_id="App-É1")["decision_id"]
    assert search_ids(server, id="app-é1") == [by_borrower, mixed, upper]
    assert search_ids(server, id=longer.upper()) == [longer]
    assert search_ids(server, id="app-") == search_ids(server, id="app-%") == []

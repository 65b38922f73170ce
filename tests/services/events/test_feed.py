import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import InvalidInput
from app.services.auth.principal import Principal
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version, roll_back_version
from app.services.events.feed import list_events
from app.services.jobs import job_queue, leases
from app.services.registry.policies import get_policy
from app.services.training.schemas import TrainingOrder
from app.storage.events import record_event
from tests.support.fixtures import PRODUCT, VERSIONS

ADMIN = Principal("admin", "admin", "admin")
MARKER = "Zq7marker4Xv"


def read_event_data(context, cursor=None):
    page = list_events(context, ADMIN, cursor)
    return [event["data"] for event in page["events"]], page["next_cursor"]


def reverse_decision(server, response):
    decision = "reject" if response["decision"] == "approve" else "approve"
    path = f"/decisions/{response['decision_id']}/review"
    server.get_client("officer").post(path, json={"decision": decision, "reason": MARKER}).raise_for_status()
    return decision


def test_registry_and_job_changes_emit_events(deployment):
    context, version = deployment.context, VERSIONS["svm"]
    promote_version(context, PRODUCT, version, "test", MARKER)
    roll_back_version(context, PRODUCT, None, "test")
    set_policy(context, PRODUCT, get_policy(context, PRODUCT)["toml"] + f"\n# {MARKER}\n", "test")
    cancelled_id, failed_id = (
        job_queue.enqueue_job(context, TrainingOrder(product=PRODUCT), "test")["job_id"] for _ in range(2)
    )
    job_queue.cancel_job(context, cancelled_id, "test")
    lease = leases.claim_job(context)
    for _ in range(2):  # the second call finds the job finished
        leases.fail_job(context, lease, MARKER)
    assert [(event["type"], event["data"]) for event in list_events(context, ADMIN)["events"]] == [
        ("policy.changed", {"version": 1}),
        ("model.promoted", {"version": 1, "previous": None, "rollback": False}),
        ("model.promoted", {"version": version, "previous": 1, "rollback": False}),
        ("model.promoted", {"version": 1, "previous": version, "rollback": True}),
        ("policy.changed", {"version": 2}),
        ("job.finished", {"job_id": cancelled_id, "status": "cancelled"}),
        ("job.finished", {"job_id": failed_id, "status": "failed"}),
    ]


def test_rolled_back_transaction_emits_nothing(empty_deployment):
    with pytest.raises(ZeroDivisionError), empty_deployment.context.database.write() as connection:
        record_event(connection, "policy.changed", PRODUCT, {"version": 1})
        raise ZeroDivisionError
    assert read_event_data(empty_deployment.context) == ([], "0")


def test_alert_is_emitted_once_per_deduplication_key(empty_deployment):
    alert = {"kind": "drift", "field": "income", "model_version": 1}
    for product, key in [("car", "a"), ("car", "a"), ("car", "b"), ("home", "a")]:
        with empty_deployment.context.database.write() as connection:
            record_event(connection, "alert.raised", product, alert, deduplication_key=key)
    events = list_events(empty_deployment.context, ADMIN)["events"]
    assert [event["product"] for event in events] == ["car", "car", "home"]


@pytest.mark.parametrize("cursor", ["-1", "x", "\x00", "9" * 30, "1"])
def test_invalid_cursor_is_rejected(empty_deployment, cursor):
    with pytest.raises(InvalidInput, match="cursor"):
        list_events(empty_deployment.context, ADMIN, cursor)


def test_event_inserted_first_and_committed_last_is_not_skipped(create_deployment, record_policy_events):
    with create_deployment("postgresql", trained=False) as deployment:
        with deployment.context.database.write() as connection:
            record_event(connection, "policy.changed", PRODUCT, {"version": 1})
            record_policy_events(deployment, 2, 3)
            first_page, cursor = read_event_data(deployment.context)
        assert first_page == [{"version": 2}, {"version": 3}]
        assert read_event_data(deployment.context, cursor)[0] == [{"version": 1}]


def test_feed_is_filtered_by_role_and_erasure(deployment, applicants):
    server = deployment.start_server("--no-worker")

    def read_page(role, **query):
        return server.get_client(role).get("/events", params=query).raise_for_status().json()

    responses = [
        server.score(applicants[0], role=role, application_id=f"A-{role}", borrower_id=f"B-{role}").json()
        for role in ("scorer", "officer")
    ]
    decisions = [reverse_decision(server, response) for response in responses]
    scorer_page, admin_page = read_page("scorer"), read_page("admin")
    assert [event["data"] for event in scorer_page["events"]] == [
        {
            "decision_id": responses[0]["decision_id"],
            "decision": decisions[0],
            "previous": responses[0]["decision"],
            "application_id": "A-scorer",
            "test": False,
        }
    ]
    assert scorer_page["next_cursor"] == admin_page["next_cursor"]
    assert read_page("scorer", cursor=scorer_page["next_cursor"]) == scorer_page | {"events": []}
    assert read_page("officer")["events"] == admin_page["events"][2:]
    first_page = read_page("analyst", limit=3)
    second_page = read_page("analyst", cursor=first_page["next_cursor"])
    assert first_page["events"] + second_page["events"] == admin_page["events"]

    deployment.run_cli(
        "records", "erase", "--borrower", "B-scorer", "--override-retention", "--reason", "test"
    )
    assert [event["data"]["application_id"] for event in read_page("officer")["events"]] == [
        None,
        "A-officer",
    ]
    stored_text = json.dumps(
        [list(row) for row in deployment.execute_sql("SELECT * FROM events")], default=str
    )
    assert not any(text in stored_text for text in ("A-scorer", "B-scorer", MARKER))


def test_concurrent_reviews_on_two_replicas_are_read_once(create_deployment, applicants):
    with create_deployment("postgresql") as deployment, ThreadPoolExecutor(8) as executor:
        replicas = list(executor.map(lambda _: deployment.start_server("--no-worker"), range(2)))
        responses = replicas[0].score_batch([{"application": application} for application in applicants[:60]])
        for replica in replicas:
            replica.get_client("officer")  # create each client before the threads share it
        reviews = [
            executor.submit(reverse_decision, replicas[index % 2], response)
            for index, response in enumerate(responses)
        ]
        clients = itertools.cycle(replica.get_client("scorer") for replica in replicas)
        events, cursor, is_last_page = [], "", False
        while not is_last_page:
            are_reviews_done = all(review.done() for review in reviews)
            page = next(clients).get("/events", params={"cursor": cursor, "limit": 7}).json()
            events, cursor = events + page["events"], page["next_cursor"]
            is_last_page = are_reviews_done and not page["events"]
        assert sorted(
            (event["data"]["decision_id"], event["data"]["decision"]) for event in events
        ) == sorted(
            (response["decision_id"], review.result())
            for response, review in zip(responses, reviews, strict=True)
        )
        assert events == replicas[0].get_client("scorer").get("/events").json()["events"]

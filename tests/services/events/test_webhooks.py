import asyncio
import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from standardwebhooks import Webhook

from app.clock import get_current_time
from app.errors import InvalidInput
from app.services.audit import list_audit_entries
from app.services.events import delivery
from app.services.events.webhooks import add_webhook, list_webhooks, remove_webhook
from app.services.jobs import job_queue
from app.services.training.schemas import TrainingOrder
from app.storage.webhooks import webhooks
from app.worker import loop
from app.worker.webhook_dispatcher import run_webhook_dispatcher
from tests.console.client import ConsoleClient
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT
from tests.support.webhook_receiver import RESPONSE_MARKER, WebhookReceiver

CREDENTIAL = "Zq7credential4Xv"


@pytest.fixture
def empty_sqlite_deployment(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        yield deployment


def get_first_webhook(context):
    return list_webhooks(context)["webhooks"][0]


def expire_leases(context):
    with context.database.write() as connection:
        connection.execute(webhooks.update().values(due_at=get_current_time()))


def deliver_events(context, webhook):
    asyncio.run(delivery.deliver_pending_events(context, webhook, threading.Event()))


def test_invalid_urls_are_rejected_without_being_quoted(empty_sqlite_deployment):
    for url in (
        "",
        "ftp://127.0.0.1/",
        "127.0.0.1/events",
        "http://",
        "http://127.0.0.1:99999/",
        "http://127.0.0.1/\x00",
        "http://127.0.0.1/\ud800",
        "http://127.0.0.1/" + "x" * 2000,
        f"http://user:{CREDENTIAL}/x@127.0.0.1/",
        f"http://{CREDENTIAL}/x@127.0.0.1/",
        f"http://{CREDENTIAL}#x@127.0.0.1/",
    ):
        with pytest.raises(InvalidInput, match="url: must be") as error:
            add_webhook(empty_sqlite_deployment.context, url, "test")
        assert CREDENTIAL not in error.value.message


@pytest.mark.parametrize(
    ("behaviour", "expected_error"),
    [
        (500, "HTTP 500"),
        (307, "HTTP 307 (redirects are not followed)"),
        ("malformed", "Request failed with RemoteProtocolError"),
        ("hang", "No response within 1 seconds"),
        ("trickle", "No response within 1 seconds"),
    ],
)
def test_failed_delivery_is_visible_and_backs_off(
    empty_sqlite_deployment, record_policy_events, monkeypatch, behaviour, expected_error
):
    context = empty_sqlite_deployment.context
    if behaviour in ("hang", "trickle"):
        monkeypatch.setattr(delivery, "DELIVERY_TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(delivery, "compute_backoff", lambda _: timedelta(hours=1))
    with WebhookReceiver(behaviour) as receiver:
        add_webhook(context, receiver.url, "test")
        record_policy_events(empty_sqlite_deployment, 1, 2)
        deliver_events(context, *delivery.claim_due_webhooks(context))
    webhook = get_first_webhook(context)
    assert (webhook["status"], webhook["last_error"], webhook["pending_events"]) == (
        "failing",
        expected_error,
        2,
    )
    assert [request.path for request in receiver.requests] == ["/"]
    assert delivery.claim_due_webhooks(context) == []


def test_backoff_doubles_up_to_limit():
    delays = [delivery.compute_backoff(count).total_seconds() for count in (1, 2, 3, 10, 100_000)]
    assert delays == [1, 2, 4, 300, 300]


def test_one_worker_holds_lease_and_expired_lease_is_fenced(empty_deployment, record_policy_events):
    context = empty_deployment.context
    with WebhookReceiver() as receiver, ThreadPoolExecutor(4) as executor:
        record_policy_events(empty_deployment, 0)  # precedes the webhook, so it is not delivered
        add_webhook(context, receiver.url, "test")
        record_policy_events(empty_deployment, 1, 2)
        claims = executor.map(delivery.claim_due_webhooks, [context] * 4)
        (expired_webhook,) = (webhook for claim in claims for webhook in claim)
        expire_leases(context)
        (leased_webhook,) = delivery.claim_due_webhooks(context)
        deliver_events(context, expired_webhook)
        assert get_first_webhook(context)["pending_events"] == 2
        deliver_events(context, leased_webhook)
    assert [event["data"]["version"] for event in receiver.accepted_events] == [1, 1, 2]
    assert get_first_webhook(context)["pending_events"] == 0


def test_two_dispatchers_deliver_each_event_once(empty_deployment, record_policy_events):
    context = empty_deployment.context
    with WebhookReceiver() as receiver, run_webhook_dispatcher(context), run_webhook_dispatcher(context):
        add_webhook(context, receiver.url, "test")
        record_policy_events(empty_deployment, *range(20))
        wait_until(lambda: get_first_webhook(context)["pending_events"] == 0)
    assert [event["data"]["version"] for event in receiver.accepted_events] == list(range(20))


def test_hanging_receiver_and_running_job_block_nothing(
    empty_sqlite_deployment, record_policy_events, monkeypatch
):
    context, job_started, job_released = empty_sqlite_deployment.context, threading.Event(), threading.Event()
    monkeypatch.setattr(delivery, "DELIVERY_TIMEOUT_SECONDS", 600)
    monkeypatch.setattr(loop, "_supervise_job", lambda *_: (job_started.set(), job_released.wait(60)))
    with loop.run_worker_thread(context), WebhookReceiver("hang") as hanging, WebhookReceiver() as healthy:
        for receiver in (hanging, healthy):
            add_webhook(context, receiver.url, "test")
        record_policy_events(empty_sqlite_deployment, 1)
        wait_until(lambda: hanging.requests)
        job_queue.enqueue_job(context, TrainingOrder(product=PRODUCT), "test")
        assert job_started.wait(30)
        record_policy_events(empty_sqlite_deployment, 2)
        wait_until(lambda: len(healthy.accepted_events) == 2, 30)
        job_released.set()


def test_receiver_gets_every_event_through_killed_worker(empty_deployment, record_policy_events):
    context = empty_deployment.context
    with WebhookReceiver(503) as receiver:
        url = receiver.url.replace("//", f"//user:{CREDENTIAL}@") + f"/{CREDENTIAL}?token={CREDENTIAL}"
        webhook = add_webhook(context, url, "test")
        record_policy_events(empty_deployment, 1, 2)
        process, first_log_path = empty_deployment.start_cli("worker")
        wait_until(lambda: get_first_webhook(context)["status"] == "failing")
        receiver.behaviour = "hang"
        wait_until(lambda: receiver.requests[-1].behaviour == "hang")
        process.kill()
        process.wait()
        record_policy_events(empty_deployment, 3)
        receiver.behaviour = 200
        expire_leases(context)  # instead of waiting for LEASE_DURATION
        _, second_log_path = empty_deployment.start_cli("worker")
        wait_until(lambda: get_first_webhook(context)["pending_events"] == 0)
    assert [event["data"]["version"] for event in receiver.accepted_events] == [1, 2, 3]
    assert get_first_webhook(context)["status"] == "active"
    for request in receiver.requests:
        assert (
            Webhook(webhook["secret"]).verify(request.body, request.headers)["id"]
            == request.headers["webhook-id"]
        )
        assert (
            request.headers["Authorization"]
            == "Basic " + base64.b64encode(f"user:{CREDENTIAL}".encode()).decode()
        )
    assert receiver.requests[0].headers["webhook-id"] == receiver.accepted_events[0]["id"]
    remove_webhook(context, webhook["id"], "test")
    records = (
        first_log_path.read_text() + second_log_path.read_text() + json.dumps(list_audit_entries(context))
    )
    assert all(text in records for text in ("webhook_failed", "webhook.add", "webhook.remove"))
    assert not any(text in records for text in (CREDENTIAL, RESPONSE_MARKER, webhook["secret"]))


def test_cli_api_and_console_manage_webhooks(empty_sqlite_deployment, record_policy_events):
    deployment, context = empty_sqlite_deployment, empty_sqlite_deployment.context
    server = deployment.start_server("--no-worker")
    client = server.get_client()
    with WebhookReceiver(500) as receiver, ConsoleClient(server) as console:
        url = f"{receiver.url}/events?token={CREDENTIAL}"
        (secret,) = deployment.run_cli("webhooks", "add", url).stdout.split()
        record_policy_events(deployment, 1)
        deliver_events(context, *delivery.claim_due_webhooks(context))
        Webhook(secret).verify(receiver.requests[0].body, receiver.requests[0].headers)
        assert client.post("/admin/webhooks", json={"url": url}).json()["secret"].startswith("whsec_")
        console.sign_in(deployment.keys["admin"])
        assert "Must be an http" in console.submit_form("/console/webhooks", url="x").text
        assert "whsec_" in console.submit_form("/console/webhooks", url=url).text

        response = client.get("/admin/webhooks")
        ids = [webhook["id"] for webhook in response.json()["webhooks"]]
        for text in (
            response.text,
            deployment.run_cli("webhooks", "list").stdout,
            console.get("/console/webhooks").text,
        ):
            assert "HTTP 500" in text
            assert not any(hidden_text in text for hidden_text in ("whsec_", CREDENTIAL, RESPONSE_MARKER))
        metrics = client.get("/metrics").text
        assert f'lendscore_webhook_failures{{webhook="{ids[0]}"}} 1.0' in metrics
        assert f'lendscore_webhook_pending_events{{webhook="{ids[0]}"}} 1.0' in metrics

        assert deployment.run_cli_json("webhooks", "remove", ids[0]) == {"removed": ids[0]}
        assert [client.delete(f"/admin/webhooks/{ids[1]}").status_code for _ in range(2)] == [200, 404]
        assert "There are no webhooks" in console.submit_form("/console/webhooks/remove", id=ids[2]).text

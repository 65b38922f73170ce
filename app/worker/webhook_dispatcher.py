"""Deliver to each due webhook in its own thread, so that neither a job nor another receiver delays it."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from app.logs import log_failure
from app.services.context import Context
from app.services.events.delivery import claim_due_webhooks, deliver_pending_events
from app.storage.webhooks import WebhookRow

POLL_INTERVAL_SECONDS = 0.5
_SHUTDOWN_TIMEOUT_SECONDS = 2  # a delivery that takes longer is repeated when its lease expires


def _run_delivery(context: Context, webhook: WebhookRow, stop_event: threading.Event) -> None:
    try:
        asyncio.run(deliver_pending_events(context, webhook, stop_event))
    except Exception as error:  # retried when the lease expires
        log_failure("webhook_delivery_interrupted", error, webhook_id=webhook.id)


def _dispatch_deliveries(context: Context, stop_event: threading.Event) -> None:
    threads: list[threading.Thread] = []
    is_failing = False
    while not stop_event.wait(POLL_INTERVAL_SECONDS):
        threads = [thread for thread in threads if thread.is_alive()]
        try:
            for webhook in claim_due_webhooks(context):
                thread = threading.Thread(
                    target=_run_delivery, args=(context, webhook, stop_event), name="webhook", daemon=True
                )
                thread.start()
                threads.append(thread)
            is_failing = False
        except Exception as error:  # an outage must not terminate the dispatcher
            if not is_failing:
                log_failure("webhook_dispatch_failed", error)
            is_failing = True
    for thread in threads:
        thread.join()


@contextmanager
def run_webhook_dispatcher(context: Context) -> Iterator[None]:
    stop_event = threading.Event()
    thread = threading.Thread(
        target=_dispatch_deliveries, args=(context, stop_event), name="webhook-dispatcher", daemon=True
    )
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(_SHUTDOWN_TIMEOUT_SECONDS)

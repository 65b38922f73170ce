"""Delivering events to a webhook: in order, at least once, and signed as Standard Webhooks specifies."""

import asyncio
import json
import threading
from datetime import timedelta

lazy import httpx2
lazy import standardwebhooks

from app.clock import get_current_time
from app.logs import log_event
from app.services.context import Context
from app.services.events.feed import serialize_event
from app.services.events.schemas import Event
from app.storage import events, webhooks
from app.storage.events import EventRow
from app.storage.webhooks import WebhookRow

DELIVERY_TIMEOUT_SECONDS = 10.0  # for the whole request: a per-read timeout would not bound a slow response
LEASE_DURATION = timedelta(seconds=20)  # renewed after each event
MAX_BACKOFF_SECONDS = 300


def claim_due_webhooks(context: Context) -> list[WebhookRow]:
    with context.database.read() as connection:  # an idle worker takes no write lock
        if not webhooks.has_due_webhook(connection):
            return []
    with context.database.write() as connection:
        return webhooks.claim_due_webhooks(connection, LEASE_DURATION)


def compute_backoff(failure_count: int) -> timedelta:
    return timedelta(seconds=min(2 ** (failure_count - 1), MAX_BACKOFF_SECONDS))


async def _post_event(client: httpx2.AsyncClient, webhook: WebhookRow, event: Event) -> str | None:
    """Return None on success, or else an error that quotes neither the URL nor the receiver's response."""
    body, sent_at = json.dumps(event, separators=(",", ":")), get_current_time()
    headers = {
        "content-type": "application/json",
        "webhook-id": event["id"],
        "webhook-timestamp": str(int(sent_at.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(event["id"], sent_at, body),
    }
    try:
        async with (
            asyncio.timeout(DELIVERY_TIMEOUT_SECONDS),
            client.stream("POST", webhook.url, content=body, headers=headers) as response,
        ):
            if response.is_success:  # the body is never read
                return None
            return f"HTTP {response.status_code}{' (redirects are not followed)' if response.is_redirect else ''}"
    except TimeoutError:
        return f"No response within {DELIVERY_TIMEOUT_SECONDS:g} seconds"
    except httpx2.ConnectError:
        return "Connection failed: check the host name, port and TLS certificate"
    except Exception as error:  # every failure must back off, and be visible
        return f"Request failed with {type(error).__name__}"


def _find_next_event(context: Context, webhook: WebhookRow) -> EventRow | None:
    with context.database.read() as connection:
        return next(iter(events.list_events(connection, webhook.position, 1)), None)


def _update_webhook(context: Context, webhook: WebhookRow, **changes: object) -> WebhookRow | None:
    with context.database.write() as connection:
        return webhooks.update_leased_webhook(connection, webhook, **changes)


def _record_failure(context: Context, webhook: WebhookRow, error: str) -> None:
    failure_count = webhook.failure_count + 1
    due_at = get_current_time() + compute_backoff(failure_count)
    _update_webhook(
        context, webhook, failure_count=failure_count, last_error=error, due_at=due_at, lease_token=None
    )
    log_event(
        "webhook_failed", level="warning", webhook_id=webhook.id, failure_count=failure_count, error=error
    )


def _record_delivery(context: Context, webhook: WebhookRow, position: int) -> WebhookRow | None:
    now = get_current_time()
    return _update_webhook(
        context,
        webhook,
        position=position,
        failure_count=0,
        last_error=None,
        last_delivered_at=now,
        due_at=now + LEASE_DURATION,
    )


async def deliver_pending_events(context: Context, webhook: WebhookRow, stop_event: threading.Event) -> None:
    """Deliver to the leased `webhook` until it is up to date, fails or is removed, then release the lease.

    Database calls block, so each webhook needs an event loop of its own.
    """
    async with httpx2.AsyncClient(timeout=None, follow_redirects=False) as client:
        while not stop_event.is_set() and (row := _find_next_event(context, webhook)):
            if error := await _post_event(client, webhook, serialize_event(row)):
                _record_failure(context, webhook, error)
                return
            if (updated_webhook := _record_delivery(context, webhook, row.position)) is None:
                return
            webhook = updated_webhook
    _update_webhook(context, webhook, due_at=get_current_time(), lease_token=None)

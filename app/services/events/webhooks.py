"""Adding, listing and removing webhooks."""

import base64
import secrets

lazy import httpx2

from app.clock import format_timestamp
from app.errors import FieldError, InvalidInput, NotFound
from app.services.context import Context
from app.services.events.schemas import CreatedWebhook, RemovedWebhook, Webhook, WebhookList
from app.services.identifiers import is_uuid
from app.storage import audit, webhooks
from app.storage.webhooks import WebhookRow

MAX_URL_LENGTH = 2000
_SECRET_BYTES = 32


def _is_valid_url(text: str) -> bool:
    if len(text) > MAX_URL_LENGTH or " " in text or not text.isprintable():
        return False
    try:
        url = httpx2.URL(text)
        has_host = bool(url.host)  # decodes IDNA
    except httpx2.InvalidURL, UnicodeError:
        return False
    # An unescaped / ? or # in a password moves part of it into the host or port, which are not redacted.
    has_misplaced_credentials = b"@" in url.raw_path or bool(url.fragment)
    has_valid_port = url.port is None or 0 < url.port < 2**16
    return url.scheme in ("http", "https") and has_host and has_valid_port and not has_misplaced_credentials


def _format_origin(text: str) -> str:
    """Return the scheme, host and port. Any other part of a URL may be a credential."""
    url = httpx2.URL(text)
    return f"{url.scheme}://{url.netloc.decode()}"


def _serialize_webhook(row: WebhookRow, pending_count: int) -> Webhook:
    is_backing_off = row.failure_count > 0 and row.lease_token is None
    return Webhook(
        id=row.id,
        url=str(httpx2.URL(row.url).copy_with(userinfo=b"", query=None)),
        status="failing" if row.failure_count else "active",
        pending_events=pending_count,
        failure_count=row.failure_count,
        last_error=row.last_error,
        next_attempt_at=format_timestamp(row.due_at) if is_backing_off else None,
        last_delivered_at=format_timestamp(row.last_delivered_at) if row.last_delivered_at else None,
        created_by=row.created_by,
        created_at=format_timestamp(row.created_at),
    )


def add_webhook(context: Context, url: str, actor: str) -> CreatedWebhook:
    """Subscribe `url` to every later event. Only this result contains the signing secret."""
    url = url.strip()
    if not _is_valid_url(url):
        detail = (
            f"must be an http:// or https:// URL of at most {MAX_URL_LENGTH:,} characters. "
            "Percent-encode any space or #, any @ after the host, and any / or ? in a password"
        )
        raise InvalidInput.from_field_errors(FieldError("url", detail))
    secret, origin = (
        "whsec_" + base64.b64encode(secrets.token_bytes(_SECRET_BYTES)).decode(),
        _format_origin(url),
    )
    with context.database.write() as connection:
        row = webhooks.add_webhook(connection, url, secret, actor)
        audit.record_event(connection, actor, "webhook.add", webhook_id=row.id, origin=origin)
    return CreatedWebhook(**_serialize_webhook(row, 0), secret=secret)


def list_webhooks(context: Context) -> WebhookList:
    with context.database.read() as connection:
        rows = webhooks.list_webhooks(connection)
    return WebhookList(webhooks=[_serialize_webhook(row, pending_count) for row, pending_count in rows])


def remove_webhook(context: Context, webhook_id: str, actor: str) -> RemovedWebhook:
    with context.database.write() as connection:
        row = webhooks.delete_webhook(connection, webhook_id) if is_uuid(webhook_id) else None
        if row is None:
            raise NotFound("There is no webhook with that id.", code="unknown_webhook")
        audit.record_event(
            connection, actor, "webhook.remove", webhook_id=row.id, origin=_format_origin(row.url)
        )
    return RemovedWebhook(removed=row.id)

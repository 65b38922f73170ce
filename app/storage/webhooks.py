"""The `webhooks` table: one leased row for each receiver, with its position in the event feed."""

import uuid
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, ColumnElement, Integer, Table, Text, and_, exists, func, select

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection
from app.storage.events import events, get_last_position

webhooks = Table(
    "webhooks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("url", Text, nullable=False),  # may contain credentials
    Column("secret", Text, nullable=False),
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("position", BigInteger, nullable=False),  # of the last delivered event
    Column("due_at", UtcDateTime, nullable=False),  # the end of the lease, or of the back-off
    Column("lease_token", Text),
    Column("failure_count", Integer, nullable=False),  # consecutive
    Column("last_error", Text),
    Column("last_delivered_at", UtcDateTime),
)


class WebhookRow(NamedTuple):
    id: str
    url: str
    secret: str
    created_by: str
    created_at: datetime
    position: int
    due_at: datetime
    lease_token: str | None
    failure_count: int
    last_error: str | None
    last_delivered_at: datetime | None


def add_webhook(connection: Connection, url: str, secret: str, actor: str) -> WebhookRow:
    """Insert a webhook that starts at the end of the feed."""
    now = get_current_time()
    insert = webhooks.insert().values(
        id=str(uuid.uuid7()),
        url=url,
        secret=secret,
        created_by=actor,
        created_at=now,
        position=get_last_position(connection),
        due_at=now,
        failure_count=0,
    )
    return WebhookRow._make(connection.execute(insert.returning(webhooks)).one())


def delete_webhook(connection: Connection, webhook_id: str) -> WebhookRow | None:
    row = connection.execute(webhooks.delete().where(webhooks.c.id == webhook_id).returning(webhooks)).first()
    return WebhookRow._make(row) if row else None


def list_webhooks(connection: Connection) -> list[tuple[WebhookRow, int]]:
    """List each webhook with its count of undelivered events, oldest first."""
    pending_count = select(func.count()).where(events.c.position > webhooks.c.position).correlate(webhooks)
    query = select(webhooks, pending_count.scalar_subquery()).order_by(webhooks.c.id)
    return [(WebhookRow._make(row[:-1]), row[-1]) for row in connection.execute(query)]


def _build_due_condition() -> ColumnElement[bool]:
    has_pending_event = exists().where(events.c.position > webhooks.c.position).correlate(webhooks)
    return and_(webhooks.c.due_at <= get_current_time(), has_pending_event)


def has_due_webhook(connection: Connection) -> bool:
    return connection.scalar(select(webhooks.c.id).where(_build_due_condition()).limit(1)) is not None


def claim_due_webhooks(connection: Connection, lease_duration: timedelta) -> list[WebhookRow]:
    """Lease every webhook that has an undelivered event, and is neither leased nor backing off."""
    due_ids = select(webhooks.c.id).where(_build_due_condition()).with_for_update(skip_locked=True)
    update = webhooks.update().where(webhooks.c.id.in_(connection.scalars(due_ids).all()))
    update = update.values(due_at=get_current_time() + lease_duration, lease_token=str(uuid.uuid4()))
    return [WebhookRow._make(row) for row in connection.execute(update.returning(webhooks))]


def update_leased_webhook(
    connection: Connection, webhook: WebhookRow, /, **changes: object
) -> WebhookRow | None:
    """Return the updated row, or None if `webhook` was removed or another worker holds its lease."""
    update = webhooks.update().where(
        webhooks.c.id == webhook.id, webhooks.c.lease_token == webhook.lease_token
    )
    row = connection.execute(update.values(changes).returning(webhooks)).first()
    return WebhookRow._make(row) if row else None

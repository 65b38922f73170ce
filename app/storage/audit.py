"""The `audit_trail` table. It is append-only: database triggers reject UPDATE and DELETE."""

from collections.abc import Collection
from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import JsonValue
from sqlalchemy import JSON, Column, Index, Integer, Table, Text, func, select, tuple_

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection

audit_trail = Table(
    "audit_trail",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", UtcDateTime, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("product", Text),
    Column("detail", JSON, nullable=False),
    Index("audit_trail_by_time", "at", "id"),
    # Each holds every filtered column, so a combination of filters reads no row that it does not return.
    Index("audit_trail_by_actor", "actor", "at", "id", "action", "product"),
    Index("audit_trail_by_action", "action", "at", "id", "actor", "product"),
    Index("audit_trail_by_product", "product", "at", "id", "actor", "action"),
)


class AuditEventRow(NamedTuple):
    id: int
    at: datetime
    actor: str
    action: str
    product: str | None
    detail: dict[str, JsonValue]


def record_event(
    connection: Connection, actor: str, action: str, product: str | None = None, **detail: object
) -> None:
    """Append an event in the transaction of its change. Events are permanent: keep applicant data out of `detail`."""
    connection.execute(
        audit_trail.insert().values(
            at=get_current_time(), actor=actor, action=action, product=product, detail=detail
        )
    )


class AuditQuery(NamedTuple):
    actors: Collection[str] | None = None
    action: str | None = None
    product: str | None = None
    start_time: datetime | None = None
    end_time: datetime | None = None  # exclusive


def list_events(
    connection: Connection, query: AuditQuery, before_id: int | None, limit: int
) -> list[AuditEventRow]:
    """Return up to `limit` matches that are older than event `before_id`, newest first."""
    columns = audit_trail.c
    sort_order = (columns.at.desc(), columns.id.desc())
    ids = select(columns.id).order_by(*sort_order).limit(limit)
    if query.actors is not None:
        ids = ids.where(columns.actor.in_(query.actors))
    if query.action is not None:
        ids = ids.where(columns.action == query.action)
    if query.product is not None:
        ids = ids.where(columns.product == query.product)
    if query.start_time is not None:
        ids = ids.where(columns.at >= query.start_time)
    if query.end_time is not None:
        ids = ids.where(columns.at < query.end_time)
    if before_id is not None:
        boundary = select(columns.at, columns.id).where(columns.id >= before_id).order_by(columns.id).limit(1)
        if boundary_row := connection.execute(boundary).first():
            ids = ids.where(tuple_(columns.at, columns.id) < tuple(boundary_row))
    events = select(audit_trail).where(columns.id.in_(ids.correlate(None))).order_by(*sort_order)
    return [AuditEventRow(*row) for row in connection.execute(events)]


def list_events_by_action(connection: Connection, actions: Collection[str]) -> list[AuditEventRow]:
    """Return every event of these actions, oldest first."""
    query = select(audit_trail).where(audit_trail.c.action.in_(actions)).order_by(audit_trail.c.id)
    return list(map(AuditEventRow._make, connection.execute(query)))


def list_distinct_values(connection: Connection, column_name: Literal["actor", "action"]) -> list[str]:
    """Return the sorted values of a column. A loose index scan costs one seek per value, not one per event."""
    column = audit_trail.c[column_name]
    values = select(func.min(column).label("value")).cte("distinct_values", recursive=True)
    next_value = select(func.min(column)).where(column > values.c.value).scalar_subquery()
    values = values.union_all(select(next_value).where(values.c.value.is_not(None)))
    return list(connection.scalars(select(values.c.value).where(values.c.value.is_not(None))))

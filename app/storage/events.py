"""The `events` table: the feed that clients read and webhooks deliver. Rows are never changed or deleted.

`position` is in commit order, so a reader that has seen one position has seen all lower ones. SQLite has a single
writer. On PostgreSQL a deferred trigger renumbers the row during COMMIT, under an advisory lock. That lock is the
last one a transaction takes, so it cannot deadlock, and a stalled client cannot hold it.
"""

import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Literal, NamedTuple, NotRequired, TypedDict, overload

from pydantic import JsonValue
from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    ColumnElement,
    Integer,
    Table,
    Text,
    UniqueConstraint,
    func,
    select,
)

from app.clock import get_current_time
from app.storage.api_keys import api_keys
from app.storage.columns import Identifier, UtcDateTime, metadata
from app.storage.database import Connection, build_upsert
from app.storage.decisions import decisions

EventType = Literal["decision.reviewed", "model.promoted", "policy.changed", "alert.raised", "job.finished"]

events = Table(
    "events",
    metadata,
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False),
    Column("type", Text, nullable=False),
    Column("at", UtcDateTime, nullable=False),
    Column("product", Text, nullable=False),
    Column("decision_id", Identifier),  # no foreign key: an event outlives the erasure of its decision
    Column("data", JSON, nullable=False),
    Column("deduplication_key", Text),
    UniqueConstraint("product", "type", "deduplication_key", name="events_by_deduplication_key"),
)


class DecisionReviewed(TypedDict):
    decision_id: str
    decision: str
    previous: str


class ModelPromoted(TypedDict):
    version: int
    previous: int | None
    rollback: bool


class PolicyChanged(TypedDict):
    version: int


class AlertRaised(TypedDict):
    kind: str
    field: str | None
    model_version: int
    evidence: NotRequired[str]
    cohort: NotRequired[str]


class JobFinished(TypedDict):
    job_id: str
    status: str


class EventRow(NamedTuple):
    position: int
    id: str
    type: EventType
    at: datetime
    product: str
    data: dict[str, JsonValue]
    # Joined from `decisions`, so that erasing a decision also removes its application id from the feed.
    decision_id: str | None
    application_id: str | None
    test: bool | None


@overload
def record_event(
    connection: Connection, event_type: Literal["decision.reviewed"], product: str, data: DecisionReviewed
) -> None: ...
@overload
def record_event(
    connection: Connection, event_type: Literal["model.promoted"], product: str, data: ModelPromoted
) -> None: ...
@overload
def record_event(
    connection: Connection, event_type: Literal["policy.changed"], product: str, data: PolicyChanged
) -> None: ...
@overload
def record_event(
    connection: Connection, event_type: Literal["job.finished"], product: str, data: JobFinished
) -> None: ...
@overload
def record_event(
    connection: Connection,
    event_type: Literal["alert.raised"],
    product: str,
    data: AlertRaised,
    *,
    deduplication_key: str,
) -> None: ...
def record_event(
    connection: Connection,
    event_type: EventType,
    product: str,
    data: Mapping[str, object],
    *,
    deduplication_key: str | None = None,
) -> None:
    """Append an event in the transaction of its change. Keep applicant values and free text out of `data`.

    Do nothing if `product` already has an event of `event_type` with `deduplication_key`.
    """
    insert = build_upsert(connection, events).values(
        id=str(uuid.uuid7()),
        type=event_type,
        at=get_current_time(),
        product=product,
        decision_id=data.get("decision_id"),
        data=data,
        deduplication_key=deduplication_key,
    )
    connection.execute(insert.on_conflict_do_nothing(index_elements=["product", "type", "deduplication_key"]))


def get_last_position(connection: Connection) -> int:
    """Return the position of the last committed event, or 0 if there is none."""
    return connection.scalar(select(func.max(events.c.position))) or 0


def _build_scorer_condition(scorer: str) -> ColumnElement[bool]:
    """Select the decisions that `scorer` may read: the SQL form of `decision_log.search.is_readable`."""
    submitted = decisions.alias("submitted")
    # Concatenating '' leaves the planner only `decisions_by_application`.
    first_caller = (
        select(submitted.c.caller)
        .where(
            submitted.c.application_id == decisions.c.application_id,
            submitted.c.product + "" == decisions.c.product,
            ~submitted.c.test,
        )
        .order_by(submitted.c.id + "")
        .limit(1)
        .scalar_subquery()
    )
    is_by_staff = decisions.c.caller.not_in(select(api_keys.c.name).where(api_keys.c.role == "scorer"))
    return (decisions.c.caller == scorer) | (~decisions.c.test & is_by_staff & (first_caller == scorer))


def list_events(
    connection: Connection,
    after_position: int,
    limit: int,
    *,
    decisions_only: bool = False,
    caller: str | None = None,
) -> list[EventRow]:
    """List events in commit order. `caller` selects the events on the decisions that this scorer may read."""
    columns = events.c["position", "id", "type", "at", "product", "data", "decision_id"]
    query = (
        select(*columns, decisions.c.application_id, decisions.c.test)
        .outerjoin_from(events, decisions, decisions.c.id == events.c.decision_id)
        .where(events.c.position > after_position)
    )
    if decisions_only:
        query = query.where(events.c.decision_id.is_not(None))
    if caller is not None:
        query = query.where(_build_scorer_condition(caller))
    return [EventRow._make(row) for row in connection.execute(query.order_by(events.c.position).limit(limit))]

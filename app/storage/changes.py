"""The `changes` table: changes proposed for a second admin's approval. Rows are never deleted."""

from datetime import datetime
from typing import Literal, NamedTuple

from pydantic import JsonValue
from sqlalchemy import JSON, Column, Index, Integer, Table, Text, select

from app.clock import get_current_time
from app.errors import NotFound
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection

type ClosedStatus = Literal["approved", "rejected", "withdrawn"]

changes = Table(
    "changes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("product", Text),
    Column("request", JSON, nullable=False),
    Column("baseline", JSON, nullable=False),  # the state that it was proposed against
    Column("description", JSON, nullable=False),  # what the approver is shown
    Column("status", Text, nullable=False),
    Column("proposed_by", Text, nullable=False),
    Column("proposed_at", UtcDateTime, nullable=False),
    Column("closed_by", Text),
    Column("closed_at", UtcDateTime),
    Column("note", Text),
    Index("changes_by_status", "status", "proposed_at"),
)


class ChangeRow(NamedTuple):
    id: int
    kind: str
    product: str | None
    request: dict[str, JsonValue]
    baseline: dict[str, JsonValue]
    description: dict[str, JsonValue]
    status: Literal["pending"] | ClosedStatus
    proposed_by: str
    proposed_at: datetime
    closed_by: str | None
    closed_at: datetime | None
    note: str | None


def add_change(connection: Connection, **columns: object) -> int:
    insert = changes.insert().values(**columns, status="pending", proposed_at=get_current_time())
    return int(connection.execute(insert.returning(changes.c.id)).scalar_one())


def get_change(connection: Connection, change_id: int, *, lock: bool = False) -> ChangeRow:
    query = select(changes).where(changes.c.id == change_id)
    if 0 < change_id < 2**31 and (
        row := connection.execute(query.with_for_update() if lock else query).first()
    ):
        return ChangeRow(*row)
    raise NotFound("There is no such change.", code="unknown_change")


def close_change(
    connection: Connection, change_id: int, status: ClosedStatus, actor: str, note: str | None
) -> None:
    update = changes.update().where(changes.c.id == change_id)
    connection.execute(update.values(status=status, closed_by=actor, closed_at=get_current_time(), note=note))


def list_changes(connection: Connection, before_id: int | None, limit: int) -> list[ChangeRow]:
    """Return up to `limit` changes that are older than `before_id`, newest first."""
    query = select(changes).order_by(changes.c.id.desc()).limit(limit)
    if before_id is not None:
        query = query.where(changes.c.id < before_id)
    return list(map(ChangeRow._make, connection.execute(query)))


def list_pending_changes(connection: Connection, proposed_after: datetime) -> list[ChangeRow]:
    """Return the newest first."""
    query = select(changes).where(changes.c.status == "pending", changes.c.proposed_at > proposed_after)
    return list(map(ChangeRow._make, connection.execute(query.order_by(changes.c.id.desc()))))

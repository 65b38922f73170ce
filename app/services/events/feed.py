"""Reading the event feed."""

import re

from app.clock import format_timestamp
from app.errors import FieldError, InvalidInput
from app.services.auth.permissions import Permission
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.events.schemas import Event, EventPage
from app.storage import events
from app.storage.events import EventRow


def serialize_event(row: EventRow) -> Event:
    data = row.data
    if row.decision_id is not None:
        data = {**data, "application_id": row.application_id, "test": row.test}
    return Event(id=row.id, type=row.type, at=format_timestamp(row.at), product=row.product, data=data)


def _parse_cursor(cursor: str, last_position: int) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", cursor):
        raise InvalidInput.from_field_errors(
            FieldError("cursor", "must be the next_cursor of an earlier page")
        )
    if int(cursor) > last_position:  # accepting it would skip every event up to that position
        detail = "is past the end of the feed. If the database was restored, read again without a cursor"
        raise InvalidInput.from_field_errors(FieldError("cursor", detail), code="unknown_cursor")
    return int(cursor)


def list_events(
    context: Context, principal: Principal, cursor: str | None = None, limit: int = 100
) -> EventPage:
    """Return up to `limit` events after `cursor` that `principal` may read, oldest first."""
    with context.database.read() as connection:
        # Read first: the query below then sees every event up to `last_position`.
        last_position = events.get_last_position(connection)
        rows = events.list_events(
            connection,
            _parse_cursor(cursor or "0", last_position),
            limit,
            decisions_only=not principal.has_permission(Permission.ANALYSE),
            caller=None
            if principal.has_permission(Permission.READ_DECISIONS)
            else principal.idempotency_scope,
        )
    next_position = rows[-1].position if rows else 0
    if len(rows) < limit:  # advance past the events that `principal` may not read
        next_position = max(next_position, last_position)
    return EventPage(events=[serialize_event(row) for row in rows], next_cursor=str(next_position))

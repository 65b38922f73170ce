"""Read the audit trail."""

from typing import TypedDict

from pydantic import Field, JsonValue

from app.clock import format_timestamp
from app.schema.date_range import DateRange
from app.services.context import Context
from app.services.identifiers import Id, parse_person_id, parse_product_name
from app.storage import audit
from app.storage.database import Connection


class AuditFilters(DateRange):
    actor: Id | None = Field(
        default=None, description="An exact actor. `person:ID` matches that person under every name."
    )
    action: Id | None = Field(default=None, description="An exact action, such as `model.promote`.")
    product: Id | None = None


class AuditFilterChoices(TypedDict):
    actors: list[str]
    actions: list[str]


class AuditEntry(TypedDict):
    id: int
    at: str
    actor: str
    action: str
    product: str | None
    detail: dict[str, JsonValue]


class AuditPage(TypedDict):
    entries: list[AuditEntry]
    next_cursor: int | None


def _build_entry(row: audit.AuditEventRow) -> AuditEntry:
    return AuditEntry(
        id=row.id,
        at=format_timestamp(row.at),
        actor=row.actor,
        action=row.action,
        product=row.product,
        detail=row.detail,
    )


def _resolve_actor_names(connection: Connection, actor: str) -> list[str]:
    if (person_id := parse_person_id(actor)) is None:
        return [actor]
    return [
        name for name in audit.list_distinct_values(connection, "actor") if parse_person_id(name) == person_id
    ]


def list_filter_choices(context: Context) -> AuditFilterChoices:
    with context.database.read() as connection:
        return AuditFilterChoices(
            actors=audit.list_distinct_values(connection, "actor"),
            actions=audit.list_distinct_values(connection, "action"),
        )


def list_audit_entries(
    context: Context, filters: AuditFilters | None = None, cursor: int | None = None, limit: int = 100
) -> AuditPage:
    """Return up to `limit` matching entries that are older than entry `cursor`, newest first."""
    filters = filters or AuditFilters()
    with context.database.read() as connection:
        query = audit.AuditQuery(
            _resolve_actor_names(connection, filters.actor) if filters.actor else None,
            filters.action or None,
            parse_product_name(filters.product) if filters.product else None,
            filters.start_time,
            filters.end_time,
        )
        rows = audit.list_events(connection, query, cursor, limit + 1)
    entries = [_build_entry(row) for row in rows[:limit]]
    return AuditPage(entries=entries, next_cursor=entries[-1]["id"] if len(rows) > limit else None)

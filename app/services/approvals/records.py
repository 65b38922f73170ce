"""Reading stored changes, and detecting those that have gone stale."""

from datetime import timedelta
from typing import Any, cast

from app.clock import format_timestamp, get_current_time
from app.services.approvals.kinds import CHANGE_TYPES, Change
from app.services.approvals.schemas import ApprovalOverview, ChangeDescription, ChangePage, ChangeRecord
from app.services.context import Context
from app.storage import api_keys, changes, registry
from app.storage.changes import ChangeRow
from app.storage.database import Connection

MAX_CHANGE_AGE = timedelta(days=7)


def parse_change(row: ChangeRow) -> Change[Any]:
    return CHANGE_TYPES[row.kind].model_validate(row.request)


def find_stale_reason(connection: Connection, row: ChangeRow) -> str | None:
    """Return why pending change `row` can no longer be approved, or None."""
    if get_current_time() - row.proposed_at >= MAX_CHANGE_AGE:
        return f"it was proposed more than {MAX_CHANGE_AGE.days} days ago"
    if (author_key := api_keys.find_api_key(connection, row.proposed_by)) and author_key.revoked_at:
        return "its author's key has been revoked"
    baseline = parse_change(row).read_baseline(connection)
    if changed_names := [name for name, value in baseline.items() if row.baseline.get(name) != value]:
        return f"the {' and the '.join(changed_names)} changed after it was proposed"
    return None


def list_approvable_rows(connection: Connection) -> list[ChangeRow]:
    rows = changes.list_pending_changes(connection, get_current_time() - MAX_CHANGE_AGE)
    return [row for row in rows if not find_stale_reason(connection, row)]


def _list_products_requiring_approvals(connection: Connection) -> list[str]:
    return [product.name for product in registry.list_products(connection) if product.requires_approvals]


def get_approval_overview(context: Context) -> ApprovalOverview:
    with context.database.read() as connection:
        return ApprovalOverview(
            len(list_approvable_rows(connection)), _list_products_requiring_approvals(connection)
        )


def _build_record(connection: Connection, row: ChangeRow) -> ChangeRecord:
    stale_reason = find_stale_reason(connection, row) if row.status == "pending" else None
    return {
        "change_id": row.id,
        "kind": row.kind,
        "product": row.product,
        "status": "stale" if stale_reason else row.status,
        "stale_reason": stale_reason,
        "proposed_by": row.proposed_by,
        "proposed_at": format_timestamp(row.proposed_at),
        "expires_at": format_timestamp(row.proposed_at + MAX_CHANGE_AGE),
        "closed_by": row.closed_by,
        "closed_at": format_timestamp(row.closed_at) if row.closed_at else None,
        "note": row.note,
        "collectable": api_keys.has_uncollected_key(connection, row.id),
        **cast(ChangeDescription, row.description),
    }


def get_change(context: Context, change_id: int) -> ChangeRecord:
    with context.database.read() as connection:
        return _build_record(connection, changes.get_change(connection, change_id))


def list_changes(
    context: Context, *, pending_only: bool = False, cursor: int | None = None, limit: int = 50
) -> ChangePage:
    """Return up to `limit` changes that are older than change `cursor`, newest first."""
    with context.database.read() as connection:
        if pending_only:
            rows = [row for row in list_approvable_rows(connection) if cursor is None or row.id < cursor]
        else:
            rows = changes.list_changes(connection, cursor, limit + 1)
        return {
            "changes": [_build_record(connection, row) for row in rows[:limit]],
            "next_cursor": rows[limit - 1].id if len(rows) > limit else None,
            "products_requiring_approvals": _list_products_requiring_approvals(connection),
        }

"""Resubmissions of applications that an officer rejected, which `DecisionWriter.write_batch` skips."""

from collections.abc import Mapping

import msgspec

from app.clock import format_timestamp
from app.policy.earlier_review import apply_earlier_rejection
from app.scoring.results import MAX_REASONS
from app.storage import applications, decisions
from app.storage.applications import RejectionRow
from app.storage.database import Database
from app.storage.decision_writer.writer import DecisionRow


def _apply_rejection(row: DecisionRow, rejection: RejectionRow | None) -> DecisionRow:
    if rejection is None:
        return row
    response = msgspec.json.decode(row.response)
    apply_earlier_rejection(response, MAX_REASONS)
    response["earlier_review"] = {
        "decision_id": rejection.decision_id,
        "reason": rejection.reason,
        "reviewed_at": format_timestamp(rejection.reviewed_at),
    }
    return row._replace(decision=response["decision"], response=msgspec.json.encode(response))


def rebuild_skipped_rows(database: Database, rows: Mapping[int, DecisionRow]) -> dict[int, DecisionRow]:
    """Return, by index, the `rows` that are not stored and are not retries, each with its rejection applied.

    A row whose rejection was overridden since the insert is returned unchanged.
    """
    keys_by_caller: dict[str, list[str]] = {}
    for row in rows.values():
        if row.idempotency_key:
            keys_by_caller.setdefault(row.caller, []).append(row.idempotency_key)
    with database.read() as connection:
        stored_keys = {
            (caller, stored_row.idempotency_key)
            for caller, keys in keys_by_caller.items()
            for stored_row in decisions.list_by_idempotency_keys(connection, caller, keys)
        }
        stored_ids = decisions.list_stored_ids(connection, [row.id for row in rows.values()])
        skipped_rows = {
            index: row
            for index, row in rows.items()
            if not (row.is_test or row.id in stored_ids or (row.caller, row.idempotency_key) in stored_keys)
        }
        if not skipped_rows:
            return {}
        application_ids = {row.application_id for row in skipped_rows.values()}
        rejections = {
            (rejection.product, rejection.application_id): rejection
            for rejection in applications.list_rejections(connection, application_ids)
        }
    return {
        index: _apply_rejection(row, rejections.get((row.product, row.application_id)))
        for index, row in skipped_rows.items()
    }

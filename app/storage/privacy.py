"""Finding and deleting personal data: decisions with their reviews and outcomes, and training data."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import TypedDict

from sqlalchemy import JSON, ColumnElement, FromClause, and_, case, cast, exists, func, select

from app.clock import format_timestamp
from app.errors import Conflict
from app.storage import bulk, challenges, daily_counts, files
from app.storage.audit import audit_trail
from app.storage.database import Connection, Database
from app.storage.decisions import (
    DecisionKeyRow,
    StoredDecisionRow,
    compute_min_id_at,
    decisions,
    reviews,
    select_decision_rows,
)
from app.storage.outcomes import delete_outcomes, outcomes
from app.storage.registry import RunRow, runs

ERASE_ACTION, PURGE_ACTION = "records.erase", "records.purge"  # audit trail actions
_CHECKPOINT_TIMEOUT_MS = 2000  # a checkpoint blocks scoring, so this is below scoring's own busy timeout


class RecordCounts(TypedDict):
    decisions: int
    reviews: int
    outcomes: int


def list_borrower_decisions(connection: Connection, borrower_id: str) -> list[StoredDecisionRow]:
    return select_decision_rows(connection, StoredDecisionRow, decisions.c.borrower_id == borrower_id)


def list_application_decisions(
    connection: Connection, product: str, application_ids: Collection[str]
) -> list[StoredDecisionRow]:
    # Concatenating '' disables the product index, which SQLite would prefer to the application index.
    in_product = decisions.c.product + "" == product
    has_id = bulk.build_in_condition(connection, decisions.c.application_id, application_ids)
    return select_decision_rows(connection, StoredDecisionRow, in_product, has_id)


def list_decisions_containing(connection: Connection, product: str, text: str) -> list[StoredDecisionRow]:
    """Scan `product` for decisions that have no borrower id and whose application JSON contains `text`."""
    return select_decision_rows(
        connection,
        StoredDecisionRow,
        decisions.c.product == product,
        decisions.c.borrower_id.is_(None),
        decisions.c.application.contains(text, autoescape=True),
    )


def list_borrower_outcome_keys(connection: Connection, borrower_id: str) -> list[DecisionKeyRow]:
    """Return the decisions to which the outcomes that name `borrower_id` are attributed."""
    statement = select(outcomes.c.decision_id, outcomes.c.product, outcomes.c.application_id)
    rows = connection.execute(statement.where(outcomes.c.borrower_id == borrower_id))
    return [DecisionKeyRow._make(row) for row in rows]


def _build_inactive_condition(connection: Connection, threshold: datetime) -> ColumnElement[bool]:
    """Match decisions that were made, last reviewed and last reported on before `threshold`."""
    has_recent_review = exists().where(
        reviews.c.decision_id == decisions.c.id, reviews.c.reviewed_at >= threshold
    )
    last_recorded_at = (  # the timestamp of the outcome's last report
        func.json_extract(outcomes.c.reports, "$[#-1][4]")
        if bulk.is_sqlite(connection)
        else func.json_extract_path_text(cast(outcomes.c.reports, JSON), "-1", "4")
    )
    is_recent = case(
        (outcomes.c.as_of.is_(None), last_recorded_at >= format_timestamp(threshold)),
        else_=outcomes.c.as_of >= threshold.toordinal(),
    )
    has_recent_outcome = exists().where(_build_outcome_join(outcomes), is_recent)
    return and_(decisions.c.id < compute_min_id_at(threshold), ~has_recent_review, ~has_recent_outcome)


def _build_outcome_join(outcome_table: FromClause) -> ColumnElement[bool]:
    return and_(
        outcome_table.c.product == decisions.c.product,
        outcome_table.c.application_id == decisions.c.application_id,
        outcome_table.c.decision_id == decisions.c.id,
    )


def _count_rows(connection: Connection, source: FromClause, *conditions: ColumnElement[bool]) -> int:
    return connection.execute(select(func.count()).select_from(source).where(*conditions)).scalar_one()


def _count_matching_records(connection: Connection, condition: ColumnElement[bool]) -> RecordCounts:
    outcome_alias = outcomes.alias()
    with_outcomes = decisions.join(outcome_alias, _build_outcome_join(outcome_alias))
    return {
        "decisions": _count_rows(connection, decisions, condition),
        "reviews": _count_rows(connection, decisions.join(reviews.alias()), condition),
        "outcomes": _count_rows(connection, with_outcomes, condition),
    }


def count_records(connection: Connection, decision_ids: Collection[str]) -> RecordCounts:
    """Count these decisions, their reviews and their outcomes."""
    return _count_matching_records(
        connection, bulk.build_in_condition(connection, decisions.c.id, decision_ids)
    )


def count_older_records(connection: Connection, threshold: datetime) -> RecordCounts:
    """Count the decisions with no activity since `threshold`, their reviews and their outcomes."""
    return _count_matching_records(connection, _build_inactive_condition(connection, threshold))


def count_newer_decisions(connection: Connection, threshold: datetime, decision_ids: Collection[str]) -> int:
    is_active = ~_build_inactive_condition(connection, threshold)
    has_id = bulk.build_in_condition(connection, decisions.c.id, decision_ids)
    return _count_rows(connection, decisions, has_id, is_active)


def list_older_decisions(
    connection: Connection, threshold: datetime, after_id: str, limit: int
) -> list[DecisionKeyRow]:
    conditions = decisions.c.id > after_id, _build_inactive_condition(connection, threshold)
    return select_decision_rows(connection, DecisionKeyRow, *conditions, order_by=decisions.c.id, limit=limit)


def delete_decisions(connection: Connection, decision_keys: Sequence[DecisionKeyRow]) -> None:
    """Delete these decisions, their reviews and outcomes, and the aggregates and extracts that hold them."""
    has_id = bulk.build_in_condition(connection, decisions.c.id, (key.id for key in decision_keys))
    connection.execute(decisions.delete().where(has_id))
    delete_decision_outcomes(connection, decision_keys)
    for product, day in {(key.product, daily_counts.get_decision_day(key.id)) for key in decision_keys}:
        daily_counts.delete_aggregate(connection, product, day)
    if ids := [key.id for key in decision_keys]:
        challenges.delete_overlapping_extracts(connection, min(ids), max(ids))


def delete_decision_outcomes(connection: Connection, decision_keys: Sequence[DecisionKeyRow]) -> None:
    for product in sorted({key.product for key in decision_keys}):
        delete_outcomes(connection, product, [key for key in decision_keys if key.product == product])


def count_deletions(connection: Connection) -> int:
    """Count the erasures and purges in the audit trail."""
    return _count_rows(connection, audit_trail, audit_trail.c.action.in_((ERASE_ACTION, PURGE_ACTION)))


def list_runs(connection: Connection) -> list[RunRow]:
    return [RunRow(**row) for row in connection.execute(select(runs).order_by(runs.c.id)).mappings()]


def replace_run_files(connection: Connection, run: RunRow, data_file: str, evidence_file: str) -> None:
    """Point `run` at these files, and mark its previous files as temporary."""
    statement = runs.update().where(runs.c.id == run.id, runs.c.data_file == run.data_file)
    files.mark_permanent(connection, [data_file, evidence_file])
    if not connection.execute(statement.values(data_file=data_file, evidence_file=evidence_file)).rowcount:
        raise Conflict(
            f"A concurrent erasure changed the training data of run {run.id}. Repeat this command."
        )
    is_replaced = files.files.c.id.in_([run.data_file, run.evidence_file])
    connection.execute(files.files.update().where(is_replaced).values(kept=False))


def clear_journal(database: Database) -> bool:
    """Truncate SQLite's write-ahead log, which retains deleted pages. Return False if a reader blocked it."""
    if not database.is_sqlite:
        return True
    with database.read() as connection:
        original_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar_one()
        connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_TIMEOUT_MS}")
        try:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={original_timeout}")

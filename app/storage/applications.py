"""The review state of applications: which an officer rejected, and who has claimed each referral."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, ForeignKey, Integer, Table, Text, select

from app.storage import bulk
from app.storage.columns import Identifier, UtcDateTime, metadata
from app.storage.database import Connection
from app.storage.decisions import reviews

_LOCK_TIMEOUT_MILLISECONDS = 2000  # below the statement timeout of scoring, which waits for the lock

# The applications whose latest review is a rejection. Inserting a decision probes this small table.
rejected_applications = Table(
    "rejected_applications",
    metadata,
    Column("application_id", Identifier, primary_key=True),
    Column("product", Identifier, primary_key=True),
    Column("review_id", Integer, ForeignKey("reviews.id", ondelete="CASCADE"), nullable=False, index=True),
)
referral_claims = Table(
    "referral_claims",
    metadata,
    Column("decision_id", Identifier, ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True),
    Column("identity", Text, nullable=False),  # `Principal.identity`
    Column("officer", Text, nullable=False),
    Column("claimed_at", UtcDateTime, nullable=False),
)


class RejectionRow(NamedTuple):
    product: str
    application_id: str
    decision_id: str
    reason: str
    reviewed_at: datetime


class ClaimRow(NamedTuple):
    decision_id: str
    identity: str
    officer: str
    claimed_at: datetime


def block_resubmissions(connection: Connection) -> None:
    """Wait for the inserts that probe `rejected_applications`, and block new ones until this transaction ends.

    Call it last, because scoring waits. On SQLite, the write lock already excludes them.
    EXCLUSIVE mode conflicts with their `FOR KEY SHARE`, but not with a reader such as pg_dump.
    """
    if not bulk.is_sqlite(connection):
        for setting in ("lock_timeout", "idle_in_transaction_session_timeout"):
            connection.exec_driver_sql(f"SET LOCAL {setting} = {_LOCK_TIMEOUT_MILLISECONDS}")
        connection.exec_driver_sql("LOCK TABLE rejected_applications IN EXCLUSIVE MODE")


def set_rejection(connection: Connection, product: str, application_id: str, review_id: int | None) -> None:
    """Record the review that rejected the application. A `review_id` of None clears the record."""
    key = {"product": product, "application_id": application_id}
    connection.execute(rejected_applications.delete().filter_by(**key))
    if review_id is not None:
        connection.execute(rejected_applications.insert().values(**key, review_id=review_id))


def list_rejections(connection: Connection, application_ids: Collection[str]) -> list[RejectionRow]:
    """Return the rejections of these application ids, in every product."""
    columns = rejected_applications.c
    statement = (
        select(
            columns.product,
            columns.application_id,
            reviews.c.decision_id,
            reviews.c.reason,
            reviews.c.reviewed_at,
        )
        .join_from(rejected_applications, reviews)
        .where(bulk.build_in_condition(connection, columns.application_id, application_ids))
    )
    return [RejectionRow._make(row) for row in connection.execute(statement)]


def list_claims(connection: Connection, decision_ids: Collection[str]) -> dict[str, ClaimRow]:
    """Return the claims by decision id."""
    has_id = bulk.build_in_condition(connection, referral_claims.c.decision_id, decision_ids)
    return {
        row.decision_id: ClaimRow._make(row)
        for row in connection.execute(select(referral_claims).where(has_id))
    }


def add_claim(connection: Connection, claim: ClaimRow) -> None:
    connection.execute(referral_claims.insert().values(claim._asdict()))


def delete_claim(connection: Connection, decision_id: str) -> None:
    connection.execute(referral_claims.delete().filter_by(decision_id=decision_id))

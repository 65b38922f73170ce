"""The scoring path's dedicated connection: one query reads histories, and one transaction commits a batch.

It calls the driver directly, because compiling these statements would cost more than running them.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import chain, filterfalse
from operator import attrgetter
from typing import NamedTuple

from app.clock import format_timestamp
from app.storage.database import Database
from app.storage.decision_writer.connection import PipelinedConnection, Statement, TransactionResult
from app.storage.decision_writer.history import (
    HistoryLookup,
    Resubmission,
    build_lookup_statement,
    build_resubmission_statements,
    parse_lookup,
)
from app.storage.decision_writer.sqlite import SqliteConnection
lazy from app.storage.decision_writer.postgresql import PostgresqlConnection  # loads the driver

MAX_BATCH_SIZE = 500
_ROWS_PER_STATEMENT = 32  # PostgreSQL caches one plan per row count


class DecisionRow(NamedTuple):
    """A row to insert into the decisions table, with its values in the order of `DECISION_COLUMNS`."""

    id: str
    decided_at: str
    product: str
    application_id: str
    borrower_id: str | None
    caller: str
    idempotency_key: str | None
    is_test: bool
    model_version: int
    policy_version: int
    decision: str
    score: int
    pd: float
    earlier_defaults: int | None
    recent_applications: int | None
    bins: bytes
    application: bytes  # JSON, stored as text
    response: bytes  # JSON, stored as text
    metadata: bytes | None = None  # JSON, stored as text


# Explicit, so that renaming an attribute of `DecisionRow` cannot change the SQL.
DECISION_COLUMNS = (
    "id",
    "decided_at",
    "product",
    "application_id",
    "borrower_id",
    "caller",
    "idempotency_key",
    "test",
    "model_version",
    "policy_version",
    "decision",
    "score",
    "pd",
    "earlier_defaults",
    "recent_applications",
    "bins",
    "application",
    "reply",
    "metadata",
)


_COLUMNS_SQL, _COLUMN_COUNT = ", ".join(DECISION_COLUMNS), len(DECISION_COLUMNS)
_SQLITE_PLACEHOLDERS = ", ".join(["?"] * (_COLUMN_COUNT - 3) + ["CAST(? AS TEXT)"] * 3)
# In a subquery, PostgreSQL cannot infer a parameter's type from the target column. The other columns are text.
_POSTGRESQL_TYPES = {
    "decided_at": "timestamptz",
    "test": "boolean",
    "pd": "float8",
    "bins": "bytea",
    **dict.fromkeys(
        ("model_version", "policy_version", "score", "earlier_defaults", "recent_applications"), "integer"
    ),
}
_get_idempotency_key = attrgetter("idempotency_key")
_get_caller_and_key = attrgetter("caller", "idempotency_key")


def _build_unrejected_sql(values_sql: str, is_sqlite: bool) -> str:
    """Select the rows of `values_sql` that are tests or are absent from `rejected_applications`.

    A scalar subquery is always one index probe, where PostgreSQL could plan NOT EXISTS as a scan.
    `FOR KEY SHARE` takes the table lock that `applications.block_resubmissions` waits for.
    """
    product, application_id, is_test = (
        f"batch.column{DECISION_COLUMNS.index(name) + 1}" for name in ("product", "application_id", "test")
    )
    return f"""
        SELECT * FROM ({values_sql}) AS batch WHERE {is_test} OR (
            SELECT 1 FROM rejected_applications WHERE application_id = {application_id} AND product = {product}
            {"" if is_sqlite else "FOR KEY SHARE"}
        ) IS NULL
    """


@lru_cache(maxsize=MAX_BATCH_SIZE)
def _build_insert_sql(row_count: int, is_sqlite: bool, may_conflict: bool, skip_rejected: bool) -> str:
    postgresql_placeholders = (
        ", ".join(
            f"${row_index * _COLUMN_COUNT + column_index + 1}::{_POSTGRESQL_TYPES.get(name, 'text')}"
            for column_index, name in enumerate(DECISION_COLUMNS)
        )
        for row_index in range(row_count)
    )
    values = "), (".join([_SQLITE_PLACEHOLDERS] * row_count if is_sqlite else postgresql_placeholders)
    source = _build_unrejected_sql(f"VALUES ({values})", is_sqlite) if skip_rejected else f"VALUES ({values})"
    return f"INSERT INTO decisions ({_COLUMNS_SQL}) {source}{' ON CONFLICT DO NOTHING' * may_conflict}"


class DecisionWriter:
    """Runs transactions in submission order. Use an instance on one event loop only."""

    def __init__(self, database: Database) -> None:
        self._database, self._is_sqlite = database, database.is_sqlite
        self._connection: PipelinedConnection | None = None
        self._connect_lock = asyncio.Lock()

    async def write_batch(
        self,
        rows: Sequence[DecisionRow],
        resubmissions: Collection[Resubmission] = (),
        *,
        skip_rejected: bool = False,
    ) -> int:
        """Commit at most `MAX_BATCH_SIZE` rows, skipping duplicate idempotency keys. Return the insert count.

        `skip_rejected` also skips each row, other than a test, whose application an officer rejected.
        """
        has_keys = any(map(_get_idempotency_key, rows))
        if has_keys and not self._is_sqlite:
            # Insert in key order, so that two replicas that receive the same keys cannot deadlock.
            keyed_rows = sorted(filter(_get_idempotency_key, rows), key=_get_caller_and_key)
            rows = [*keyed_rows, *filterfalse(_get_idempotency_key, rows)]
        chunk_size = MAX_BATCH_SIZE if self._is_sqlite else _ROWS_PER_STATEMENT
        chunks = [rows[offset : offset + chunk_size] for offset in range(0, len(rows), chunk_size)]

        def build_statements(is_retry: bool) -> list[Statement]:
            may_conflict = has_keys or is_retry  # ON CONFLICT costs PostgreSQL 20% more
            statements: list[Statement] = [
                (
                    _build_insert_sql(len(chunk), self._is_sqlite, may_conflict, skip_rejected),
                    [*chain.from_iterable(chunk)],
                )
                for chunk in chunks
            ]
            if resubmissions:
                statements += build_resubmission_statements(self._is_sqlite, resubmissions)
            return statements

        return (await self._run_transaction(build_statements)).row_count

    async def fetch_histories(
        self, borrower_ids: Collection[str], since: datetime, product: str, application_ids: Collection[str]
    ) -> HistoryLookup:
        """Read these borrowers' histories, and which of `product`'s `application_ids` are already decided."""
        statement = build_lookup_statement(
            self._is_sqlite, borrower_ids, format_timestamp(since), product, application_ids
        )
        result = await self._run_transaction(lambda _: [statement])
        assert result.value is not None
        return parse_lookup(result.value)

    async def _run_transaction(
        self, build_statements: Callable[[bool], Sequence[Statement]], is_retry: bool = False
    ) -> TransactionResult:
        """Run `build_statements(is_retry)` as one transaction. On a retry, the first may have committed."""
        is_reused = self._connection is not None and self._connection.is_usable
        connection = (
            self._connection
            if self._connection is not None and is_reused
            else await self._ensure_connection()
        )
        try:
            return await connection.submit(build_statements(is_retry))
        except Exception:
            should_retry = is_reused and connection.is_broken and not is_retry
            connection.close()
            if should_retry:  # the server may have restarted while the connection was idle
                return await self._run_transaction(build_statements, is_retry=True)
            with self._database.translate_database_errors():
                raise

    async def _ensure_connection(self) -> PipelinedConnection:
        async with self._connect_lock:
            if self._connection is None or not self._connection.is_usable:
                connection_class = SqliteConnection if self._is_sqlite else PostgresqlConnection
                self._connection = connection_class(
                    await asyncio.to_thread(self._database.open_driver_connection, connection_class.SETTINGS)
                )
            return self._connection

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

"""A pipelined SQLite connection, whose statements run in a thread."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from queue import SimpleQueue
from typing import ClassVar

from app.storage.decision_writer.connection import (
    STATEMENT_TIMEOUT_MILLISECONDS,
    Statement,
    TransactionResult,
    resolve_future,
)


def _execute_with_retry(connection: sqlite3.Connection, statement: Statement) -> sqlite3.Cursor:
    """Poll for the lock every millisecond. SQLite's backoff misses the gaps between another writer's commits."""
    deadline = time.monotonic() + STATEMENT_TIMEOUT_MILLISECONDS / 1000
    while True:
        try:
            return connection.execute(*statement)
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise


def _execute_transaction(
    connection: sqlite3.Connection, statements: Sequence[Statement]
) -> TransactionResult:
    """Return the result of the first statement, which alone may be a query or an INSERT."""
    if len(statements) == 1:
        cursor = _execute_with_retry(connection, statements[0])
        rows = cursor.fetchall()
        return TransactionResult(cursor.rowcount, rows[0][0] if rows else None)
    _execute_with_retry(connection, ("BEGIN IMMEDIATE", ()))
    with connection:  # commits, or rolls back
        result = _execute_transaction(connection, statements[:1])
        for statement in statements[1:]:
            connection.execute(*statement)
    return result


class SqliteConnection:
    """Runs blocking calls in one thread."""

    SETTINGS: ClassVar[tuple[str, ...]] = ("PRAGMA busy_timeout=1",)

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.is_usable, self.is_broken = True, False
        self._loop = asyncio.get_running_loop()
        self._queue: SimpleQueue[tuple[Sequence[Statement], asyncio.Future[TransactionResult]] | None] = (
            SimpleQueue()
        )
        threading.Thread(
            target=self._process_queue, args=(connection,), name="decision-writer", daemon=True
        ).start()

    def submit(self, statements: Sequence[Statement]) -> asyncio.Future[TransactionResult]:
        future = self._loop.create_future()
        self._queue.put((statements, future))
        return future

    def _process_queue(self, connection: sqlite3.Connection) -> None:
        with closing(connection):
            while (item := self._queue.get()) is not None:
                statements, future = item
                result: TransactionResult | Exception
                try:
                    result = _execute_transaction(connection, statements)
                except Exception as error:
                    result = error
                with suppress(RuntimeError):  # the event loop is closed, so nothing awaits the future
                    self._loop.call_soon_threadsafe(resolve_future, future, result)

    def close(self) -> None:
        self.is_usable = False
        self._queue.put(None)

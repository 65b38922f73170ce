"""A PostgreSQL connection in libpq's pipeline mode: a transaction is sent while the previous one commits."""

import asyncio
import os
import select
from collections import deque
from collections.abc import Sequence
from typing import Any, ClassVar

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ConnStatus, ExecStatus
from psycopg.pq.abc import PGresult

from app.storage.decision_writer.connection import (
    STATEMENT_TIMEOUT_MILLISECONDS,
    Statement,
    TransactionResult,
    resolve_future,
)


def _parse_results(results: list[PGresult]) -> TransactionResult | Exception:
    row_count, value = 0, None
    for result in results:
        if result.status == ExecStatus.COMMAND_OK:
            if (result.command_status or b"").startswith(b"INSERT"):
                row_count += result.command_tuples or 0
        elif result.status == ExecStatus.TUPLES_OK:
            value = result.get_value(0, 0)
        else:
            return error_from_result(result)
    return TransactionResult(row_count, value)


class PostgresqlConnection:
    SETTINGS: ClassVar[tuple[str, ...]] = (
        f"SET statement_timeout={STATEMENT_TIMEOUT_MILLISECONDS}",
        # A plan cached while the table was small would keep its sequential scan as the table grew.
        "SET enable_seqscan=off; SET jit=off; SET plan_cache_mode=force_generic_plan",
        # A bitmap scan reads every matching index entry, whatever the LIMIT.
        "SET enable_bitmapscan=off",
    )

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.is_usable, self.is_broken = True, False
        self._connection, self._libpq = connection, connection.pgconn
        self._socket = os.dup(connection.fileno())  # libpq may close its descriptor at any time
        self._read_poller = select.poll()
        self._read_poller.register(self._socket, select.POLLIN)
        self._loop = asyncio.get_running_loop()
        self._prepared_statements: dict[str, tuple[bytes, list[int]]] = {}  # SQL -> (name, parameter formats)
        self._pending: deque[asyncio.Future[TransactionResult]] = deque()
        self._results: list[PGresult] = []  # received for the oldest pending transaction
        self._is_awaiting_writable = False
        self._libpq.enter_pipeline_mode()
        self._loop.add_reader(self._socket, self._read_results)

    def submit(self, statements: Sequence[Statement]) -> asyncio.Future[TransactionResult]:
        # Encode all parameters first, so that an invalid value leaves no transaction partly sent.
        encoded_parameters = [
            [
                parameter if parameter is None or type(parameter) is bytes else str(parameter).encode()
                for parameter in parameters
            ]
            for _, parameters in statements
        ]
        future = self._loop.create_future()
        self._pending.append(future)
        try:
            for statement, values in zip(statements, encoded_parameters, strict=True):
                name, formats = self._prepared_statements.get(statement[0]) or self._prepare_statement(
                    *statement
                )
                self._libpq.send_query_prepared(name, values, formats)
            self._libpq.pipeline_sync()
        except psycopg.Error as error:
            self._fail_pending(error)
        else:
            self._flush()
        return future

    def _prepare_statement(self, sql: str, parameters: Sequence[object]) -> tuple[bytes, list[int]]:
        name = b"decision_writer_%d" % len(self._prepared_statements)
        self._libpq.send_prepare(name, sql.encode())
        self._prepared_statements[sql] = name, [int(type(parameter) is bytes) for parameter in parameters]
        return self._prepared_statements[sql]

    def _flush(self) -> None:
        try:
            has_unsent_data = bool(self._libpq.flush())
        except psycopg.Error as error:
            self._fail_pending(error)
            return
        if has_unsent_data and not self._is_awaiting_writable:
            self._loop.add_writer(self._socket, self._flush)
        elif self._is_awaiting_writable and not has_unsent_data:
            self._loop.remove_writer(self._socket)
        self._is_awaiting_writable = has_unsent_data

    def _read_results(self) -> None:
        libpq = self._libpq
        try:
            libpq.consume_input()
            # uvloop signals a reset socket only once, and the server's final message precedes the reset.
            while self._read_poller.poll(0):
                libpq.consume_input()
        except psycopg.Error as error:
            self._fail_pending(error)
            return
        while self._pending and not libpq.is_busy() and libpq.status == ConnStatus.OK:
            if (result := libpq.get_result()) is None:
                continue
            if result.status == ExecStatus.PIPELINE_SYNC:  # only now is the transaction committed
                results, self._results = self._results, []
                resolve_future(self._pending.popleft(), _parse_results(results))
            else:
                self._results.append(result)
        if libpq.status != ConnStatus.OK:
            self._fail_pending(psycopg.OperationalError(libpq.get_error_message()))
        elif not self.is_usable:
            self.close()

    def _fail_pending(self, error: psycopg.Error) -> None:
        self.is_broken = True
        while self._pending:
            resolve_future(self._pending.popleft(), psycopg.OperationalError(str(error)))
        self.close()

    def close(self) -> None:
        self.is_usable = False
        if not self._pending and self._socket >= 0:
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            os.close(self._socket)
            self._socket = -1
            self._connection.close()

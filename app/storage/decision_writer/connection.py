"""The interface of a database connection that queues transactions without blocking the event loop."""

import asyncio
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

STATEMENT_TIMEOUT_MILLISECONDS = 4000

Statement = tuple[str, Sequence[object]]


class TransactionResult(NamedTuple):
    row_count: int  # rows inserted
    value: str | bytes | None  # first column of the first row, for a query


class PipelinedConnection(Protocol):
    SETTINGS: ClassVar[tuple[str, ...]]  # statements to run on a new connection
    is_usable: bool
    is_broken: bool  # the server closed the connection

    def __init__(self, connection: Any) -> None: ...

    def submit(self, statements: Sequence[Statement]) -> asyncio.Future[TransactionResult]:
        """Queue `statements` as one transaction, in FIFO order. The future raises the driver's errors."""

    def close(self) -> None:
        """Close the connection after all pending transactions complete."""


def resolve_future(future: asyncio.Future[TransactionResult], result: TransactionResult | Exception) -> None:
    if future.cancelled():
        return
    if isinstance(result, Exception):
        future.set_exception(result)
    else:
        future.set_result(result)

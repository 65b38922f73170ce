"""Calling asynchronous services from synchronous code."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self


class EventLoopThread:
    """An event loop in its own thread, which runs only during a call.

    AnyIO's blocking portal deadlocks if a signal handler raises while the portal starts.
    """

    def __init__(self, close_connections: Callable[[], None]) -> None:
        """`close_connections` is called on the event loop when the `with` block exits."""
        self._runner, self._pool = asyncio.Runner(), ThreadPoolExecutor(1)
        self._close_connections = close_connections

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self._pool.submit(self._runner.run, coroutine).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pool:
            self._pool.submit(self._close_loop).result()

    def _close_loop(self) -> None:
        async def close_connections() -> None:
            self._close_connections()

        with self._runner:
            self._runner.run(close_connections())

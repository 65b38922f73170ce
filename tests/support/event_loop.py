"""Support for `async def` tests that run on the server's event loop implementation."""

import asyncio

import pytest

# AnyIO's pytest plugin runs the tests of a module that sets `pytestmark = RUN_ON_UVLOOP`.
RUN_ON_UVLOOP = [
    pytest.mark.anyio,
    pytest.mark.parametrize("anyio_backend", [pytest.param(("asyncio", {"use_uvloop": True}), id="uvloop")]),
]


async def wait_until_async(condition, timeout_seconds=30):
    """Poll `condition` without blocking the event loop. Raise `TimeoutError` after `timeout_seconds`."""
    async with asyncio.timeout(timeout_seconds):
        while not condition():
            await asyncio.sleep(0.002)

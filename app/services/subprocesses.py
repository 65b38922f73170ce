"""Run a service in a child process, so that it competes with scoring for neither the GIL nor memory."""

import threading
from collections.abc import Callable
from contextlib import closing
from typing import cast

from app.child_processes import ChildFailure, iter_in_child
from app.logs import log_event
from app.services.context import Context, open_context
from app.services.identifiers import parse_product_name
from app.settings import Settings
from app.storage import daily_counts

_SUBPROCESS_SLOTS = threading.Semaphore(2)  # further calls block until a slot is free
MAX_IN_PROCESS_DECISIONS = 2000


def call_with_context[T](settings: Settings, function: Callable[..., T], *arguments: object) -> T:
    context = open_context(settings)
    with closing(context.database):
        return function(context, *arguments)


def run_in_subprocess[T](context: Context, function: Callable[..., T], *arguments: object) -> T:
    """Call `function(context, *arguments)` in a child process. It receives an open file as `bytes`."""
    settings = context.settings
    with _SUBPROCESS_SLOTS:
        try:
            (result,) = iter_in_child(
                call_with_context,
                (settings, function, *arguments),
                settings.max_child_memory_mb,
                is_low_priority=True,
            )
        except ChildFailure as failure:
            log_event("child_failed", level="error", error=failure.error_type, frames=failure.frames)
            raise
    return cast(T, result)


def run_decision_log_task[T](
    context: Context, function: Callable[..., T], product: str, *arguments: object
) -> T:
    """Call `function(context, product, *arguments)`, in a subprocess above `MAX_IN_PROCESS_DECISIONS`."""
    with context.database.read() as connection:
        is_large_log = daily_counts.has_more_decisions_than(
            connection, parse_product_name(product), MAX_IN_PROCESS_DECISIONS
        )
    if is_large_log:
        return run_in_subprocess(context, function, product, *arguments)
    return function(context, product, *arguments)

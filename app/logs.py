"""Structured logging: one JSON object per line on standard error, never with applicant data or keys."""

import sys
import traceback
from contextlib import suppress
from functools import cache

lazy import structlog  # slow to import, and most commands log nothing

from app.errors import LendscoreError, Unavailable


@cache
def _get_logger() -> structlog.typing.FilteringBoundLogger:
    """Configure structlog on first use. `sys.stderr` is looked up per event, so redirection applies."""
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.JSONRenderer(),
        ],
        logger_factory=lambda: structlog.PrintLogger(sys.stderr),
    )
    logger: structlog.typing.FilteringBoundLogger = structlog.get_logger()
    return logger


def log_event(event: str, *, level: str = "info", **fields: object) -> None:
    with suppress(OSError):  # a full disk must not terminate the thread that reports it
        getattr(_get_logger(), level)(event, **fields)


def log_failure(event: str, error: BaseException, **fields: object) -> None:
    """Log `error`, with its message only for a `LendscoreError`: other messages may quote input values."""
    if isinstance(error, Unavailable) and isinstance(error.__cause__, OSError):
        fields["cause"] = str(error.__cause__)  # the first line of the driver's message, which has no values
    if isinstance(error, LendscoreError):
        log_event(event, level="error", code=error.code, detail=error.message, **fields)
    else:
        stack = traceback.extract_tb(error.__traceback__)
        frames = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in stack]
        log_event(event, level="error", error=type(error).__name__, frames=frames, **fields)

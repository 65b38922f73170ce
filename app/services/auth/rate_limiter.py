"""Rate limit on failed authentication attempts per client address."""

import time
from collections import Counter

from app.errors import TooManyAttempts

MAX_FAILURES = 60  # per client address and window
WINDOW_SECONDS = 60
_MAX_TRACKED_CLIENTS = 10_000


class FailureRateLimiter:
    """Counts failures in fixed windows of `WINDOW_SECONDS`."""

    def __init__(self, failure_description: str) -> None:
        self._failure_description = failure_description
        self._failure_counts: Counter[str] = Counter()
        self._window_end = 0.0

    def expire_window(self) -> None:
        """Start a new window if the current one has ended or tracks too many clients."""
        if time.monotonic() > self._window_end or len(self._failure_counts) > _MAX_TRACKED_CLIENTS:
            self._failure_counts, self._window_end = Counter(), time.monotonic() + WINDOW_SECONDS

    def check_limit(self, client_address: str) -> None:
        if self._failure_counts[client_address] >= MAX_FAILURES:
            raise TooManyAttempts(
                f"{MAX_FAILURES} {self._failure_description} came from this address. "
                f"Retry after {WINDOW_SECONDS} seconds."
            )

    def record_failure(self, client_address: str) -> None:
        self._failure_counts[client_address] += 1

    def cancel_failure(self, client_address: str) -> None:
        """Undo one `record_failure`, for an attempt that was counted before its result was known."""
        if self._failure_counts[client_address]:
            self._failure_counts[client_address] -= 1

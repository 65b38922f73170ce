"""Queue the requests that arrive while commits are in flight, and decide them as one batch.

There is no timer: a single request is dispatched immediately, and batches grow only with commit latency.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence

from app.errors import LendscoreError, Unavailable
from app.logs import log_event, log_failure
from app.services.online_scoring.executor import DecisionExecutor
from app.services.online_scoring.metrics import ServerMetrics
from app.services.online_scoring.schemas import DecisionResponse, Submission
from app.storage.database import DATABASE_TIMEOUT_SECONDS, build_timeout_error
from app.storage.decision_writer.writer import MAX_BATCH_SIZE

BatchResult = list[DecisionResponse] | Unavailable  # `Unavailable` if the commit failed
PendingRequest = tuple[Sequence[Submission], Callable[[BatchResult], None]]

_MIN_SPLIT_BATCH_SIZE = 32  # a smaller batch costs more in overhead than it gains by overlapping


class RequestBatcher:
    """Create and use an instance on one event loop. `max_queue` counts applications, not requests."""

    def __init__(self, executor: DecisionExecutor, metrics: ServerMetrics, max_queue: int) -> None:
        self._executor, self._metrics, self._max_queue = executor, metrics, max_queue
        self._max_concurrent_batches = executor.max_concurrent_batches
        self._loop = asyncio.get_running_loop()
        self._pending: deque[PendingRequest] = deque()
        self._running_batches: dict[asyncio.Task[None], list[PendingRequest]] = {}
        self._queued_count = self._in_flight_count = 0  # of applications
        self._is_dispatch_scheduled = self._is_stalled = False
        self.is_failing = False  # the last commit failed

    def try_enqueue(
        self, submissions: Sequence[Submission], on_result: Callable[[BatchResult], None]
    ) -> bool:
        """Return False if the queue is full or stalled. Otherwise call `on_result` exactly once, later."""
        if self._is_stalled or self._queued_count >= self._max_queue:
            return False
        self._pending.append((submissions, on_result))
        self._queued_count += len(submissions)
        if not self._is_dispatch_scheduled:
            self._schedule_dispatch()
        return True

    async def decide(self, submissions: Sequence[Submission]) -> list[DecisionResponse]:
        """Return one response per submission. Raise `Unavailable` on overload, timeout or a failed commit."""
        future: asyncio.Future[BatchResult] = self._loop.create_future()
        if not self.try_enqueue(
            submissions, lambda result: None if future.done() else future.set_result(result)
        ):
            if self._is_stalled:
                raise build_timeout_error()
            raise Unavailable("Too many applications are waiting. Try again shortly.", code="overloaded")
        result = await future
        if isinstance(result, Unavailable):
            raise result.with_traceback(None)  # many requests share one error instance
        return result

    async def decide_one(self, submission: Submission) -> bytes:
        (response,) = await self.decide((submission,))
        if isinstance(response, LendscoreError):
            raise response.with_traceback(None)
        return response

    def _schedule_dispatch(self) -> None:
        """Create a batch task, which starts after this loop iteration has queued its other requests."""
        if (
            self._pending
            and not self._is_dispatch_scheduled
            and len(self._running_batches) < self._max_concurrent_batches
        ):
            self._is_dispatch_scheduled = True
            batch: list[PendingRequest] = []
            self._running_batches[self._loop.create_task(self._process_batch(batch))] = batch

    def _take_batch(self, batch: list[PendingRequest]) -> list[Submission]:
        """Move an even share of the load from the queue into `batch`, and return its submissions.

        Taking the whole queue would synchronise closed-loop clients, so scoring and commits would not overlap.
        """
        target_size = max(
            -(-(self._queued_count + self._in_flight_count) // self._max_concurrent_batches),
            _MIN_SPLIT_BATCH_SIZE,
        )
        submissions: list[Submission] = []
        while (
            self._pending
            and len(submissions) < target_size
            and len(submissions) + len(self._pending[0][0]) <= MAX_BATCH_SIZE
        ):
            batch.append(self._pending.popleft())
            submissions += batch[-1][0]
        self._queued_count -= len(submissions)
        self._in_flight_count += len(submissions)
        self._is_dispatch_scheduled = False
        self._schedule_dispatch()
        return submissions

    async def _process_batch(self, batch: list[PendingRequest]) -> None:
        submissions, start_time = self._take_batch(batch), time.perf_counter()
        timeout_handle = self._loop.call_later(DATABASE_TIMEOUT_SECONDS, self._handle_timeout)
        try:
            responses, offset = await self._decide_isolating_failures(submissions), 0
        except Unavailable as error:
            if not self.is_failing:
                log_failure("commit_failed", error)
            self._fail_batches(error, batch)
        else:
            for request_submissions, on_result in batch:
                on_result(responses[offset : (offset := offset + len(request_submissions))])
        finally:
            timeout_handle.cancel()
            del self._running_batches[asyncio.current_task()]  # type: ignore[arg-type]
            self._in_flight_count -= len(submissions)
            self._is_stalled = False
            self._schedule_dispatch()
            self._metrics.observe_batch_duration(time.perf_counter() - start_time)

    async def _decide_isolating_failures(self, submissions: list[Submission]) -> list[DecisionResponse]:
        try:
            responses = await self._executor.decide(submissions)
        except Unavailable:
            raise
        except Exception as error:
            if len(submissions) > 1:  # retry one by one, so that only the faulty submission fails
                return [
                    (await self._decide_isolating_failures([submission]))[0] for submission in submissions
                ]
            log_failure("decision_failed", error)
            return [LendscoreError("The application could not be decided.", code="internal_error")]
        if self.is_failing and any(isinstance(response, bytes) for response in responses):
            self.is_failing = False
            log_event("commits_recovered")
        return responses

    def _handle_timeout(self) -> None:
        """Fail all requests after `DATABASE_TIMEOUT_SECONDS`, and reject new ones until a batch ends."""
        self._is_stalled = True
        self._fail_batches(build_timeout_error(), *self._running_batches.values())

    def _fail_batches(self, error: Unavailable, *batches: list[PendingRequest]) -> None:
        """Deliver `error` to `batches`, and to the queued requests so that they await no second failure."""
        failed_requests, self._pending, self._queued_count, self.is_failing = self._pending, deque(), 0, True
        for batch in batches:
            failed_requests += batch
            batch.clear()
        for _, on_result in failed_requests:
            on_result(error)

    async def close(self) -> None:
        if self._running_batches:
            await asyncio.wait(self._running_batches, timeout=DATABASE_TIMEOUT_SECONDS)
        self._executor.close()

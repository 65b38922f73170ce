"""Making decisions with past timestamps and without a server, to build a simulated history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from app.services.context import Context
from app.services.event_loop_thread import EventLoopThread
from app.services.online_scoring.executor import DecisionExecutor
from app.services.online_scoring.metrics import ServerMetrics
from app.services.online_scoring.schemas import DecisionResponse, Submission
from app.services.registry.live_products import LiveProductCache

DecideFunction = Callable[[Sequence[Submission], datetime | None], list[DecisionResponse]]


@contextmanager
def open_backdated_executor(context: Context) -> Iterator[DecideFunction]:
    executor = DecisionExecutor(context, LiveProductCache(context), ServerMetrics())
    with EventLoopThread(executor.close) as loop:
        yield lambda submissions, decided_at: loop.run_coroutine(executor.decide(submissions, decided_at))

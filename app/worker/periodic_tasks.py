"""Maintenance tasks that a worker runs between jobs."""

import time
from collections.abc import Callable
from functools import partial

from app.services.challenger.extracts import extend_extracts
from app.services.context import Context
from app.services.jobs.job_queue import remove_stale_uploads
from app.services.monitoring.alert_events import record_alert_events
from app.services.monitoring.daily_aggregates import update_daily_aggregates

TASK_INTERVALS: dict[Callable[[Context], object], float] = {  # seconds between runs
    remove_stale_uploads: 3600,
    update_daily_aggregates: 3600,
    partial(update_daily_aggregates, days=2): 30,
    extend_extracts: 30,
    record_alert_events: 600,
}


class PeriodicTaskScheduler:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._next_run_times = dict.fromkeys(TASK_INTERVALS, 0.0)

    def run_due_tasks(self) -> None:
        for task, interval_seconds in TASK_INTERVALS.items():
            if time.monotonic() >= self._next_run_times[task]:
                self._next_run_times[task] = time.monotonic() + interval_seconds
                task(self._context)

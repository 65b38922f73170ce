"""Claim jobs sequentially, and renew each job's lease while a subprocess runs it."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress

from app.child_processes import ChildProcess, ChildTerminated
from app.errors import TooLarge, Unavailable
from app.logs import log_event, log_failure
from app.services.context import Context
from app.services.jobs import leases
from app.services.jobs.leases import Lease
from app.worker.job_process import run_job_process
from app.worker.periodic_tasks import PeriodicTaskScheduler
from app.worker.webhook_dispatcher import run_webhook_dispatcher

POLL_INTERVAL_SECONDS = 0.5


def run_worker(context: Context, stop_event: threading.Event) -> None:
    with run_webhook_dispatcher(context):
        _run_jobs(context, stop_event)


def _run_jobs(context: Context, stop_event: threading.Event) -> None:
    scheduler = PeriodicTaskScheduler(context)
    is_failing = False
    while not stop_event.is_set():
        try:
            if lease := leases.claim_job(context):
                _supervise_job(context, lease, stop_event)
            else:
                scheduler.run_due_tasks()
            is_failing = False
        except Exception as error:  # an outage must not terminate the worker
            if not is_failing:
                log_failure("worker_failed", error)
            is_failing = True
        stop_event.wait(POLL_INTERVAL_SECONDS)


def _supervise_job(context: Context, lease: Lease, stop_event: threading.Event) -> None:
    log_event("job_started", job_id=lease.job_id, attempt=lease.attempt)
    child, settings = ChildProcess(is_low_priority=True), context.settings
    with ThreadPoolExecutor(1) as executor:
        call = executor.submit(
            list, child.iter_call(run_job_process, (settings, lease), settings.max_child_memory_mb)
        )
        try:
            while not call.done() and not stop_event.is_set():
                with suppress(Unavailable):  # the job can survive a short database outage
                    if not leases.renew_lease(context, lease):
                        break
                wait([call], POLL_INTERVAL_SECONDS)
        finally:
            was_interrupted = not call.done()
            child.kill()
    child.close()
    error = None if was_interrupted else call.exception()
    if error:
        log_failure("job_process_failed", error, job_id=lease.job_id, attempt=lease.attempt)
    if was_interrupted:  # this changes nothing if the job was cancelled or its lease was lost
        leases.requeue_job(context, lease)
    elif isinstance(error, TooLarge):  # another attempt would reach the same memory limit
        leases.fail_job(context, lease, error.message)
    else:
        leases.release_lease(context, lease, error.message if isinstance(error, ChildTerminated) else None)
    log_event("job_ended", job_id=lease.job_id, attempt=lease.attempt)


@contextmanager
def run_worker_thread(context: Context) -> Iterator[None]:
    stop_event = threading.Event()
    thread = threading.Thread(target=run_worker, args=(context, stop_event), name="worker", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join(timeout=10)

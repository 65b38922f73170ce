"""Job leases: claiming, renewing and releasing them, and finishing the job."""

from typing import NamedTuple

from app.clock import get_current_time
from app.services.context import Context
from app.storage import events, jobs
from app.storage.database import Connection
from app.storage.jobs import JobStatus

MAX_ATTEMPTS = 3


class Lease(NamedTuple):
    job_id: str
    attempt: int


def claim_job(context: Context) -> Lease | None:
    with context.database.read() as connection:  # an idle worker takes no write lock
        if jobs.find_next_due_job(connection) is None:
            return None
    with context.database.write() as connection:
        job = jobs.claim_job(connection)
        if job is None:
            return None
        lease = Lease(job.id, job.attempt)
        if job.attempt <= MAX_ATTEMPTS:
            return lease
        error = f"Training stopped {MAX_ATTEMPTS} times without finishing. Check the worker's log and memory."
        finish_job_with_error(connection, lease, error)
    return None


def update_job(context: Context, lease: Lease, /, **changes: object) -> bool:
    """Return False if the job has finished or another worker holds its lease."""
    with context.database.write() as connection:
        return jobs.update_leased_job(connection, *lease, **changes)


def renew_lease(context: Context, lease: Lease) -> bool:
    return update_job(context, lease, leased_until=get_current_time() + jobs.LEASE_DURATION)


def requeue_job(context: Context, lease: Lease) -> None:
    """Undo the claim after a clean stop, so that it uses no attempt. The job's process must have exited."""
    update_job(
        context, lease, status="queued", attempt=lease.attempt - 1, progress=0, step="Waiting for a worker"
    )


def release_lease(context: Context, lease: Lease, failure: str | None = None) -> None:
    """If the job is unfinished, let any worker retry it, or fail it with `failure` after the last attempt."""
    if failure and lease.attempt >= MAX_ATTEMPTS:
        fail_job(context, lease, f"Training stopped {MAX_ATTEMPTS} times without finishing. {failure}")
    else:
        update_job(context, lease, leased_until=get_current_time(), step="Waiting for a worker")


def fail_job(context: Context, lease: Lease, error: str) -> None:
    with context.database.write() as connection:
        finish_job_with_error(connection, lease, error)


def finish_job(connection: Connection, lease: Lease, status: JobStatus, **changes: object) -> bool:
    is_finished = jobs.update_leased_job(
        connection, *lease, status=status, step=status.capitalize(), finished_at=get_current_time(), **changes
    )
    if is_finished and (job := jobs.find_job(connection, lease.job_id)):
        events.record_event(connection, "job.finished", job.product, {"job_id": job.id, "status": status})
    return is_finished


def finish_job_with_error(connection: Connection, lease: Lease, error: str) -> None:
    """Record `error`. The status is "succeeded" if the job had stored its versions, and "failed" otherwise."""
    job = jobs.find_job(connection, lease.job_id)
    if job and job.result is not None:
        finish_job(
            connection, lease, "succeeded", progress=1, error=f"The models were stored. After that: {error}"
        )
    else:
        finish_job(connection, lease, "failed", error=error)

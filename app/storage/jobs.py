"""Training jobs, one leased row each. `attempt` is the fencing token against a worker that lost its lease."""

import uuid
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, TypedDict

from pydantic import JsonValue
from sqlalchemy import JSON, Column, Executable, Float, Index, Integer, Table, Text, exists, select, text

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]

LEASE_DURATION = timedelta(seconds=10)
UNFINISHED_STATUSES = ("queued", "running")
_CLAIM_LOCK_ID = 0x6A6F6273

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("product", Text, nullable=False),
    Column("request", JSON, nullable=False),
    Column("status", Text, nullable=False),
    Column("progress", Float, nullable=False),
    Column("step", Text, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("leased_until", UtcDateTime),
    Column("result", JSON),
    Column("error", Text),
    Column("created_by", Text, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
    Column("finished_at", UtcDateTime),
    Index("jobs_by_status", "status", "product"),
)


class JobRequest(TypedDict):
    """The content of `jobs.request`. A job queued by an earlier release must still run."""

    order: dict[str, JsonValue]
    file: str | None  # file id
    rejects: str | None  # file id


class JobRow(NamedTuple):
    id: str
    product: str
    request: JobRequest
    status: JobStatus
    progress: float
    step: str
    attempt: int
    leased_until: datetime | None
    result: Mapping[str, object] | None  # the training result, set in the transaction that stores the models
    error: str | None
    created_by: str
    created_at: datetime
    finished_at: datetime | None


def _fetch_jobs(connection: Connection, statement: Executable) -> list[JobRow]:
    return [JobRow(*row) for row in connection.execute(statement)]


def _fetch_job(connection: Connection, statement: Executable) -> JobRow | None:
    return next(iter(_fetch_jobs(connection, statement)), None)


def add_job(connection: Connection, product: str, request: JobRequest, actor: str) -> str:
    job_id = str(uuid.uuid4())
    connection.execute(
        jobs.insert().values(
            id=job_id,
            product=product,
            request=request,
            created_by=actor,
            created_at=get_current_time(),
            status="queued",
            progress=0,
            step="Waiting for a worker",
            attempt=0,
        )
    )
    return job_id


def find_job(connection: Connection, job_id: str) -> JobRow | None:
    return _fetch_job(connection, select(jobs).where(jobs.c.id == job_id))


def list_jobs(connection: Connection, product: str | None, limit: int) -> list[JobRow]:
    query = select(jobs).order_by(jobs.c.created_at.desc()).limit(limit)
    return _fetch_jobs(connection, query if product is None else query.where(jobs.c.product == product))


def list_unfinished_jobs(connection: Connection) -> list[JobRow]:
    return _fetch_jobs(connection, select(jobs).where(jobs.c.status.in_(UNFINISHED_STATUSES)))


def find_next_due_job(connection: Connection) -> JobRow | None:
    """Return the oldest job whose lease has expired, or that is queued for a product with no running job."""
    other_jobs = jobs.alias()
    has_running_job = exists().where(other_jobs.c.product == jobs.c.product, other_jobs.c.status == "running")
    is_lease_expired = (jobs.c.status == "running") & (jobs.c.leased_until < get_current_time())
    query = select(jobs).where(is_lease_expired | ((jobs.c.status == "queued") & ~has_running_job))
    return _fetch_job(connection, query.order_by(jobs.c.created_at).limit(1))


def claim_job(connection: Connection) -> JobRow | None:
    # Serialize claims: row locks alone would let two workers start different jobs of one product.
    if connection.dialect.name == "postgresql":
        connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _CLAIM_LOCK_ID})
    due_job = find_next_due_job(connection)
    if due_job is None:
        return None
    # Its worker may have renewed the lease, or an analyst cancelled it, since it was read.
    update = jobs.update().where(
        jobs.c.id == due_job.id,
        jobs.c.status == due_job.status,
        jobs.c.leased_until.is_not_distinct_from(due_job.leased_until),
    )
    update = update.values(
        status="running",
        attempt=due_job.attempt + 1,
        leased_until=get_current_time() + LEASE_DURATION,
        progress=0,
    )
    return _fetch_job(connection, update.returning(jobs))


def update_leased_job(connection: Connection, job_id: str, attempt: int, /, **changes: object) -> bool:
    """Return False if the job was cancelled or another worker holds its lease."""
    update = jobs.update().where(jobs.c.id == job_id, jobs.c.attempt == attempt, jobs.c.status == "running")
    return connection.execute(update.values(changes)).rowcount == 1


def cancel_job(connection: Connection, job_id: str) -> bool:
    """Return False if the job has finished or has stored its versions."""
    update = jobs.update().where(
        jobs.c.id == job_id, jobs.c.status.in_(UNFINISHED_STATUSES), jobs.c.result.is_(None)
    )
    update = update.values(status="cancelled", step="Cancelled", finished_at=get_current_time())
    return connection.execute(update).rowcount == 1

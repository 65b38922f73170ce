"""Queueing, reading and cancelling training jobs."""

from datetime import timedelta
from typing import IO, cast

from app.clock import format_timestamp, get_current_time
from app.errors import Conflict, FieldError, InvalidInput, NotFound
from app.schema.validation import sanitise_name
from app.services.context import Context
from app.services.identifiers import is_uuid, parse_product_name
from app.services.jobs.schemas import Job
from app.services.training.schemas import TrainingOrder, TrainingResult
from app.services.training.spec_resolution import resolve_spec
from app.storage import audit, events, files, jobs, registry
from app.storage.database import Connection
from app.storage.jobs import JobRequest, JobRow

UPLOAD_RETENTION = timedelta(days=1)


def store_upload(context: Context, name: str, content: bytes | IO[bytes]) -> str:
    return files.save_file(context.database, sanitise_name(name), content)


def check_order(context: Context, order: TrainingOrder, *, has_file: bool) -> None:
    """Raise `InvalidInput` for the errors in `order` that can be detected without reading the file."""
    with context.database.read() as connection:
        product_exists = registry.find_product(connection, parse_product_name(order.product)) is not None
    if not has_file and not product_exists:
        raise InvalidInput.from_field_errors(FieldError("file", "is required for a product's first model"))
    order.build_train_options(resolve_spec(context, order))


def enqueue_job(
    context: Context,
    order: TrainingOrder,
    actor: str,
    file_id: str | None = None,
    rejects_id: str | None = None,
) -> Job:
    """Queue `order`, which must have passed `check_order`. The ids come from `store_upload`."""
    request: JobRequest = {"order": order.model_dump(mode="json"), "file": file_id, "rejects": rejects_id}
    with context.database.write() as connection:
        job_id = jobs.add_job(connection, parse_product_name(order.product), request, actor)
        return _serialize_job(_get_job_row(connection, job_id))


def _get_job_row(connection: Connection, job_id: str) -> JobRow:
    job = jobs.find_job(connection, job_id) if is_uuid(job_id) else None
    if job is None:
        raise NotFound("There is no such job.", code="unknown_job")
    return job


def _serialize_job(job: JobRow) -> Job:
    return {
        "job_id": job.id,
        "product": job.product,
        "status": job.status,
        "progress": job.progress,
        "step": job.step,
        "attempt": job.attempt,
        "result": cast(TrainingResult | None, job.result),
        "error": job.error,
        "created_by": job.created_by,
        "created_at": format_timestamp(job.created_at),
        "finished_at": format_timestamp(job.finished_at) if job.finished_at else None,
    }


def get_job(context: Context, job_id: str) -> Job:
    with context.database.read() as connection:
        return _serialize_job(_get_job_row(connection, job_id))


def list_jobs(context: Context, product: str | None = None, limit: int = 50) -> list[Job]:
    with context.database.read() as connection:
        return [
            _serialize_job(job)
            for job in jobs.list_jobs(connection, parse_product_name(product) if product else None, limit)
        ]


def cancel_job(context: Context, job_id: str, actor: str) -> Job:
    with context.database.write() as connection:
        job = _get_job_row(connection, job_id)
        if not jobs.cancel_job(connection, job.id):
            raise Conflict("The job has already ended, or has stored its models.", code="job_ended")
        audit.record_event(connection, actor, "job.cancel", job.product, job_id=job.id)
        events.record_event(
            connection, "job.finished", job.product, {"job_id": job.id, "status": "cancelled"}
        )
        return _serialize_job(_get_job_row(connection, job_id))


def remove_stale_uploads(context: Context, older_than: timedelta = UPLOAD_RETENTION) -> int:
    """Delete old uploads and files orphaned by killed jobs, and return their count. Runs' files are permanent."""
    with context.database.read() as connection:
        referenced_ids = {
            file_id
            for job in jobs.list_unfinished_jobs(connection)
            for file_id in (job.request["file"], job.request["rejects"])
        }
        stale_ids = (
            set(files.list_temporary_files(connection, get_current_time() - older_than)) - referenced_ids
        )
    for file_id in stale_ids:
        with context.database.write() as connection:
            files.delete_files(connection, [file_id])
    return len(stale_ids)

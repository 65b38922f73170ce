"""Going back from a finished job to its upload, and training it again."""

from app.errors import Conflict
from app.services.context import Context
from app.services.jobs import job_queue
from app.services.jobs.schemas import Job
from app.services.training.drafts import find_upload_name, load_draft
from app.services.training.schemas import TrainingOrder
from app.storage import jobs, registry
from app.storage.jobs import JobRequest


def _load_request(context: Context, job: Job) -> JobRequest:
    with context.database.read() as connection:
        row = jobs.find_job(connection, job["job_id"])
    assert row is not None, "jobs are never deleted"
    return row.request


def find_draft_upload(context: Context, job: Job) -> str | None:
    """Return the id of the job's upload, if it is still stored and was prepared in the console."""
    upload_id = _load_request(context, job)["file"]
    has_draft = upload_id and find_upload_name(context, upload_id) and load_draft(context, upload_id).form
    return upload_id if has_draft else None


def is_awaiting_confirmation(context: Context, job: Job) -> bool:
    """Return whether the job's columns may be protected, and its product has no live model and no later run."""
    result = job["result"]
    if result is None or not result.get("doubtful_columns"):
        return False
    with context.database.read() as connection:
        product = registry.get_product(connection, job["product"])
    versions = [model["version"] for model in result["models"]]
    return product.live_version is None and product.latest_version in versions


def confirm_columns(context: Context, job: Job, actor: str) -> Job:
    """Queue the job's request again with `protected_checked`; on its stored loans if the upload has expired."""
    if not is_awaiting_confirmation(context, job):
        raise Conflict("This job's model is not waiting for its columns to be confirmed.")
    request = _load_request(context, job)
    if request["rejects"] and not find_upload_name(context, request["rejects"]):
        raise Conflict(
            "This job's file of rejected applications is no longer stored. Upload both files again."
        )
    order = TrainingOrder.model_validate(request["order"])
    upload_id = request["file"] if find_upload_name(context, request["file"]) else None
    changes: dict[str, object] = {
        "options": (order.options if upload_id else {}) | {"protected_checked": True}
    }
    order = order.model_copy(update=changes if upload_id else changes | {"spec": None})
    job_queue.check_order(context, order, has_file=upload_id is not None)
    return job_queue.enqueue_job(context, order, actor, upload_id, request["rejects"])

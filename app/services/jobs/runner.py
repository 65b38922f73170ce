"""One attempt at a training job, in the worker's subprocess."""

import re
from contextlib import suppress
from typing import cast

from app.errors import LendscoreError, Unavailable
from app.logs import log_failure
from app.services.context import Context
from app.services.jobs import leases
from app.services.jobs.leases import Lease
from app.services.training.pipeline import Upload, add_assessment, train_product
from app.services.training.schemas import TrainingOrder, TrainingResult
from app.storage import files, jobs
from app.storage.database import Connection

# A job's error is stored permanently, so it keeps no cell. Messages quote cells, and a cell can contain quotes,
# so this matches from the first quote that does not open a name to the last quote.
_QUOTED_CELLS_PATTERN = re.compile(r"(?<!\w)(?<!column )(?<!mean )(?<![Ss]heet )(?<![Pp]roduct )'.*'(?!\w)")


class _LeaseLost(Exception):
    """The job was cancelled, or another worker holds its lease."""


def _load_upload(context: Context, file_id: str | None) -> Upload | None:
    if file_id is None:
        return None
    with context.database.read() as connection:
        return Upload(files.get_file_metadata(connection, file_id).name, files.load_file(connection, file_id))


def run_job(context: Context, lease: Lease) -> None:
    def report_progress(fraction: float, step: str) -> None:
        with suppress(Unavailable):
            if not leases.update_job(context, lease, progress=round(fraction, 3), step=step):
                raise _LeaseLost

    def save_result(connection: Connection, result: TrainingResult) -> None:
        """Save `result` in the transaction that stores the versions, so that a retry does not train again."""
        if not jobs.update_leased_job(
            connection, *lease, progress=0.98, step="Checking the gates", result=result
        ):
            raise _LeaseLost

    try:
        with context.database.read() as connection:
            job = jobs.find_job(connection, lease.job_id)
        assert job is not None
        if job.result is None:
            order = TrainingOrder.model_validate(job.request["order"])
            source = _load_upload(context, job.request["file"])
            rejects = _load_upload(context, job.request["rejects"])
            result = train_product(
                context, order, source, rejects, job.created_by, report_progress, on_commit=save_result
            )
        else:
            result = add_assessment(context, cast(TrainingResult, job.result))
        with context.database.write() as connection:
            leases.finish_job(connection, lease, "succeeded", progress=1, result=result)
    except _LeaseLost:
        return
    except Unavailable as error:  # a database outage, not a job error: leave the job for another attempt
        log_failure("job_interrupted", error, job_id=lease.job_id)
    except Exception as error:
        message = "Training failed unexpectedly. See the worker's log for the location of the error."
        if isinstance(error, LendscoreError):
            message = _QUOTED_CELLS_PATTERN.sub("[value withheld]", error.message)
        else:
            log_failure("job_failed", error, job_id=lease.job_id)
        leases.fail_job(context, lease, message)

"""The entry point of the subprocess that runs one attempt at a job."""

from app.services.context import open_context
from app.services.jobs.leases import Lease
from app.settings import Settings
lazy from app.services.jobs.runner import run_job  # only the subprocess loads the training libraries


def run_job_process(settings: Settings, lease: Lease) -> None:
    run_job(open_context(settings), lease)

"""Training jobs as the API and the console show them."""

from typing import Annotated, TypedDict

from pydantic import Field

from app.services.training.schemas import TrainingResult
from app.storage.jobs import JobStatus


class JobProgress(TypedDict):
    status: JobStatus
    progress: Annotated[float, Field(description="From 0 to 1.")]
    step: str


class Job(JobProgress):
    job_id: str
    product: str
    attempt: int
    result: Annotated[TrainingResult | None, Field(description="As `lendscore train --json` prints.")]
    error: str | None
    created_by: str
    created_at: str
    finished_at: str | None


class JobList(TypedDict):
    jobs: list[Job]

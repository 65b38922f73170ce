"""Retraining, as a job that a worker runs."""

from typing import Annotated, Any

from fastapi import Form, Query, Response, UploadFile
from pydantic import Field, create_model

from app.errors import FieldError, InvalidInput
from app.http.guards import Analyst, ContextDependency, UploadingAnalyst, create_guarded_router
from app.schema.data_options import PUBLIC_SPEC_OPTIONS, DataOption
from app.schema.spec import ReadOptions, Spec
from app.schema.validation import MAX_TOML_CHARACTERS
from app.services.context import Context
from app.services.jobs import job_queue
from app.services.jobs.schemas import Job, JobList
from app.services.training.schemas import TrainingOrder

router = create_guarded_router("Training", "/admin")


def _build_form_field(option: DataOption) -> Any:
    """Return the (annotation, default) of `option`. `Spec` checks its range once the options are applied."""
    if option.is_repeatable:
        return list[str], []
    if option.value_type is bool:
        return bool, False
    annotation: Any = Spec.model_fields[option.name].annotation
    return annotation | None, None


DataOptionsForm = create_model(
    "DataOptionsForm",
    __base__=ReadOptions,
    **{option.name: _build_form_field(option) for option in PUBLIC_SPEC_OPTIONS},
)


class RetrainForm(DataOptionsForm):
    product: str
    file: UploadFile | None = Field(
        default=None, description="Without it: the stored data plus recorded outcomes."
    )
    spec: UploadFile | str | None = Field(
        default=None, description="Without it or a target: the stored spec."
    )
    rejects: UploadFile | None = Field(
        default=None, description="Refused applications, for reject inference."
    )
    logged_rejects: bool = Field(default=False, description="Use logged rejections for reject inference.")
    model: list[str] = Field(default=[], description="Families to train; all unless given.")
    set: list[str] = Field(default=[], description="Settings such as svm.kernel=poly.")
    seed: int = Field(default=0, ge=0, lt=2**31)


def read_spec_text(spec: UploadFile | str | None) -> str | None:
    if spec is None or isinstance(spec, str):
        return spec
    try:
        return spec.file.read(4 * MAX_TOML_CHARACTERS + 4).decode()
    except UnicodeDecodeError:
        raise InvalidInput.from_field_errors(FieldError("spec", "must be UTF-8 text")) from None


def _store_optional_upload(context: Context, upload: UploadFile | None) -> str | None:
    if upload is None:
        return None
    return job_queue.store_upload(context, upload.filename or "upload", upload.file)


@router.post("/retrain", name="retrain", status_code=202)
def create_training_job(
    principal: UploadingAnalyst,
    context: ContextDependency,
    form: Annotated[RetrainForm, Form(media_type="multipart/form-data")],
    response: Response,
) -> Job:
    """Queue a training job. Its result is a candidate, unless it is the product's first model."""
    order = TrainingOrder(
        product=form.product,
        spec=read_spec_text(form.spec),
        options={name: getattr(form, name) for name in DataOptionsForm.model_fields},
        families=tuple(form.model),
        settings=tuple(form.set),
        seed=form.seed,
        logged_rejects=form.logged_rejects,
    )
    job_queue.check_order(context, order, has_file=form.file is not None)
    job = job_queue.enqueue_job(
        context,
        order,
        principal.name,
        _store_optional_upload(context, form.file),
        _store_optional_upload(context, form.rejects),
    )
    response.headers["Location"] = f"/admin/jobs/{job['job_id']}"
    return job


@router.get("/jobs")
def list_jobs(
    _: Analyst,
    context: ContextDependency,
    product: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 50,
) -> JobList:
    """The latest jobs, newest first."""
    return {"jobs": job_queue.list_jobs(context, product, limit)}


@router.get("/jobs/{job_id}")
def get_job(_: Analyst, context: ContextDependency, job_id: str) -> Job:
    """A job's status, progress and result."""
    return job_queue.get_job(context, job_id)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(principal: Analyst, context: ContextDependency, job_id: str) -> Job:
    """Stop a queued or running job. It stores nothing."""
    return job_queue.cancel_job(context, job_id, principal.name)

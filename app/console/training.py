"""Uploading past loans, checking how they were read, and monitoring the training job."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from fastapi import Response

from app.child_processes import ChildTerminated
from app.console.guards import Analyst, UploadingAnalyst, create_console_router
from app.console.training_form import EDITABLE_FIELD_KEYS, restore_draft
from app.console.training_messages import reword_error
from app.errors import FieldError, InvalidInput, LendscoreError, TooLarge
from app.estimators.families import FAMILIES
from app.schema.data_options import READ_OPTIONS, SPEC_OPTIONS
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.jobs import job_queue, resubmission
from app.services.jobs.schemas import JobProgress
from app.services.registry.versions import list_models
from app.services.training.corrections import UploadChoices, format_spec
from app.services.training.drafts import TrainingDraft, find_upload_name, load_draft, update_draft
from app.services.training.previews import UploadPreview, preview_upload
from app.services.training.schemas import TrainingOrder

router = create_console_router("/training")
_OUTCOME_OPTIONS = ("target", "bad", "good")
_UNSTORED_FORM_NAMES = ("csrf", "bins", "remove_rejects")


def _check_upload_form(product: str, has_file: bool) -> str:
    """Return the product name."""
    product = parse_product_name(product)
    if not has_file:
        raise InvalidInput.from_field_errors(FieldError("file", "choose a file of past loans"))
    return product


@router.get("")
def show_training(request_context: Analyst, train: str | None = None, retrain: bool = False) -> Response:
    """`train` or `retrain` is set by a form that was refused, whose check is repeated to show its error."""
    error = None
    try:
        if train is not None:
            _check_upload_form(train, has_file=False)
        if retrain:
            order = TrainingOrder(product=request_context.product)
            job_queue.check_order(request_context.context, order, has_file=False)
    except InvalidInput as form_error:
        error = form_error
    jobs = job_queue.list_jobs(request_context.context, limit=20)
    return request_context.render_page("training", reword_error(error), jobs=jobs, typed_product=train)


@router.post("/uploads")
def upload_loans(request_context: UploadingAnalyst) -> Response:
    product, upload = request_context.get_form_value("product"), request_context.get_upload("file")
    try:
        product = _check_upload_form(product, upload is not None)
    except InvalidInput:
        return request_context.redirect("/training", train=product[:200])
    assert upload is not None
    upload_id = job_queue.store_upload(request_context.context, *upload)
    return request_context.redirect(f"/training/uploads/{upload_id}", train=product)


def _check_training_request(context: Context, preview: UploadPreview, draft: TrainingDraft) -> TrainingOrder:
    """Return the order to queue, or raise the reason why Train cannot start."""
    if preview.error:
        raise preview.error
    if preview.order is None:
        raise InvalidInput("Choose the outcome column, and tick which of its values are bad.")
    if not preview.order.families:
        raise InvalidInput.from_field_errors(FieldError("families", "choose at least one"))
    if draft.rejects_id and not find_upload_name(context, draft.rejects_id):
        raise InvalidInput.from_field_errors(FieldError("rejects", "the file is no longer stored"))
    job_queue.check_order(context, preview.order, has_file=True)
    return preview.order


def _list_field_rows(preview: UploadPreview, choices: UploadChoices) -> Sequence[Mapping[str, object]]:
    """Return the field descriptions or, if loading failed, only the names, so that they can still be corrected."""
    if preview.summary:
        return preview.summary["fields"]
    corrected_names = (name for key in EDITABLE_FIELD_KEYS for name in choices.corrections[key])
    columns = (column for column in preview.columns if column != preview.target)
    return [{"name": name} for name in dict.fromkeys([*columns, *corrected_names])]


@router.get("/uploads/{upload_id}")
def prepare_training(request_context: Analyst, upload_id: str, train: str) -> Response:
    """Preview the upload with its draft. The form is resubmitted after each change until the user presses Train."""
    context = request_context.context
    draft = load_draft(context, upload_id)
    choices = restore_draft(request_context, draft, train)
    preview = preview_upload(context, upload_id, choices)
    if request_context.get_form_value("action") == "train":
        try:
            _check_training_request(context, preview, draft)
        except LendscoreError as error:
            preview.error = error
    return request_context.render_page(
        "prepare",
        reword_error(preview.error),
        preview=preview,
        field_rows=_list_field_rows(preview, choices),
        order=choices.order,
        upload_id=upload_id,
        draft=draft,
        rejects_name=find_upload_name(context, draft.rejects_id),
        families=FAMILIES,
        has_corrections=any(choices.corrections.values()),
        read_option_names=[option.name for option in READ_OPTIONS],
        advanced_option_names=[option.name for option in SPEC_OPTIONS if option.name not in _OUTCOME_OPTIONS],
    )


@router.post("/uploads/{upload_id}")
def submit_training_form(request_context: UploadingAnalyst, upload_id: str, train: str) -> Response:
    """Store the form as the upload's draft. Then queue the job, open a field's bins, or show the form again."""
    context, path = request_context.context, f"/training/uploads/{upload_id}"
    action, field = request_context.get_form_value("action"), request_context.get_form_value("bins")
    rejects = request_context.get_upload("rejects")
    rejects_id = job_queue.store_upload(context, *rejects) if rejects else None

    def save_form(draft: TrainingDraft) -> None:
        names = (name for name in request_context.form if name not in _UNSTORED_FORM_NAMES)
        draft.form = {name: request_context.get_form_values(name) for name in names}
        if rejects_id or request_context.get_form_value("remove_rejects"):
            draft.rejects_id = rejects_id
        if action == "discard_bins":
            draft.manual_bins = {}

    draft = update_draft(context, upload_id, save_form)
    choices = restore_draft(request_context, draft, train)
    if field:
        return request_context.redirect(f"{path}/bins", train=train, field=field)
    if action == "train":
        with suppress(InvalidInput, TooLarge, ChildTerminated):  # `prepare_training` shows the error
            order = _check_training_request(context, preview_upload(context, upload_id, choices), draft)
            job = job_queue.enqueue_job(
                context, order, request_context.caller.name, upload_id, draft.rejects_id
            )
            return request_context.redirect(f"/training/jobs/{job['job_id']}")
    return request_context.redirect(path, train=train)


@router.get("/uploads/{upload_id}/spec.toml")
def download_spec(request_context: Analyst, upload_id: str, train: str) -> Response:
    choices = restore_draft(request_context, load_draft(request_context.context, upload_id), train)
    headers = {"Content-Disposition": f'attachment; filename="{choices.order.product}-spec.toml"'}
    content = format_spec(choices.build_spec(request_context.context))
    return Response(content, media_type="application/toml", headers=headers)


@router.post("/retrain")
def start_retraining(request_context: Analyst) -> Response:
    order = TrainingOrder(
        product=request_context.product, logged_rejects=bool(request_context.get_form_value("logged_rejects"))
    )
    try:
        job_queue.check_order(request_context.context, order, has_file=False)
    except InvalidInput:
        return request_context.redirect("/training", retrain="true")
    job = job_queue.enqueue_job(request_context.context, order, request_context.caller.name)
    return request_context.redirect(f"/training/jobs/{job['job_id']}")


@router.get("/jobs/{job_id}")
def show_job(request_context: Analyst, job_id: str) -> Response:
    job = job_queue.get_job(request_context.context, job_id)
    if job["product"] in request_context.products:
        request_context.selected_product = job["product"]
    versions = [model["version"] for model in job["result"]["models"]] if job["result"] else []
    models = list_models(request_context.context, job["product"])["models"] if versions else []
    return request_context.render_page(
        "job",
        job=job,
        models=[model for model in models if model["version"] in versions],
        upload_id=resubmission.find_draft_upload(request_context.context, job),
        is_awaiting_confirmation=resubmission.is_awaiting_confirmation(request_context.context, job),
    )


@router.post("/jobs/{job_id}/confirm")
def confirm_job_columns(request_context: Analyst, job_id: str) -> Response:
    job = job_queue.get_job(request_context.context, job_id)
    new_job = resubmission.confirm_columns(request_context.context, job, request_context.caller.name)
    return request_context.redirect(f"/training/jobs/{new_job['job_id']}")


@router.get("/jobs/{job_id}/progress")
def get_job_progress(request_context: Analyst, job_id: str) -> JobProgress:
    job = job_queue.get_job(request_context.context, job_id)
    return {"status": job["status"], "progress": job["progress"], "step": job["step"]}


@router.post("/jobs/{job_id}/cancel")
def cancel_job(request_context: Analyst, job_id: str) -> Response:
    job_queue.cancel_job(request_context.context, job_id, request_context.caller.name)
    return request_context.redirect(f"/training/jobs/{job_id}")

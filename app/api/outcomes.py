"""Recording outcomes, as JSON or as a file."""

from fastapi import Request
from pydantic import JsonValue
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from app.errors import FieldError, InvalidInput
from app.http.body_limits import MAX_BATCH_BODY_BYTES, read_body
from app.http.forms import is_multipart
from app.http.guards import (
    ServerStateDependency,
    UploadingAnalyst,
    create_guarded_router,
)
from app.schema.spec import ReadOptions, parse_read_options
from app.schema.validation import validate_model
from app.services.identifiers import Id
from app.services.outcomes.recording import parse_outcome_list, record_outcome_upload, record_reports
from app.services.outcomes.schemas import OutcomeList, OutcomeRecordingResult, Restore
from app.services.server_state import ServerState

router = create_guarded_router("Outcomes")


class OutcomeForm(ReadOptions):
    product: Id | None = None
    restore: Restore = False


def _build_request_body_schemas() -> dict[str, JsonValue]:
    json_schema, form_schema = OutcomeList.model_json_schema(), OutcomeForm.model_json_schema()
    json_schema["properties"]["outcomes"]["items"] = json_schema.pop("$defs")["Outcome"]
    form_schema["properties"]["file"] = {"type": "string", "format": "binary"}
    example: JsonValue = {"outcomes": [{"application_id": "A-1042", "bad": True}]}
    return {
        "application/json": {"schema": json_schema, "example": example},
        "multipart/form-data": {"schema": form_schema | {"required": ["file"]}},
    }


def _resolve_product_name(server_state: ServerState, requested_name: str | None) -> str:
    return requested_name or server_state.live_products.get_product(None).name


def _record_list(server_state: ServerState, body: bytearray, actor: str) -> OutcomeRecordingResult:
    product, reports, restore = parse_outcome_list(server_state.context, body)
    return record_reports(
        server_state.context, _resolve_product_name(server_state, product), reports, actor, restore
    )


def _record_form(
    server_state: ServerState, fields: dict[str, str | UploadFile], actor: str
) -> OutcomeRecordingResult:
    upload = fields.pop("file", None)
    if not isinstance(upload, UploadFile):
        raise InvalidInput.from_field_errors(FieldError("file", "is required"))
    form = validate_model(OutcomeForm, {name: value for name, value in fields.items() if value != ""}, "body")
    product, options = _resolve_product_name(server_state, form.product), parse_read_options(dict(form))
    return record_outcome_upload(server_state.context, product, upload.file, options, actor, form.restore)


@router.post(
    "/outcomes",
    name="record",
    openapi_extra={"requestBody": {"required": True, "content": _build_request_body_schemas()}},
)
async def submit_outcomes(
    principal: UploadingAnalyst, server_state: ServerStateDependency, request: Request
) -> OutcomeRecordingResult:
    """Record the outcomes of applications. Repeating a request changes nothing."""
    if is_multipart(request):
        async with request.form() as form:
            return await run_in_threadpool(_record_form, server_state, dict(form), principal.name)
    body = await read_body(request.receive, MAX_BATCH_BODY_BYTES)
    return await run_in_threadpool(_record_list, server_state, body, principal.name)

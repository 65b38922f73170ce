"""Model versions: comparing a candidate with the live model, promoting and rolling back."""

from fastapi import Response
from fastapi.responses import HTMLResponse

from app.console.changes import redirect_to_change
from app.console.guards import Admin, Analyst, UploadingAnalyst, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.console.stored_results import load_result, redirect_to_result
from app.errors import Conflict, FieldError, InvalidInput, LendscoreError, NotFound, TooLarge
from app.http.responses import REPORT_HEADERS, build_download_response
from app.http.schemas import Promotion
from app.schema.validation import validate_model
from app.services.approvals.kinds import DefaultProductChange, PromotionChange
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.promotion import roll_back_version
from app.services.evaluation.schemas import ShadowResult
from app.services.evaluation.shadow import run_shadow_comparison
from app.services.portability.exporting import export_model
from app.services.portability.importing import import_model_upload
from app.services.portability.schemas import CardOptions, ExportOptions
from app.services.registry import versions
from app.services.registry.scorecards import export_scorecard_csv

router = create_console_router("/models")


@router.get("")
def show_models(request_context: Analyst) -> Response:
    return request_context.render_page(
        "models", **versions.list_models(request_context.context, request_context.product)
    )


def _render_model_page(
    request_context: ConsoleRequestContext,
    version: int,
    error: LendscoreError | None = None,
    shadow_result: ShadowResult | None = None,
) -> Response:
    model_list = versions.list_models(request_context.context, request_context.product)
    models = {model["version"]: model for model in model_list["models"]}
    live_version = model_list["live"]
    if version not in models:
        raise NotFound("There is no such model version.", code="unknown_version")
    return request_context.render_page(
        "model",
        error,
        model=models[version],
        live=None if live_version is None else models[live_version],
        assessment=None
        if version == live_version
        else assess_candidate(request_context.context, request_context.product, version),
        shadow_result=shadow_result,
        warnings=model_list["warnings"],
    )


@router.get("/import")
def show_import_form(request_context: Analyst) -> Response:
    result, error = load_result(request_context)
    return request_context.render_page("model_import", error, result=result)


@router.post("/import")
def import_model(request_context: UploadingAnalyst) -> Response:
    try:
        if (upload := request_context.get_upload("file")) is None:
            raise InvalidInput.from_field_errors(FieldError("file", "choose a file to import"))
        product = request_context.get_form_value("product")
        overrides = request_context.get_nonempty_values(
            "target", "bad", "score_protected", "protected_checked", "encoding", "decimal", "sheet"
        )
        values = request_context.get_nonempty_values("scale", "spec") | {"overrides": overrides}
        options, data = validate_model(CardOptions, values, "options"), request_context.get_upload("data")
        result = import_model_upload(
            request_context.context,
            product,
            upload[1],
            request_context.caller.name,
            options,
            data[1] if data else None,
        )
    except (InvalidInput, TooLarge) as error:
        return redirect_to_result(request_context, "/models/import", error=error)
    return redirect_to_result(request_context, "/models/import", result)


@router.get("/{version}")
def show_model(request_context: Analyst, version: int) -> Response:
    shadow_result, error = load_result(request_context)
    return _render_model_page(request_context, version, error, shadow_result)


@router.post("/{version}/shadow")
def run_shadow(request_context: Analyst, version: int) -> Response:
    """This is a POST because it reads every logged application, too costly for a link."""
    shadow_result = run_shadow_comparison(request_context.context, request_context.product, version)
    return redirect_to_result(request_context, f"/models/{version}", shadow_result)


@router.get("/{version}/report")
def show_report(request_context: Analyst, version: int) -> Response:
    return HTMLResponse(
        versions.load_model_report(request_context.context, request_context.product, version),
        headers=REPORT_HEADERS,
    )


@router.get("/{version}/card.csv")
def download_scorecard(request_context: Analyst, version: int) -> Response:
    content = export_scorecard_csv(request_context.context, request_context.product, version)
    headers = {"Content-Disposition": f'attachment; filename="{request_context.product}-card-{version}.csv"'}
    return Response(content, media_type="text/csv", headers=headers)


@router.post("/{version}/export")
def download_export(request_context: Analyst, version: int) -> Response:
    """This is a POST because it writes to the audit trail."""
    values = request_context.get_nonempty_values(*ExportOptions.model_fields)
    try:
        options = validate_model(ExportOptions, values, "export")
        file = export_model(
            request_context.context, request_context.product, version, options, request_context.caller.name
        )
    except (InvalidInput, Conflict) as error:
        return redirect_to_result(request_context, f"/models/{version}", error=error)
    return build_download_response(file)


@router.post("/{version}/promote")
def promote_model(request_context: Admin, version: int) -> Response:
    try:
        promotion = validate_model(
            Promotion, request_context.get_nonempty_values("force", "reason"), "promotion"
        )
        change = PromotionChange(
            product=request_context.product, version=version, force_reason=promotion.force_reason
        )
        result = submit_change(request_context.context, change, request_context.caller.name)
    except (InvalidInput, Conflict) as error:
        return redirect_to_result(request_context, f"/models/{version}", error=error)
    if isinstance(result, PendingChange):
        return redirect_to_change(request_context, result)
    request_context.server_state.refresh()
    return request_context.redirect("/models", done="promoted")


@router.post("/{version}/restore")
def roll_back_model(request_context: Admin, version: int) -> Response:
    """Restore `version`. Naming it in the path stops a repeated request from rolling back twice."""
    try:
        roll_back_version(
            request_context.context, request_context.product, version, request_context.caller.name
        )
    except Conflict as error:
        return redirect_to_result(request_context, f"/models/{version}", error=error)
    request_context.server_state.refresh()
    return request_context.redirect("/models", done="rolled-back")


@router.post("/default")
def make_product_default(request_context: Admin) -> Response:
    change = DefaultProductChange(product=request_context.product)
    if pending := submit_change(request_context.context, change, request_context.caller.name):
        return redirect_to_change(request_context, pending)
    request_context.server_state.refresh()
    return request_context.redirect("/models", done="default")

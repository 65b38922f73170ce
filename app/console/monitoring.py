"""The overview, monitoring and outcome upload pages."""

from fastapi import Response

from app.console import charts
from app.console.guards import Analyst, UploadingAnalyst, create_console_router
from app.console.monthly_pack import render_monthly_pack
from app.console.stored_results import load_result, redirect_to_result
from app.errors import FieldError, InvalidInput
from app.http.responses import build_download_response
from app.schema.spec import parse_read_options
from app.schema.validation import validate_model
from app.services.decision_log.schemas import DecisionFilters
from app.services.decision_log.search import search_decisions
from app.services.monitoring.report import build_monitoring_report, get_segment_fields
from app.services.monitoring.schemas import MonitoringPeriod
from app.services.outcomes.recording import record_outcome_upload
from app.services.portability.schemas import ExportedFile
from app.services.registry.versions import list_models

router = create_console_router()


@router.get("/overview")
def show_overview(request_context: Analyst) -> Response:
    live_product = request_context.server_state.live_products.get_product(request_context.product)
    report = build_monitoring_report(request_context.context, request_context.product, MonitoringPeriod())
    model_list = list_models(request_context.context, request_context.product)
    newest_champion = next(model for model in reversed(model_list["models"]) if model["champion"])
    return request_context.render_page(
        "overview",
        live_product=live_product,
        model_warnings=model_list["warnings"],
        report=report,
        charts=charts.render_daily_charts(report) if report["decisions"] else None,
        candidate=newest_champion
        if newest_champion["status"] == "candidate" and newest_champion["version"] > live_product.version
        else None,
        latest_decisions=search_decisions(
            request_context.context, DecisionFilters(product=request_context.product), limit=6
        )["decisions"],
    )


@router.get("/monitoring")
def show_monitoring(request_context: Analyst) -> Response:
    query = request_context.request.query_params
    parameters = request_context.get_query_values(*MonitoringPeriod.model_fields)
    context, product, segment_fields = request_context.context, request_context.product, {}
    try:
        period = validate_model(MonitoringPeriod, parameters, "period")
        segment_fields = get_segment_fields(context, product, period.version)
        report = build_monitoring_report(context, product, period)
    except InvalidInput as error:
        return request_context.render_page(
            "monitoring", error, parameters=parameters, segment_fields=segment_fields, report=None
        )
    segment = next(
        (row for row in report.get("segments", ()) if row["segment"] == query.get("segment")), None
    )
    return request_context.render_page(
        "monitoring",
        report=report,
        segment=segment,
        parameters=parameters,
        segment_fields=segment_fields,
        charts=charts,
    )


@router.get("/monitoring/pack.html")
def download_monthly_pack(request_context: Analyst) -> Response:
    parameters = request_context.get_query_values(*MonitoringPeriod.model_fields)
    period = validate_model(MonitoringPeriod, parameters, "period")
    report = build_monitoring_report(request_context.context, request_context.product, period)
    name = f"{report['product']}-{report['since']}-to-{report['until']}.html"
    content = render_monthly_pack(request_context.context, report, period).encode()
    return build_download_response(ExportedFile(report["product"], report["version"], name, content, []))


@router.get("/outcomes")
def show_outcome_form(request_context: Analyst) -> Response:
    result, error = load_result(request_context)
    return request_context.render_page("outcomes", error, product=request_context.product, result=result)


@router.post("/outcomes")
def upload_outcomes(request_context: UploadingAnalyst) -> Response:
    try:
        upload = request_context.get_upload("file")
        options = parse_read_options(
            request_context.get_nonempty_values("encoding", "decimal", "date_order", "sheet")
        )
        if upload is None:
            raise InvalidInput.from_field_errors(FieldError("file", "choose a file of outcomes"))
        _, file = upload
        result = record_outcome_upload(
            request_context.context,
            request_context.product,
            file,
            options,
            request_context.caller.name,
            bool(request_context.get_form_value("restore")),
        )
    except InvalidInput as error:
        return redirect_to_result(request_context, "/outcomes", error=error)
    return redirect_to_result(request_context, "/outcomes", result)

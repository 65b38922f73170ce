"""Monitoring reports, Prometheus metrics, and the evaluation of candidate models."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST

from app.http.guards import Analyst, ContextDependency, ServerStateDependency, create_guarded_router
from app.schema.date_range import DateRange
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.schemas import GateAssessment, ShadowResult
from app.services.evaluation.shadow import run_shadow_comparison
from app.services.monitoring.gauges import get_gauges
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringPeriod, MonitoringReport, VintageReport
from app.services.monitoring.vintages import build_vintage_report

router = create_guarded_router("Monitoring")


@router.get("/products/{product}/monitoring", name="monitoring")
def read_monitoring_report(
    _: Analyst, context: ContextDependency, product: str, period: Annotated[MonitoringPeriod, Query()]
) -> MonitoringReport:
    """Return volume, drift, protected groups, rules, overrides and performance, by default for the last 30 days."""
    return build_monitoring_report(context, product, period)


@router.get("/products/{product}/vintages", name="vintages")
def read_vintage_report(
    _: Analyst, context: ContextDependency, product: str, period: Annotated[DateRange, Query()]
) -> VintageReport:
    """Return each month's loans with their cumulative arrears by months on book."""
    return build_vintage_report(context, product, period)


@router.get("/admin/products/{product}/models/{version}/assessment", name="assessment")
def read_assessment(_: Analyst, context: ContextDependency, product: str, version: int) -> GateAssessment:
    """Return whether this version passes the promotion gates, and its effect on the approval rate."""
    return assess_candidate(context, product, version)


@router.get("/admin/products/{product}/models/{version}/shadow", name="in_shadow")
def read_shadow_comparison(
    _: Analyst, context: ContextDependency, product: str, version: int, period: Annotated[DateRange, Query()]
) -> ShadowResult:
    """Score logged applications with this version: agreement, swaps, and AUC on the same outcomes."""
    return run_shadow_comparison(context, product, version, period.since, period.until)


@router.get("/metrics", name="metrics", response_class=PlainTextResponse)
def read_metrics(_: Analyst, server_state: ServerStateDependency) -> Response:
    """Return Prometheus metrics for this server process and for each live product."""
    exposition = (
        server_state.metrics.render_exposition() + get_gauges(server_state.context).render_exposition()
    )
    return Response(exposition, media_type=CONTENT_TYPE_LATEST)

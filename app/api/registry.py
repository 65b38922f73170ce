"""Model versions: listing, promotion and rollback."""

from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from app.api.changes import PENDING_RESPONSES, build_pending_response
from app.http.guards import Admin, Analyst, ContextDependency, ServerStateDependency, create_guarded_router
from app.http.responses import REPORT_HEADERS
from app.http.schemas import Promotion
from app.schema.validation import StrictModel
from app.services.approvals.kinds import DefaultProductChange, PromotionChange
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.audit import AuditFilters, AuditPage, list_audit_entries
from app.services.evaluation.promotion import roll_back_version
from app.services.evaluation.schemas import LiveVersionChange, PromotionResult
from app.services.registry import versions
from app.services.registry.schemas import DefaultProduct, ModelVersionList
from app.services.registry.scorecards import export_scorecard_csv

router = create_guarded_router("Registry", "/admin")


class Rollback(StrictModel):
    version: int | None = Field(
        default=None, description="A previously live version. Default: the most recent."
    )


class AuditPageQuery(AuditFilters):
    cursor: int | None = Field(default=None, ge=0, lt=2**31)
    limit: int = Field(default=100, ge=1, le=1000)


@router.get("/products/{product}/models")
def list_models(_: Analyst, context: ContextDependency, product: str) -> ModelVersionList:
    """List every model version with its hold-out metrics."""
    return versions.list_models(context, product)


@router.get("/products/{product}/models/{version}/report", name="report", response_class=HTMLResponse)
def read_report(_: Analyst, context: ContextDependency, product: str, version: int) -> Response:
    """Get the HTML report of the run that trained this version."""
    return HTMLResponse(versions.load_model_report(context, product, version), headers=REPORT_HEADERS)


@router.get(
    "/products/{product}/models/{version}/card",
    name="card",
    response_class=Response,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def read_scorecard(_: Analyst, context: ContextDependency, product: str, version: int) -> Response:
    """Get a scorecard as CSV, on the live policy's scale."""
    return Response(export_scorecard_csv(context, product, version), media_type="text/csv")


@router.post(
    "/products/{product}/models/{version}/promote",
    name="promote",
    response_model=PromotionResult,
    responses=PENDING_RESPONSES,
)
def promote_model(
    principal: Admin,
    server_state: ServerStateDependency,
    product: str,
    version: int,
    promotion: Promotion | None = None,
) -> PromotionResult | Response:
    """Make a version live, if it passes the gates."""
    force_reason = promotion.force_reason if promotion else None
    change = PromotionChange(product=product, version=version, force_reason=force_reason)
    result = submit_change(server_state.context, change, principal.name)
    if isinstance(result, PendingChange):
        return build_pending_response(result)
    server_state.refresh()
    return result


@router.post("/products/{product}/rollback", name="roll_back")
def roll_back_model(
    principal: Admin, server_state: ServerStateDependency, product: str, rollback: Rollback | None = None
) -> LiveVersionChange:
    """Restore a previously live version."""
    result = roll_back_version(
        server_state.context, product, rollback.version if rollback else None, principal.name
    )
    server_state.refresh()
    return result


@router.post(
    "/products/{product}/default",
    name="make_default",
    response_model=DefaultProduct,
    responses=PENDING_RESPONSES,
)
def make_product_default(
    principal: Admin, server_state: ServerStateDependency, product: str
) -> DefaultProduct | Response:
    """Use this product for requests that name no product."""
    if pending := submit_change(server_state.context, DefaultProductChange(product=product), principal.name):
        return build_pending_response(pending)
    server_state.refresh()
    return {"default": server_state.live_products.default_name}


@router.get("/audit", name="audit")
def read_audit_trail(
    _: Analyst, context: ContextDependency, page: Annotated[AuditPageQuery, Query()]
) -> AuditPage:
    """List the audit trail, newest first."""
    return list_audit_entries(context, page, page.cursor, page.limit)

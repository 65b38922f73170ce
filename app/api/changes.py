"""Changes that wait for a second admin, and a product's requirement of approvals."""

from dataclasses import asdict
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import JSONResponse
from pydantic import Field

from app.http.guards import Admin, Analyst, ContextDependency, ServerStateDependency, create_guarded_router
from app.http.schemas import ChangeVerdict
from app.schema.validation import StrictModel
from app.services.approvals import proposals, records
from app.services.approvals.kinds import RequirementChange
from app.services.approvals.schemas import (
    ApprovalRequirement,
    ChangePage,
    ChangeRecord,
    CollectedKey,
    PendingChange,
)

router = create_guarded_router("Approvals", "/admin")
PENDING_RESPONSES: dict[int | str, dict[str, Any]] = {
    202: {
        "model": PendingChange,
        "description": "Approvals are required: the change waits for a second admin.",
    }
}


class ChangePageQuery(StrictModel):
    pending: bool = Field(default=False, description="List only the changes that can still be approved.")
    cursor: int | None = Field(default=None, ge=0, lt=2**31)
    limit: int = Field(default=50, ge=1, le=1000)


class RequirementUpdate(StrictModel):
    required: bool


def build_pending_response(pending: PendingChange) -> Response:
    return JSONResponse(asdict(pending), 202, {"Location": f"/admin/changes/{pending.change_id}"})


@router.put("/products/{product}/approvals", response_model=ApprovalRequirement, responses=PENDING_RESPONSES)
def set_approval_requirement(
    principal: Admin, context: ContextDependency, product: str, update: RequirementUpdate
) -> ApprovalRequirement | Response:
    """Require approvals, at once, or propose to stop requiring them."""
    change = RequirementChange(product=product, required=update.required)
    result = proposals.submit_change(context, change, principal.name)
    return build_pending_response(result) if isinstance(result, PendingChange) else result


@router.get("/changes")
def list_changes(
    _: Analyst, context: ContextDependency, page: Annotated[ChangePageQuery, Query()]
) -> ChangePage:
    """List the proposed changes, newest first."""
    return records.list_changes(context, pending_only=page.pending, cursor=page.cursor, limit=page.limit)


@router.get("/changes/{change_id}")
def get_change(_: Analyst, context: ContextDependency, change_id: int) -> ChangeRecord:
    """Get a change, with its difference and its back-test or gate results."""
    return records.get_change(context, change_id)


@router.post("/changes/{change_id}/approve")
def approve_change(
    principal: Admin,
    server_state: ServerStateDependency,
    change_id: int,
    verdict: ChangeVerdict | None = None,
) -> ChangeRecord:
    """Approve and apply another admin's change."""
    record = proposals.approve_change(
        server_state.context, change_id, principal, verdict.note if verdict else None
    )
    server_state.refresh()
    return record


@router.post("/changes/{change_id}/reject")
def reject_change(
    principal: Admin, context: ContextDependency, change_id: int, verdict: ChangeVerdict | None = None
) -> ChangeRecord:
    """Close a change without applying it."""
    return proposals.reject_change(context, change_id, principal.name, verdict.note if verdict else None)


@router.post("/changes/{change_id}/withdraw")
def withdraw_change(
    principal: Admin, context: ContextDependency, change_id: int, verdict: ChangeVerdict | None = None
) -> ChangeRecord:
    """Withdraw your own change."""
    return proposals.withdraw_change(context, change_id, principal.name, verdict.note if verdict else None)


@router.post("/changes/{change_id}/collect")
def collect_key(principal: Admin, context: ContextDependency, change_id: int) -> CollectedKey:
    """Get the secret of the approved admin key that you proposed. This works once."""
    return proposals.collect_key(context, change_id, principal.name)

"""The approvals pages: changes that wait for a second admin, and a product's requirement of approvals."""

from typing import Annotated

from fastapi import Query, Response

from app.console.guards import Admin, Analyst, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.console.stored_results import load_result, redirect_to_result
from app.errors import Conflict, InvalidInput, NotAllowed
from app.http.schemas import ChangeVerdict
from app.schema.validation import validate_model
from app.services.approvals import proposals, records
from app.services.approvals.kinds import RequirementChange
from app.services.approvals.schemas import PendingChange

router = create_console_router("/changes")


def redirect_to_change(request_context: ConsoleRequestContext, pending: PendingChange) -> Response:
    return request_context.redirect(f"/changes/{pending.change_id}", done="proposed")


@router.get("")
def show_changes(
    request_context: Analyst, cursor: Annotated[int | None, Query(ge=0, lt=2**31)] = None
) -> Response:
    context = request_context.context
    return request_context.render_page(
        "changes",
        load_result(request_context).error,
        pending_changes=records.list_changes(context, pending_only=True, limit=1000)["changes"],
        **records.list_changes(context, cursor=cursor),
    )


@router.post("/requirement")
def set_requirement(request_context: Admin) -> Response:
    required = request_context.get_form_value("required") == "true"
    change = RequirementChange(product=request_context.product, required=required)
    try:
        result = proposals.submit_change(request_context.context, change, request_context.caller.name)
    except Conflict as error:
        return redirect_to_result(request_context, "/changes", error=error)
    if isinstance(result, PendingChange):
        return redirect_to_change(request_context, result)
    return request_context.redirect("/changes")


@router.get("/{change_id}")
def show_change(request_context: Analyst, change_id: int) -> Response:
    context, caller = request_context.context, request_context.caller
    change = records.get_change(context, change_id)
    return request_context.render_page(
        "change",
        load_result(request_context).error,
        change=change,
        is_author=proposals.is_author(change["proposed_by"], caller.name),
        approval_error=proposals.find_approval_error(context, change_id, caller),
    )


def _read_note(request_context: ConsoleRequestContext) -> str | None:
    return validate_model(ChangeVerdict, request_context.get_nonempty_values("note"), "note").note


@router.post("/{change_id}/approve")
def approve_change(request_context: Admin, change_id: int) -> Response:
    context, path = request_context.context, f"/changes/{change_id}"
    try:
        proposals.approve_change(context, change_id, request_context.caller, _read_note(request_context))
    except (InvalidInput, Conflict, NotAllowed) as error:
        return redirect_to_result(request_context, path, error=error)
    request_context.server_state.refresh()
    return request_context.redirect(path, done="approved")


@router.post("/{change_id}/reject")
def reject_change(request_context: Admin, change_id: int) -> Response:
    """Reject the change, or withdraw it if the caller is its author."""
    context, path = request_context.context, f"/changes/{change_id}"
    try:
        proposals.reject_change(context, change_id, request_context.caller.name, _read_note(request_context))
    except (InvalidInput, Conflict) as error:
        return redirect_to_result(request_context, path, error=error)
    return request_context.redirect(path)

"""The challenger page: starting and stopping a challenge, and the comparison of its arms."""

from typing import Annotated

from fastapi import Query, Response

from app.console.changes import redirect_to_change
from app.console.guards import Admin, Analyst, create_console_router
from app.console.stored_results import load_result, redirect_to_result
from app.errors import Conflict, InvalidInput, NotFound, TooLarge
from app.http.schemas import ChallengeStart
from app.schema.validation import validate_model
from app.services.approvals.kinds import ChallengerChange
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.challenger.comparison import build_challenge_report
from app.services.challenger.lifecycle import list_challenges, stop_challenge
from app.services.registry.versions import list_models

router = create_console_router("/challenger")


@router.get("")
def show_challenger(
    request_context: Analyst, challenge_id: Annotated[int | None, Query(alias="id")] = None
) -> Response:
    context, product = request_context.context, request_context.product
    challenges = list_challenges(context, product)
    return request_context.render_page(
        "challenger",
        load_result(request_context).error,
        challenges=challenges,
        report=build_challenge_report(context, product, challenge_id) if challenges else None,
        model_list=list_models(context, product),
    )


@router.post("")
def start_challenger(request_context: Admin) -> Response:
    values = request_context.get_nonempty_values(*ChallengeStart.model_fields)
    try:
        start = validate_model(ChallengeStart, values, "challenger")
        change = ChallengerChange(
            product=request_context.product, request=start.request, force_reason=start.force_reason
        )
        result = submit_change(request_context.context, change, request_context.caller.name)
    except (InvalidInput, Conflict, NotFound, TooLarge) as error:
        return redirect_to_result(request_context, "/challenger", error=error)
    if isinstance(result, PendingChange):
        return redirect_to_change(request_context, result)
    request_context.server_state.refresh()
    return request_context.redirect("/challenger")


@router.post("/stop")
def stop_challenger(request_context: Admin) -> Response:
    try:
        stop_challenge(request_context.context, request_context.product, request_context.caller.name)
    except Conflict as error:
        return redirect_to_result(request_context, "/challenger", error=error)
    request_context.server_state.refresh()
    return request_context.redirect("/challenger")

"""Searching decisions, the referral queue, and the decision detail page."""

from collections.abc import Callable
from typing import Annotated

from fastapi import Query, Response

from app.console.decision_page import read_changed_terms, render_decision_page
from app.console.guards import Analyst, DecisionOwner, DecisionReader, Officer, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.errors import Conflict, InvalidInput, NotAllowed
from app.http.responses import build_csv_export_response
from app.http.schemas import DecisionPageQuery
from app.schema.validation import validate_model
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.decision_log.claims import claim_referral, release_referral
from app.services.decision_log.notices import get_rejection_notice
from app.services.decision_log.replay import replay_decision
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import DecisionFilters, Review
from app.services.decision_log.search import count_decisions, search_decisions

router = create_console_router()
_MAX_WAITING_COUNT = 1000


def _get_search_parameters(request_context: ConsoleRequestContext) -> dict[str, str]:
    names = (*DecisionFilters.model_fields, "cursor")
    query_parameters = request_context.request.query_params
    parameters = {name: value for name, value in query_parameters.items() if value and name in names}
    if "application_id" in parameters:
        parameters.setdefault("id", parameters.pop("application_id"))
    if "id" in parameters:  # the menu always selects a product, which must not hide an id
        parameters.pop("product", None)
    return parameters


@router.get("/decisions")
def show_decisions(request_context: DecisionReader) -> Response:
    parameters = _get_search_parameters(request_context)
    try:
        query = validate_model(DecisionPageQuery, parameters, "search")
    except InvalidInput as error:
        return request_context.render_page(
            "decisions", error, parameters=parameters, decisions=[], next_cursor=None
        )
    return request_context.render_page(
        "decisions", parameters=parameters, **search_decisions(request_context.context, query, query.cursor)
    )


@router.get("/decisions.csv")
def download_decisions(request_context: DecisionReader) -> Response:
    return build_csv_export_response(
        request_context.context,
        validate_model(DecisionPageQuery, _get_search_parameters(request_context), "search"),
    )


@router.get("/referrals")
def show_referrals(request_context: Officer) -> Response:
    """List the referrals of all products, so that none is overlooked."""
    cursor = validate_model(DecisionPageQuery, _get_search_parameters(request_context), "search").cursor
    filters = DecisionFilters(unsettled=True, test=False)
    page = search_decisions(request_context.context, filters, cursor)
    waiting_count = len(page["decisions"])
    if cursor or page["next_cursor"]:
        waiting_count = count_decisions(request_context.context, filters, _MAX_WAITING_COUNT)
    return request_context.render_page(
        "referrals", waiting_count=waiting_count, is_count_capped=waiting_count == _MAX_WAITING_COUNT, **page
    )


@router.get("/decisions/{decision_id}")
def show_decision(request_context: DecisionOwner, decision_id: str) -> Response:
    return render_decision_page(request_context, decision_id)


@router.get("/decisions/{decision_id}/replay")
def show_replay(request_context: Analyst, decision_id: str) -> Response:
    return render_decision_page(
        request_context, decision_id, replay=replay_decision(request_context.context, decision_id)
    )


@router.get("/decisions/{decision_id}/notice")
def show_notice(
    request_context: DecisionOwner, decision_id: str, review: Annotated[int | None, Query(ge=0)] = None
) -> Response:
    text = get_rejection_notice(request_context.context, decision_id, request_context.caller, review)
    return request_context.render_page("notice", decision_id=decision_id, notice=text)


@router.post("/decisions/{decision_id}/review")
def submit_review(request_context: Officer, decision_id: str) -> Response:
    try:
        content: dict[str, object] = {**request_context.get_nonempty_values("decision", "reason", "note")}
        if content.get("decision") == "approve":
            content["terms"] = read_changed_terms(request_context)
        review = validate_model(Review, content, "review")
        review_decision(
            request_context.context,
            decision_id,
            review,
            request_context.caller.name,
            expected_decision=request_context.get_form_value("seen"),
            identity=request_context.caller.identity,
        )
    except (InvalidInput, Conflict, NotAllowed) as error:
        return render_decision_page(request_context, decision_id, error)
    return request_context.redirect(f"/decisions/{decision_id}", done="reviewed")


def _change_claim(
    request_context: ConsoleRequestContext,
    decision_id: str,
    change: Callable[[Context, str, Principal], object],
) -> Response:
    try:
        change(request_context.context, decision_id, request_context.caller)
    except Conflict as error:
        return render_decision_page(request_context, decision_id, error)
    return request_context.redirect(f"/decisions/{decision_id}")


@router.post("/decisions/{decision_id}/claim")
def submit_claim(request_context: Officer, decision_id: str) -> Response:
    return _change_claim(request_context, decision_id, claim_referral)


@router.post("/decisions/{decision_id}/release")
def submit_release(request_context: Officer, decision_id: str) -> Response:
    return _change_claim(request_context, decision_id, release_referral)

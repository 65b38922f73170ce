"""Reading, replaying and reviewing logged decisions."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse

from app.http.guards import (
    Analyst,
    ContextDependency,
    DecisionOwner,
    DecisionReader,
    Officer,
    create_guarded_router,
)
from app.http.responses import build_csv_export_response
from app.http.schemas import DecisionPageQuery
from app.services.decision_log.claims import claim_referral, release_referral
from app.services.decision_log.notices import get_rejection_notice
from app.services.decision_log.replay import replay_decision
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import DecisionPage, LoggedDecision, ReplayResult, Review
from app.services.decision_log.search import get_decision, search_decisions

router = create_guarded_router("Decisions", "/decisions")


@router.get(
    "",
    name="search",
    response_model=DecisionPage,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def list_decisions(
    _: DecisionReader,
    context: ContextDependency,
    query: Annotated[DecisionPageQuery, Query()],
    request: Request,
) -> Response:
    """Search the log, newest first."""
    if query.format == "csv" or request.headers.get("accept") == "text/csv":
        return build_csv_export_response(context, query)
    return JSONResponse(search_decisions(context, query, query.cursor, query.limit))


@router.get("/{decision_id}", name="read")
def read_decision(principal: DecisionOwner, context: ContextDependency, decision_id: str) -> LoggedDecision:
    """Return the original response with its application, reviews and outcome."""
    return get_decision(context, decision_id, principal)


@router.get("/{decision_id}/notice", name="notice", response_class=PlainTextResponse)
def read_notice(
    principal: DecisionOwner,
    context: ContextDependency,
    decision_id: str,
    review: Annotated[
        int | None,
        Query(
            ge=0,
            description="As of this review, from 1; 0 is the automatic decision. Defaults to the latest.",
        ),
    ] = None,
) -> str:
    """Return the applicant's rejection notice as plain text."""
    return get_rejection_notice(context, decision_id, principal, review)


@router.post("/{decision_id}/replay", name="replay")
def replay_logged_decision(_: Analyst, context: ContextDependency, decision_id: str) -> ReplayResult:
    """Replay the decision with its original model, policy and borrower history. Nothing is stored."""
    return replay_decision(context, decision_id)


@router.post("/{decision_id}/review", name="review")
def create_review(
    principal: Officer, context: ContextDependency, decision_id: str, review: Review
) -> LoggedDecision:
    """Settle a referral or override a decision. The original decision is unchanged."""
    return review_decision(context, decision_id, review, principal.name, identity=principal.identity)


@router.post("/{decision_id}/claim", name="claim")
def create_claim(principal: Officer, context: ContextDependency, decision_id: str) -> LoggedDecision:
    """Take a referral, so that no other officer can review it."""
    return claim_referral(context, decision_id, principal)


@router.delete("/{decision_id}/claim", name="release")
def delete_claim(principal: Officer, context: ContextDependency, decision_id: str) -> LoggedDecision:
    """Return a referral to the queue. An admin may release another officer's."""
    return release_referral(context, decision_id, principal)

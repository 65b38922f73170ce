"""Reading logged decisions: one by id, or a page of search results."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from app.clock import format_timestamp
from app.errors import NotFound
from app.services.auth.permissions import Permission
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.decision_log.schemas import (
    DecisionFilters,
    DecisionPage,
    LoggedDecision,
    LoggedResponse,
    LoggedReview,
)
from app.services.identifiers import is_uuid
from app.services.outcomes.recording import get_outcomes
from app.services.outcomes.schemas import RecordedOutcome
from app.storage import api_keys, applications, decisions
from app.storage.applications import ClaimRow
from app.storage.database import Connection
from app.storage.decisions import ReviewRow, StoredDecisionRow


def is_readable(connection: Connection, row: StoredDecisionRow, principal: Principal | None) -> bool:
    """A scorer reads its own decisions, and the staff's corrections of an application that it first submitted."""
    if principal is None or principal.has_permission(Permission.READ_DECISIONS):
        return True
    if row.caller == principal.idempotency_scope:
        return True
    return (
        not row.test
        and decisions.find_first_caller(connection, row.product, row.application_id)
        == principal.idempotency_scope
        and not any(
            key.name == row.caller and key.role == "scorer" for key in api_keys.list_api_keys(connection)
        )
    )


def get_decision_row(
    connection: Connection, decision_id: str, principal: Principal | None = None
) -> StoredDecisionRow:
    """Raise `NotFound` for an unknown id, and equally for a decision that `principal` may not read."""
    row = decisions.find_decision(connection, decision_id) if is_uuid(decision_id) else None
    if row is None or not is_readable(connection, row, principal):
        raise NotFound("There is no such decision.", code="unknown_decision")
    return row


def parse_logged_response(row: StoredDecisionRow) -> LoggedResponse:
    response: LoggedResponse = msgspec.json.decode(row.reply)
    return response


def _serialize_review(row: ReviewRow, is_staff: bool) -> LoggedReview:
    review: LoggedReview = {
        "decision": row.decision,
        "reason": row.reason,
        "reviewer": row.reviewer,
        "reviewed_at": format_timestamp(row.reviewed_at),
    }
    if row.note and is_staff:
        review["note"] = row.note
    if row.terms:
        review["terms"] = msgspec.json.decode(row.terms)
    return review


def _serialize_decision_row(
    row: StoredDecisionRow,
    reviews: list[ReviewRow],
    outcome: RecordedOutcome | None,
    superseded_by: str | None,
    claim: ClaimRow | None,
    is_staff: bool,
) -> LoggedDecision:
    decision: LoggedDecision = {
        **parse_logged_response(row),  # type: ignore[typeddict-item]  # `metadata` is optional, and set below
        "application": msgspec.json.decode(row.application),
        "borrower_id": row.borrower_id,
        "history": {"defaults": row.earlier_defaults, "recent_applications": row.recent_applications}
        if row.borrower_id
        else None,
        "caller": row.caller,
        "test": row.test,
        "reviews": [_serialize_review(review, is_staff) for review in reviews],
        "final_decision": reviews[-1].decision if reviews else row.decision,
        "superseded_by": superseded_by,
        "outcome": None if row.test else outcome,
    }
    if row.metadata is not None:
        decision["metadata"] = msgspec.json.decode(row.metadata)
    if reviews and reviews[-1].final_terms:
        decision["final_terms"] = msgspec.json.decode(reviews[-1].final_terms)
    elif decision["final_decision"] == "approve" and "terms" in decision:
        decision["final_terms"] = decision["terms"]
    if claim and is_staff and not superseded_by:
        decision["claim"] = {"officer": claim.officer, "claimed_at": format_timestamp(claim.claimed_at)}
    return decision


def serialize_decision_rows(
    connection: Connection, rows: Sequence[StoredDecisionRow], principal: Principal | None = None
) -> list[LoggedDecision]:
    """Return each row's original response with its application, reviews and outcome.

    Internal notes and claims are omitted for a `principal` that may not search decisions.
    """
    is_staff = principal is None or principal.has_permission(Permission.READ_DECISIONS)
    decision_ids = [row.id for row in rows]
    reviews: defaultdict[str, list[ReviewRow]] = defaultdict(list)
    for review in decisions.list_reviews(connection, decision_ids):
        reviews[review.decision_id].append(review)
    superseding_ids = decisions.find_superseding_ids(connection, decision_ids)
    claims = applications.list_claims(connection, decision_ids)
    outcomes = {
        product: get_outcomes(
            connection, product, {row.application_id for row in rows if row.product == product}
        )
        for product in {row.product for row in rows}
    }
    return [
        _serialize_decision_row(
            row,
            reviews[row.id],
            outcomes[row.product].get(row.application_id),
            superseding_ids.get(row.id),
            claims.get(row.id),
            is_staff,
        )
        for row in rows
    ]


def get_decision(context: Context, decision_id: str, principal: Principal | None = None) -> LoggedDecision:
    with context.database.read() as connection:
        row = get_decision_row(connection, decision_id, principal)
        return serialize_decision_rows(connection, [row], principal)[0]


def count_decisions(context: Context, filters: DecisionFilters, limit: int) -> int:
    with context.database.read() as connection:
        return decisions.count_decisions(connection, filters.to_query(), limit)


def search_decisions(
    context: Context, filters: DecisionFilters, cursor: str | None = None, limit: int = 50
) -> DecisionPage:
    """Return one page, newest first. Pass its `next_cursor` as `cursor` to get the next page."""
    with context.database.read() as connection:
        rows = decisions.list_decisions(
            connection, StoredDecisionRow, filters.to_query(), cursor or None, limit + 1
        )
        page = serialize_decision_rows(connection, rows[:limit])
    return {"decisions": page, "next_cursor": rows[limit - 1].id if len(rows) > limit else None}

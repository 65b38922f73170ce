"""The standing decisions that an officer reviewed, and the rejections that became loans without an approval."""

from collections.abc import Collection
from datetime import date
from typing import NamedTuple

from sqlalchemy import ColumnElement, Text, case, exists, func, literal, null, select, union_all

from app.policy.loan_status import NOT_TAKEN_UP
from app.storage import bulk
from app.storage.daily_counts import compute_day_start_id
from app.storage.database import Connection
from app.storage.decisions import decisions, reviews
from app.storage.outcomes import build_maturity_condition, build_period_conditions, outcomes
from app.storage.standing_decisions import STANDING_ID


class OverrideRow(NamedTuple):
    decision_id: str
    decision: str  # the automatic one
    final_decision: str
    reviewer: str | None  # None for a loan that was granted despite a rejection
    pd: float
    is_loan: bool
    is_ever_30: bool
    label: bool | None  # None unless the loan is mature


def get_last_review_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(reviews.c.id))) or 0


def list_reviewed_decisions(connection: Connection, decision_ids: Collection[str]) -> dict[str, str]:
    """Return the final decision of each of `decision_ids` that has a review."""
    statement = select(reviews.c.decision_id, reviews.c.decision).order_by(reviews.c.id)
    has_id = bulk.build_in_condition(connection, reviews.c.decision_id, decision_ids)
    return (
        {row.decision_id: row.decision for row in connection.execute(statement.where(has_id))}
        if decision_ids
        else {}
    )


def list_overrides(
    connection: Connection,
    product: str,
    today: date,
    since: date | None,
    until: date | None,
    *,
    loans_only: bool,
) -> list[OverrideRow]:
    """List the standing decisions of the period whose final decision is not the automatic one."""
    later_reviews = reviews.alias()
    is_latest_review = ~exists().where(
        later_reviews.c.decision_id == reviews.c.decision_id, later_reviews.c.id > reviews.c.id
    )
    is_loan = outcomes.c.status != NOT_TAKEN_UP
    loan_columns = (
        decisions.c.pd,
        func.coalesce(is_loan, False),
        func.coalesce(is_loan, False) & outcomes.c.month_30.is_not(None),
        case((build_maturity_condition(product, today), outcomes.c.label)),
    )
    period: list[ColumnElement[bool]] = []
    if since:
        period.append(reviews.c.decision_id > compute_day_start_id(since.toordinal()))
    if until:
        period.append(reviews.c.decision_id < compute_day_start_id(until.toordinal() + 1))
    has_outcome = (
        (outcomes.c.product == decisions.c.product)
        & (outcomes.c.application_id == decisions.c.application_id)
        & (outcomes.c.decision_id == decisions.c.id)
    )
    # Concatenating '' makes each query start from its small table and look decisions up by id.
    reviewed = (
        select(decisions.c.id, decisions.c.decision, reviews.c.decision, reviews.c.reviewer, *loan_columns)
        .join_from(reviews, decisions, decisions.c.id == reviews.c.decision_id + "")
        .outerjoin(outcomes, has_outcome)
        .where(*period, is_latest_review, decisions.c.product + "" == product)
        .where(reviews.c.decision != decisions.c.decision, decisions.c.id + "" == STANDING_ID)
    )
    is_approved = exists().where(
        reviews.c.decision_id == outcomes.c.decision_id, reviews.c.decision == "approve", is_latest_review
    )
    unapproved = (
        select(decisions.c.id, decisions.c.decision, literal("approve", Text), null(), *loan_columns)
        .join_from(outcomes, decisions, decisions.c.id == outcomes.c.decision_id + "")
        .where(*build_period_conditions(product, since, until), outcomes.c.decision == "reject", is_loan)
        .where(~is_approved, decisions.c.id + "" == STANDING_ID)
    )
    statement = union_all(reviewed.where(is_loan) if loans_only else reviewed, unapproved)
    return list(map(OverrideRow._make, connection.execute(statement).all()))

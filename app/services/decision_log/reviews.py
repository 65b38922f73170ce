"""Recording an officer's review of a decision."""

from datetime import datetime

from app.clock import format_timestamp, get_current_time
from app.errors import Conflict, FieldError, InvalidInput
from app.schema.validation import format_name_list
from app.scoring.results import Terms
from app.services.context import Context
from app.services.decision_log.claims import check_claim, check_standing, lock_decision
from app.services.decision_log.notices import render_rejection_notice
from app.services.decision_log.replay import compute_policy_terms, list_non_overridable_rules
from app.services.decision_log.schemas import LoggedDecision, Review
from app.services.decision_log.search import get_decision, serialize_decision_rows
from app.services.decision_log.separation_of_duties import check_independent_override
from app.services.registry.loading import load_policy
from app.storage import applications, audit, decisions, events
from app.storage.bulk import dump_json
from app.storage.decisions import ReviewRow


def _check_overridable(context: Context, decision_id: str) -> None:
    if rules := list_non_overridable_rules(context, decision_id):
        codes = format_name_list([f"'{rule.code}'" for rule in rules])
        message = f"This decision cannot be approved: the policy sets overridable = false for {codes}."
        raise Conflict(message, code="not_overridable")


def _describe_type(value: object) -> str:
    return "true or false" if isinstance(value, bool) else "text" if isinstance(value, str) else "a number"


def _validate_terms(context: Context, decision: LoggedDecision, changed_terms: Terms) -> Terms:
    """Check `changed_terms` against the decision's policy, and return that policy's terms for the application.

    A policy without terms accepts any name, but its offer fields are still checked.
    """
    policy = load_policy(context, decision["product"], decision["policy_version"])
    terms: Terms = {}
    if policy.terms:
        terms = decision.get("terms") or compute_policy_terms(context, decision["decision_id"])
    offer_samples: Terms = {}
    if offer := policy.offer:
        offer_samples[offer.amount.field] = offer.amount.lowest
        if offer.term:
            offer_samples[offer.term.field] = offer.term.values[0]
    names, errors = [*policy.term_names, *offer_samples], []
    for name, value in changed_terms.items():
        sample = offer_samples.get(name, terms.get(name))
        if policy.terms and name not in names:
            errors.append(FieldError(f"terms.{name}", f"is not one of {format_name_list(names)}"))
        elif sample is not None and _describe_type(value) != _describe_type(sample):
            errors.append(FieldError(f"terms.{name}", f"must be {_describe_type(sample)}"))
        elif name in offer_samples and isinstance(value, int | float) and value <= 0:
            errors.append(FieldError(f"terms.{name}", "must be greater than 0"))
    if errors:
        raise InvalidInput.from_field_errors(*errors)
    return terms


def review_decision(
    context: Context,
    decision_id: str,
    review: Review,
    reviewer: str,
    reviewed_at: datetime | None = None,
    expected_decision: str | None = None,
    *,
    identity: str | None = None,
) -> LoggedDecision:
    """Append `review`. The decision is immutable: its latest review determines `final_decision`.

    `reviewed_at` backdates the review, for a simulated history. `expected_decision` is the final decision
    that the reviewer saw; a mismatch raises `Conflict`, so that no one overrides a concurrent review unknowingly.
    `identity` is the reviewer's `Principal.identity`, by default `reviewer`.
    """
    decision, reviewed_at = get_decision(context, decision_id), reviewed_at or get_current_time()
    with context.database.read() as connection:
        check_standing(connection, decision_id)  # before any other error, and again under the lock
    changed_terms: Terms = dict(review.terms or {})
    policy_terms: Terms = {}
    notice = None
    if review.decision == "approve":
        _check_overridable(context, decision_id)
        policy_terms = _validate_terms(context, decision, changed_terms)
    else:
        notice = render_rejection_notice(context, decision, format_timestamp(reviewed_at), review.reason)
    with context.database.write() as connection:
        row = lock_decision(connection, decision_id)
        (decision,) = serialize_decision_rows(connection, [row])
        current_decision, current_terms = decision["final_decision"], decision.get("final_terms", {})
        final_terms = policy_terms | current_terms | changed_terms if review.decision == "approve" else {}
        if expected_decision not in (None, current_decision):
            raise Conflict("This decision was reviewed while you had it open. Check its current state.")
        if current_decision == review.decision and final_terms == current_terms:
            raise Conflict(f"The final decision is already '{current_decision}'.", code="already_decided")
        if review.decision == "approve":
            check_independent_override(connection, row, identity or reviewer)
        check_claim(connection, row.id, identity or reviewer)
        applications.delete_claim(connection, row.id)
        review_row = ReviewRow(
            row.id,
            review.decision,
            review.reason,
            reviewer,
            reviewed_at,
            note=review.note or None,
            terms=dump_json(changed_terms) if changed_terms else None,
            final_terms=dump_json(final_terms) if final_terms else None,
            notice=notice,
        )
        review_id = decisions.add_review(connection, review_row)
        action = "decision.settle" if current_decision == "refer" else "decision.override"
        audit.record_event(
            connection,
            reviewer,
            action,
            row.product,
            decision_id=row.id,
            was=current_decision,
            now=review.decision,
        )
        events.record_event(
            connection,
            "decision.reviewed",
            row.product,
            {"decision_id": row.id, "decision": review.decision, "previous": current_decision},
        )
        (decision,) = serialize_decision_rows(connection, [row])
        if not row.test:
            # A concurrent resubmission either commits first and is found here, or sees this review.
            applications.block_resubmissions(connection)
            check_standing(connection, row.id)
            rejection_id = review_id if review.decision == "reject" else None
            applications.set_rejection(connection, row.product, row.application_id, rejection_id)
    return decision

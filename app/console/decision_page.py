"""The page of one decision, with its application's timeline and the review form."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fastapi import Response

from app.console.charts import render_score_gauge
from app.console.request_context import ConsoleRequestContext
from app.errors import DamagedArtifact, FieldError, InvalidInput, LendscoreError, NotFound
from app.policy.schemas import Policy
from app.schema.parsing import AmbiguousValueError, ValueParseError, normalise_name, parse_number
from app.schema.sent_values import iter_leaves
from app.services.auth.people import get_actor_name
from app.services.auth.permissions import Permission
from app.services.decision_log.applications import get_application
from app.services.decision_log.claims import is_claimed_by
from app.services.decision_log.notices import format_term_name
from app.services.decision_log.replay import list_non_overridable_rules
from app.services.decision_log.schemas import DecisionFilters, LoggedDecision, ReplayResult
from app.services.decision_log.search import get_decision, search_decisions
from app.services.outcomes.schemas import OutcomeHistoryEntry
from app.services.registry.loading import load_model, load_policy

_MAX_HISTORY_ROWS = 20
_TERMS_PREFIX = "terms."


class TimelineEntry(NamedTuple):
    at: str
    decision: LoggedDecision
    review_number: int = 0  # from 1; 0 is the decision itself
    report: OutcomeHistoryEntry | None = None


def _build_timeline(decisions: Sequence[LoggedDecision]) -> list[TimelineEntry]:
    entries = []
    for decision in decisions:
        entries.append(TimelineEntry(decision["decided_at"], decision))
        for number, review in enumerate(decision["reviews"], start=1):
            entries.append(TimelineEntry(review["reviewed_at"], decision, number))
    if outcome := decisions[-1]["outcome"]:
        entries += [
            TimelineEntry(report["recorded_at"], decisions[-1], report=report)
            for report in outcome["history"]
        ]
    return sorted(entries, key=lambda entry: entry.at)


def _split_application(decision: LoggedDecision, policy: Policy) -> dict[str, list[tuple[str, object]]]:
    """Return the application's values by field name or dotted path, with the policy's inputs apart."""
    names_by_path = {normalise_name(path): name for name, path in policy.sources.items()}
    input_keys = set(map(normalise_name, policy.inputs))
    values = [
        (names_by_path.get(normalise_name(path), path), value)
        for path, value in iter_leaves(decision["application"])
    ]
    return {
        "application_values": [item for item in values if normalise_name(item[0]) not in input_keys],
        "input_values": [item for item in values if normalise_name(item[0]) in input_keys],
    }


def _list_other_decisions(
    request_context: ConsoleRequestContext, decision: LoggedDecision
) -> list[LoggedDecision]:
    """Return the latest decisions on the borrower's other applications."""
    if not (decision["borrower_id"] and request_context.caller.has_permission(Permission.READ_DECISIONS)):
        return []
    filters = DecisionFilters(borrower_id=decision["borrower_id"], test=False)
    return [
        other
        for other in search_decisions(request_context.context, filters, limit=_MAX_HISTORY_ROWS)["decisions"]
        if (other["product"], other["application_id"]) != (decision["product"], decision["application_id"])
    ]


def render_decision_page(
    request_context: ConsoleRequestContext,
    decision_id: str,
    error: LendscoreError | None = None,
    replay: ReplayResult | None = None,
) -> Response:
    context, caller = request_context.context, request_context.caller
    decision = get_decision(context, decision_id, caller)
    request_context.selected_product = product = decision["product"]
    policy = load_policy(context, product, decision["policy_version"])
    titles, non_overridable_rules = (
        {name: format_term_name(name) for name in (*policy.inputs, *policy.term_names)},
        [],
    )
    with suppress(DamagedArtifact):  # without the model, show field names instead of titles
        schema = load_model(context, product, decision["model"]["version"]).model.schema
        titles |= {field.name: field.title for field in schema.fields}
        if caller.has_permission(Permission.REVIEW):
            non_overridable_rules = list_non_overridable_rules(context, decision_id)
    decisions = [decision]
    with suppress(NotFound):  # a scorer's decisions may all be older than the application's latest
        if not decision["test"]:
            decisions = get_application(context, product, decision["application_id"], caller)["decisions"]
    return request_context.render_page(
        "decision",
        error,
        decision=decision,
        caller_name=get_actor_name(context, decision["caller"]),
        titles=titles,
        gauge=render_score_gauge(decision["score"], decision["cutoff"], policy.review),
        timeline=_build_timeline(decisions),
        other_decisions=_list_other_decisions(request_context, decision),
        metadata_values=list(iter_leaves(decision.get("metadata", {}))),
        term_names=[*policy.offer_field_names, *policy.term_names],
        non_overridable_rules=non_overridable_rules,
        is_own_claim="claim" in decision and is_claimed_by(context, decision_id, caller),
        replay=replay,
        **_split_application(decision, policy),
    )


def _parse_term(input_name: str, text: str) -> object:
    """Read `true`, `false`, or a number as the application form does. Anything else stays text."""
    if text in ("true", "false"):
        return text == "true"
    try:
        number = parse_number(text)
    except AmbiguousValueError as error:
        detail = f"{error}. Remove a thousands separator, or add a 0 to the decimals"
        raise InvalidInput.from_field_errors(FieldError(input_name, detail)) from None
    except ValueParseError:
        return text
    if not math.isfinite(number):
        return text
    return int(number) if number.is_integer() and abs(number) < 2**53 else number


def read_changed_terms(request_context: ConsoleRequestContext) -> dict[str, object]:
    """Return the terms in the review form: an input for each of the policy's, or else one name and value."""
    texts = request_context.get_prefixed_values(_TERMS_PREFIX)
    terms = {name: _parse_term(_TERMS_PREFIX + name, text) for name, text in texts.items()}
    if pair := request_context.get_nonempty_values("term_name", "term_value"):
        if missing_names := {"term_name", "term_value"} - pair.keys():
            raise InvalidInput.from_field_errors(
                FieldError(missing_names.pop(), "is required to change a term")
            )
        terms[pair["term_name"]] = _parse_term("term_value", pair["term_value"])
    return terms

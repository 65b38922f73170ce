"""A simulated history for the demo product: decisions, reviews and arrears, with a downturn and some drift.

Every step is idempotent, so an interrupted set-up is completed by running it again.
"""

import hashlib
import random
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

import msgspec
from pydantic import JsonValue

from app.clock import get_current_time
from app.errors import Conflict, LendscoreError
from app.schema.spreadsheet import format_csv_rows
from app.services.context import Context
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.demo.backdating import DecideFunction, open_backdated_executor
from app.services.identifiers import DEMO_PRODUCT
from app.services.online_scoring.schemas import ScoreRequest, Submission
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.simulation.arrears import draw_monthly_arrears
from app.simulation.portfolio import generate_applications

WINDOW_MONTHS = 3  # short, so that most of the history has outcomes
SIMULATION_ACTOR = "(simulation)"  # no key can have this name
_MONTH_COUNT, _DAYS_PER_MONTH = 9, 30
_APPLICATIONS_PER_MONTH = 700
_BATCHES_PER_DAY = 2  # the set-up time grows with the number of batches
_DOWNTURN_START_MONTH = 3
_DRIFT = {"disposable_income": -0.45, "loan_amount": 0.2}  # in the last month, in standard deviations
_VOLUME_BY_WEEKDAY = (30, 27, 26, 26, 24, 13, 7)
_RECENT_LOAN_COUNT = 4000
_RETURNING_BORROWER_SHARE = 0.06
_CHANNEL_SHARES = {"branch": 0.35, "web": 0.45, "broker": 0.2}
_FRAUD_SHARE = 0.005
_ETHNIC_GROUPS = ("A", "B", "C", None)  # None: the applicant declined to say
# Group B lives mostly in the east, which makes the region its proxy.
_ETHNIC_GROUP_WEIGHTS, _EASTERN_ETHNIC_GROUP_WEIGHTS = (76, 6, 12, 6), (30, 56, 8, 6)
_LATE_PAYMENT_RATE, _WORSENED_LATE_PAYMENT_RATE, _WORSENED_START_MONTH = 0.012, 0.06, 6
_OFFICERS = tuple(f"(simulated officer {number})" for number in (1, 2, 3))
_OVERRIDE_SHARES = {"reject": 0.08, "approve": 0.05}  # of the decisions that are near the cutoff
_OVERRIDE_SCORE_RANGE = 20
_MAX_EMPLOYMENT_DAYS = 3650
_REPORT_INTERVAL = timedelta(days=31)
_UNREVIEWED_PERIOD = timedelta(days=5)
_REVIEW_REASONS = {
    "approve": (
        "Payslips confirm a steady income.",
        "A guarantor has signed.",
        "Other credit is being repaid early.",
    ),
    "reject": ("The stated income could not be confirmed.", "Too little is left after existing payments."),
}


class _DecisionSummary(msgspec.Struct):
    """The keys of a decision response that the simulation reads."""

    decision_id: str
    application_id: str
    decision: str
    score: int
    cutoff: int
    decided_at: datetime


class _SimulatedDecision(NamedTuple):
    response: _DecisionSummary
    bad: bool  # whether the loan would go bad


def _build_borrower_id(serial_number: int) -> str:
    """Return an id that cannot collide with a real borrower's: history is shared between products."""
    return f"simulated-{hashlib.sha256(b'%d' % serial_number).hexdigest()[:10]}"


def _draw_policy_inputs(
    rng: random.Random, decided_at: datetime, application: dict[str, JsonValue]
) -> dict[str, JsonValue]:
    is_employed, is_eastern = application["employment"] == "employed", application["region"] == "east"
    employed_since = decided_at.date() - timedelta(days=rng.randrange(20, _MAX_EMPLOYMENT_DAYS))
    return {
        "channel": rng.choices(list(_CHANNEL_SHARES), list(_CHANNEL_SHARES.values()))[0],
        "fraud_flag": rng.random() < _FRAUD_SHARE,
        "employed_since": employed_since.isoformat() if is_employed else None,
        "ethnicity": rng.choices(
            _ETHNIC_GROUPS, _EASTERN_ETHNIC_GROUP_WEIGHTS if is_eastern else _ETHNIC_GROUP_WEIGHTS
        )[0],
    }


def _build_submission(
    serial_number: int, application: dict[str, JsonValue], decided_at: datetime
) -> Submission:
    rng = random.Random(serial_number)
    borrower_id = _build_borrower_id(
        rng.randint(0, serial_number) if rng.random() < _RETURNING_BORROWER_SHARE else serial_number
    )
    request = ScoreRequest(
        product=DEMO_PRODUCT,
        application=application | _draw_policy_inputs(rng, decided_at, application),
        application_id=f"SIM-{serial_number + 1:05d}",
        borrower_id=borrower_id,
    )
    return Submission(request, SIMULATION_ACTOR, request.application_id)


def _decide_month(decide: DecideFunction, month: int, last_day: datetime) -> list[_SimulatedDecision]:
    """Decide a month's applications. Their count is fixed, so a rerun gives each id the same applicant."""
    shift = _DRIFT if month == _MONTH_COUNT - 1 else None
    applications, labels = generate_applications(
        _APPLICATIONS_PER_MONTH, month, shift, downturn=month >= _DOWNTURN_START_MONTH
    )
    days = [last_day - timedelta(days=days_ago) for days_ago in range(_DAYS_PER_MONTH)]
    rng = random.Random(month)
    batch_times = [
        day + timedelta(minutes=rng.randrange(8 * 60, 18 * 60))
        for day in days
        for _ in range(_BATCHES_PER_DAY)
    ]
    decision_times = sorted(
        rng.choices(
            batch_times,
            [_VOLUME_BY_WEEKDAY[timestamp.weekday()] for timestamp in batch_times],
            k=_APPLICATIONS_PER_MONTH,
        )
    )
    responses = []
    for decided_at, indices in groupby(range(_APPLICATIONS_PER_MONTH), decision_times.__getitem__):
        batch = [
            _build_submission(month * _APPLICATIONS_PER_MONTH + index, applications[index], decided_at)
            for index in indices
        ]
        for response in decide(batch, decided_at):
            if isinstance(response, LendscoreError):
                raise response
            responses.append(msgspec.json.decode(response, type=_DecisionSummary))
    return list(map(_SimulatedDecision, responses, labels, strict=True))


def _draw_final_decision(rng: random.Random, response: _DecisionSummary) -> str:
    """Settle a referral that is older than `_UNREVIEWED_PERIOD`, and override a few decisions near the cutoff."""
    if response.decision == "refer":
        is_recent = get_current_time() - response.decided_at < _UNREVIEWED_PERIOD
        return "refer" if is_recent else rng.choice(list(_REVIEW_REASONS))
    margin = (response.score - response.cutoff) * (1 if response.decision == "approve" else -1)
    if 0 < margin <= _OVERRIDE_SCORE_RANGE and rng.random() < _OVERRIDE_SHARES[response.decision]:
        return "reject" if response.decision == "approve" else "approve"
    return response.decision


def _resolve_approval(context: Context, response: _DecisionSummary) -> bool:
    """Record the review of `response`, if it has one, and return whether the final decision is approve."""
    rng = random.Random(response.application_id)
    if (decision := _draw_final_decision(rng, response)) != response.decision:
        review = Review.model_validate(
            {"decision": decision, "reason": rng.choice(_REVIEW_REASONS[decision])}
        )
        reviewed_at = response.decided_at + timedelta(hours=1)
        try:
            review_decision(context, response.decision_id, review, rng.choice(_OFFICERS), reviewed_at)
        except Conflict as conflict:  # already reviewed by an earlier run, or rejected for fraud
            return decision == "approve" and conflict.code != "not_overridable"
    return decision == "approve"


def _record_reviews_and_arrears(
    context: Context, month: int, decisions: Sequence[_SimulatedDecision]
) -> None:
    """Report each loan once a month."""
    today, outcomes = get_current_time().date(), []
    late_payment_rate = _WORSENED_LATE_PAYMENT_RATE if month >= _WORSENED_START_MONTH else _LATE_PAYMENT_RATE
    for response, bad in decisions:
        if not _resolve_approval(context, response):
            continue
        rng, decided_on = random.Random(f"arrears {response.application_id}"), response.decided_at.date()
        month_count = (today - decided_on) // _REPORT_INTERVAL
        outcomes += [
            Outcome(
                application_id=response.application_id,
                days_past_due=days_past_due,
                as_of=decided_on + months_on_book * _REPORT_INTERVAL,
            )
            for months_on_book, days_past_due in enumerate(
                draw_monthly_arrears(rng, month_count, late_payment_rate, is_bad=bad), start=1
            )
        ]
    if outcomes:
        record_outcomes(context, DEMO_PRODUCT, outcomes, SIMULATION_ACTOR)


def generate_recent_loans_csv() -> bytes:
    """Generate loans from the downturn, on which a new model can outperform the pre-downturn model."""
    applications, labels = generate_applications(_RECENT_LOAN_COUNT, _MONTH_COUNT, downturn=True)
    rows = ([*application.values(), int(bad)] for application, bad in zip(applications, labels, strict=True))
    return format_csv_rows([[*applications[0], "bad"], *rows]).encode()


def simulate_history(context: Context, progress: Callable[[float], None]) -> None:
    yesterday = get_current_time().replace(hour=0, minute=0, second=0, microsecond=0) - timedelta(days=1)
    with open_backdated_executor(context) as decide:
        for month in range(_MONTH_COUNT):
            progress(month / _MONTH_COUNT)
            last_day = yesterday - timedelta(days=_DAYS_PER_MONTH * (_MONTH_COUNT - 1 - month))
            _record_reviews_and_arrears(context, month, _decide_month(decide, month, last_day))

"""The metrics of the two arms, at equal months on book, and the verdict on them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from app.reports.formatting import format_decimal
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.validation import format_name_list
from app.scoring.decision_engine import APPROVE, REFER
from app.services.challenger.applications import ChallengeApplications, ChallengeLoans
from app.services.challenger.schemas import ArmComparison, ArmCounts, MetricComparison, MetricName, Verdict
from app.statistics.sequential import ClusterTotals, compute_difference_interval
from app.storage.loan_arrays import IMMATURE

ERROR_RATE = 0.05  # over all metrics and all readings
ARREARS_MONTHS = (3, 6)  # fixed, because a month chosen from the data would void the intervals
_DAYS_PER_MONTH = 365.25 / 12


class OutcomeTerms(NamedTuple):
    today: int  # an ordinal
    window_months: int
    loss_to_gain: float


class _Metric(NamedTuple):
    name: MetricName
    label: str
    months_on_book: int | None
    numerators: tuple[FloatArray, FloatArray]  # by applicant: the champion's, then the challenger's
    denominators: tuple[FloatArray, FloatArray]


class _ApplicantIndex:
    """Sums by applicant, who is the unit of assignment: one borrower's applications are not independent."""

    def __init__(self, applications: ChallengeApplications) -> None:
        # An applicant has one arm, unless the hashes of two ids collide.
        is_challenger = np.zeros(applications.applicant.max(initial=-1) + 1, np.bool_)
        is_challenger[applications.applicant] = applications.is_challenger
        self.counts = int((~is_challenger).sum()), int(is_challenger.sum())
        ranks = (
            np.where(is_challenger, self.counts[0] + is_challenger.cumsum(), (~is_challenger).cumsum()) - 1
        )
        self._indices = ranks[applications.applicant]

    def sum_by_applicant(
        self, rows: BoolArray | IntArray, weights: FloatArray | None = None
    ) -> tuple[FloatArray, FloatArray]:
        totals = np.bincount(self._indices[rows], weights, sum(self.counts)).astype(np.float64)
        return totals[: self.counts[0]], totals[self.counts[0] :]


def _select_reported(
    applications: ChallengeApplications, loans: ChallengeLoans, is_known: BoolArray, last_due_day: float
) -> BoolArray:
    """Flag the applications up to the day after which most loans' results are unknown. Both arms share it.

    `is_known` has one element per loan. An approval with no outcome is unknown if decided after `last_due_day`;
    an earlier one is taken as not taken up.
    """
    day, first_day = applications.day, applications.day.min(initial=1 << 30)
    is_awaited = (applications.final_decision == APPROVE) & ~applications.has_outcome & (day > last_due_day)
    days = np.concatenate((day[loans.application], day[is_awaited])) - first_day
    weights = np.concatenate((np.where(is_known, 1, -1), np.full(is_awaited.sum(), -1)))
    balance = np.append(0, np.bincount(days, weights).cumsum())
    is_reported: BoolArray = day < first_day + balance.argmax()
    return is_reported


def _iter_metrics(
    applications: ChallengeApplications, loans: ChallengeLoans, index: _ApplicantIndex, terms: OutcomeTerms
) -> Iterator[_Metric]:
    total, arrears, loan_rows = index.sum_by_applicant, loans.arrears, loans.application
    approvals = total(applications.final_decision == APPROVE)
    yield _Metric("approval_rate", "Approval rate", None, approvals, total(applications.day > 0))

    for month in ARREARS_MONTHS:
        last_due_day = terms.today - month * _DAYS_PER_MONTH
        is_reported_loan = arrears.is_final | (arrears.reported_months >> month > 0)
        is_included = _select_reported(applications, loans, is_reported_loan, last_due_day)
        is_included &= applications.day <= last_due_day
        is_late = is_included[loan_rows] & (arrears.month_30 <= month)
        is_observed = is_late | (is_included[loan_rows] & is_reported_loan)
        events, label = total(loan_rows[is_late]), f"30+ days past due by month {month}"
        yield _Metric(
            "ever_30_per_application", f"{label}, per application", month, events, total(is_included)
        )
        yield _Metric("ever_30_per_loan", f"{label}, per loan", month, events, total(loan_rows[is_observed]))

    month, is_labelled = terms.window_months, loans.label != IMMATURE
    is_known = is_labelled | arrears.is_final | (arrears.reported_months >> month > 0)
    is_included = _select_reported(applications, loans, is_known, terms.today - month * _DAYS_PER_MONTH)
    is_labelled &= is_included[loan_rows]
    rows, is_bad = loan_rows[is_labelled], loans.label[is_labelled] == 1
    bads, application_counts = total(rows[is_bad]), total(is_included)
    yield _Metric("bad_rate", "Bad rate of loans", month, bads, total(rows))
    yield _Metric("bads_per_application", "Bad loans per application", month, bads, application_counts)
    profits = total(rows, np.where(is_bad, -terms.loss_to_gain, 1.0))
    yield _Metric("profit", "Profit per application", month, profits, application_counts)


def _compare_metric(metric: _Metric, error_rate: float) -> MetricComparison:
    champion, challenger = map(ClusterTotals, metric.numerators, metric.denominators, strict=True)
    champion_rate, challenger_rate = champion.rate, challenger.rate
    interval = compute_difference_interval(champion, challenger, error_rate)
    finding: Literal["too_early", "higher", "lower"] = "too_early"
    if interval and not interval[0] <= 0 <= interval[1]:
        finding = "higher" if interval[0] > 0 else "lower"
    return {
        "metric": metric.name,
        "label": metric.label,
        "months_on_book": metric.months_on_book,
        "champion": {"value": champion_rate, "observed": int(champion.denominators.sum())},
        "challenger": {"value": challenger_rate, "observed": int(challenger.denominators.sum())},
        "difference": None
        if champion_rate is None or challenger_rate is None
        else challenger_rate - champion_rate,
        "low": interval[0] if interval else None,
        "high": interval[1] if interval else None,
        "finding": finding,
    }


def _reach_verdict(metrics: list[MetricComparison]) -> tuple[Verdict, str]:
    profit = next(metric for metric in metrics if metric["metric"] == "profit")
    if profit["finding"] != "too_early":
        is_better = profit["finding"] == "higher"
        return (
            "challenger_better" if is_better else "champion_better",
            f"The {'challenger' if is_better else 'champion'} earns more per application.",
        )
    descriptions = {
        "approval_rate": "approval rates",
        "ever_30_per_application": "early arrears per application",
        "ever_30_per_loan": "early arrears per loan",
        "bad_rate": "bad rates",
        "bads_per_application": "default rates per application",
    }
    findings = dict.fromkeys(
        f"{metric['finding']} {descriptions[metric['metric']]}"
        for metric in metrics
        if metric["finding"] != "too_early"
    )
    if findings:
        differences = format_name_list(list(findings))
        return "different", f"The challenger has {differences}. It is too early to tell which arm earns more."
    return "too_early", "It is too early to tell: no difference so far is larger than chance would explain."


def _count_arm(
    applications: ChallengeApplications, loans: ChallengeLoans, is_in_arm: BoolArray, applicant_count: int
) -> ArmCounts:
    decision, final_decision = applications.decision[is_in_arm], applications.final_decision[is_in_arm]
    return {
        "applicants": applicant_count,
        "applications": len(decision),
        "approved": int((final_decision == APPROVE).sum()),
        "open_referrals": int((final_decision == REFER).sum()),
        "overridden": int(((decision != REFER) & (decision != final_decision)).sum()),
        "loans": int(is_in_arm[loans.application].sum()),
    }


def _build_notes(applications: ChallengeApplications, terms: OutcomeTerms) -> list[str]:
    notes = [
        "The intervals hold together at 95%, however often they are read.",
        f"Profit counts 1 for a good loan and {format_decimal(-terms.loss_to_gain, 1)} for a bad one, from the "
        "champion's loss_to_gain. It ignores amounts and prices.",
    ]
    if count := int(((applications.final_decision == APPROVE) & ~applications.has_outcome).sum()):
        notes.append(f"Approved applications with no outcome yet, which are not counted as loans: {count:,}.")
    if count := int(applications.changed_arm.sum()):
        notes.append(
            f"Applications that changed arm because a correction had another borrower_id: {count:,}. "
            "Each counts in its first arm."
        )
    return notes


def compare_arms(
    applications: ChallengeApplications, loans: ChallengeLoans, terms: OutcomeTerms
) -> ArmComparison:
    index, metric_count = _ApplicantIndex(applications), 4 + 2 * len(ARREARS_MONTHS)
    metrics = [
        _compare_metric(metric, ERROR_RATE / metric_count)
        for metric in _iter_metrics(applications, loans, index, terms)
    ]
    verdict, summary = _reach_verdict(metrics)
    return {
        "verdict": verdict,
        "summary": summary,
        "champion": _count_arm(applications, loans, ~applications.is_challenger, index.counts[0]),
        "challenger": _count_arm(applications, loans, applications.is_challenger, index.counts[1]),
        "metrics": metrics,
        "notes": _build_notes(applications, terms),
    }

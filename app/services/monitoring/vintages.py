"""Vintage curves: each month's loans by months on book, and alerts on recent cohorts."""

from collections.abc import Mapping
from datetime import date, timedelta

import numpy as np

from app.clock import get_current_time
from app.policy.arrears_history import MAX_MONTHS_ON_BOOK
from app.reports.formatting import format_percent
from app.schema.date_range import DateRange
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.monitoring.alerts import FALSE_ALARM_RATES, add_evidence_links
from app.services.monitoring.grouping import group_by_month
from app.services.monitoring.schemas import MonitoringAlert, VintageCohort, VintagePoint, VintageReport
from app.statistics.vintages import ArrearsCurve, compute_arrears_curve, compute_excess_p_value
from app.storage import registry
from app.storage.loan_arrays import OutcomeArrays, load_outcome_arrays

RECENT_COHORT_COUNT = 6  # each is tested at its latest month on book
REFERENCE_COHORT_COUNT = 12
MIN_RATE_RATIO = 1.25  # with enough loans, any difference is significant
_MIN_REPORTED_SHARE = 0.5
_MIN_REPORT_FREQUENCY_RATIO = 0.75

type CurvesByMonth = Mapping[str, ArrearsCurve]  # by month of decision, oldest first


def compute_cohort_age(month: str, today: date) -> int:
    """Return the whole months since the last day of `month`, which every loan of the cohort has been on book."""
    return int((np.datetime64(today + timedelta(days=1), "M") - np.datetime64(month)).astype(int)) - 1


def compute_cohort_curves(outcomes: OutcomeArrays, today: date) -> CurvesByMonth:
    loan_rows, arrears = np.flatnonzero(outcomes.is_loan), outcomes.arrears
    return {
        month: compute_arrears_curve(
            arrears.select(loan_rows[rows]), min(compute_cohort_age(month, today), MAX_MONTHS_ON_BOOK)
        )
        for month, rows in group_by_month(outcomes.day[loan_rows])
    }


def serialize_curve(curve: ArrearsCurve) -> list[VintagePoint]:
    return [
        {
            "months_on_book": month,
            "observed": int(curve.observed_30[month]),
            "ever_30": float(curve.ever_30[month] / curve.observed_30[month]),
            "observed_90": int(curve.observed_90[month]),
            "ever_90": float(curve.ever_90[month] / curve.observed_90[month]),
            "sparse": bool(curve.observed_30[month] < _MIN_REPORTED_SHARE * curve.loan_count),
        }
        for month in range(1, curve.last_month + 1)
    ]


def _compute_report_frequency(curve: ArrearsCurve, month: int) -> float:
    return float(curve.reported[1 : month + 1].sum() / curve.loan_count)


def _is_comparable(reference: ArrearsCurve, cohort: ArrearsCurve, month: int) -> bool:
    """Arrears show only in reports, so a `reference` that was reported less often would look better than it was."""
    return bool(
        month <= reference.last_month
        and reference.reported[month] >= _MIN_REPORTED_SHARE * reference.loan_count
        and _compute_report_frequency(reference, month)
        >= _MIN_REPORT_FREQUENCY_RATIO * _compute_report_frequency(cohort, month)
    )


def _test_cohort(
    name: str, cohort: ArrearsCurve, earlier_cohorts: list[ArrearsCurve], significance_level: float
) -> MonitoringAlert | None:
    """Test `cohort` at the latest month on book that it can be compared at."""
    for month in range(cohort.last_month, 0, -1):
        references = [curve for curve in earlier_cohorts if _is_comparable(curve, cohort, month)]
        if references and cohort.reported[month] >= _MIN_REPORTED_SHARE * cohort.loan_count:
            break
    else:
        return None
    # Unreported loans count as current here, so that a late or partial file cannot raise an alert.
    events, loans = int(cohort.ever_30[month]), cohort.loan_count
    reference_events = sum(int(curve.ever_30[month]) for curve in references)
    reference_loans = sum(int(curve.observed_30[month]) for curve in references)
    reference_rate = reference_events / reference_loans
    p_value = compute_excess_p_value(events, loans, reference_events, reference_loans)
    if events / loans <= MIN_RATE_RATIO * reference_rate or p_value >= significance_level:
        return None
    text = (
        f"Loans decided in {name} are running worse: {events:,} of {loans:,} ({format_percent(events / loans)}) "
        f"had been 30 or more days past due by month {month} on book, against {format_percent(reference_rate)} "
        f"of {reference_loans:,} earlier loans at the same age."
    )
    return {"field": None, "kind": "vintage", "cohort": name, "text": text}


def build_vintage_alerts(curves: CurvesByMonth, segment_count: int = 1) -> list[MonitoringAlert]:
    """Compare each recent cohort with those before it, newest first."""
    cohorts = [(month, curve) for month, curve in curves.items() if curve.last_month]
    significance_level = FALSE_ALARM_RATES["vintage"] / RECENT_COHORT_COUNT / segment_count
    alerts = []
    for index in reversed(range(len(cohorts))[-RECENT_COHORT_COUNT:]):
        earlier_cohorts = [curve for _, curve in cohorts[:index][-REFERENCE_COHORT_COUNT:]]
        if alert := _test_cohort(*cohorts[index], earlier_cohorts, significance_level):
            alerts.append(alert)
    return alerts


def serialize_cohorts(curves: CurvesByMonth) -> list[VintageCohort]:
    return [
        {"month": month, "loans": curve.loan_count, "points": serialize_curve(curve)}
        for month, curve in curves.items()
    ]


def build_vintage_report(context: Context, product: str, period: DateRange | None = None) -> VintageReport:
    product, period, today = parse_product_name(product), period or DateRange(), get_current_time().date()
    with context.database.read() as connection:
        registry.get_product(connection, product)
        outcomes = load_outcome_arrays(connection, product, today, period.since, period.until)
    curves = compute_cohort_curves(outcomes, today)
    return {
        "product": product,
        "cohorts": serialize_cohorts(curves),
        "alerts": add_evidence_links(build_vintage_alerts(curves), product, period),
    }

"""Cumulative arrears by months on book, and the comparison of two sets of loans at equal age."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import betainc

from app.schema.arrays import BoolArray, IntArray

NEVER = 1 << 20  # the month of an event that has not happened


class LoanArrears(NamedTuple):
    """Parallel arrays with one element per loan. The fields are those of `ArrearsHistory`, with NEVER for None."""

    month_30: IntArray
    month_90: IntArray
    reported_months: IntArray
    is_final: BoolArray

    def select(self, rows: BoolArray | IntArray) -> LoanArrears:
        return LoanArrears._make(column[rows] for column in self)


class ArrearsCurve(NamedTuple):
    """Loan counts, indexed by months on book from 0."""

    loan_count: int
    reported: IntArray  # loans with a report dated in exactly this month
    ever_30: IntArray
    observed_30: IntArray  # loans reported in or after this month, already past the threshold, or final
    ever_90: IntArray
    observed_90: IntArray

    @property
    def last_month(self) -> int:
        return len(self.reported) - 1


def compute_arrears_curve(arrears: LoanArrears, max_month: int) -> ArrearsCurve:
    """Return the curve up to `max_month`, the age of the youngest loan, or to the last month with a report."""
    patterns, indices, pattern_counts = np.unique(
        arrears.reported_months, return_inverse=True, return_counts=True
    )
    last_months = np.array([pattern.bit_length() - 1 for pattern in patterns.tolist()], np.int64)
    months = np.arange(max(0, min(max_month, int(last_months.max(initial=0)))) + 1)
    reported = pattern_counts @ (patterns[:, None] >> months & 1)
    first_unobserved = np.where(arrears.is_final, NEVER, last_months[indices] + 1)

    def count_up_to(event_months: IntArray) -> IntArray:
        return np.bincount(event_months[event_months < len(months)], minlength=len(months)).cumsum()

    def count_observed(event_months: IntArray) -> IntArray:
        is_censored = first_unobserved < event_months
        return (
            len(indices) - count_up_to(first_unobserved[is_censored]) + count_up_to(event_months[is_censored])
        )

    return ArrearsCurve(
        len(indices),
        reported,
        count_up_to(arrears.month_30),
        count_observed(arrears.month_30),
        count_up_to(arrears.month_90),
        count_observed(arrears.month_90),
    )


def compute_excess_p_value(events: int, loans: int, reference_events: int, reference_loans: int) -> float:
    """Return the one-sided p-value of `events` per loan exceeding the reference rate, given the total events."""
    return float(betainc(events, reference_events + 1, loans / (loans + reference_loans))) if events else 1.0

"""Summarising a loan's dated reports by months on book, for vintage curves."""

from calendar import monthrange
from collections.abc import Iterable
from datetime import date
from functools import lru_cache
from typing import NamedTuple

from app.policy.loan_status import BAD, NOT_TAKEN_UP, UNDATED

MAX_MONTHS_ON_BOOK = 60

# A report's status, days past due and `as_of`, then who recorded it and when.
type HistoryEntry = tuple[str | None, int | None, int, str, str]


class ArrearsHistory(NamedTuple):
    month_30: int | None  # months on book when first 30 or more days past due
    month_90: int | None  # months on book when first over 90 days past due
    reported_months: int  # bit m is set if a report is dated at m months on book
    is_final: bool  # an undated outcome was recorded


@lru_cache(maxsize=1 << 14)
def count_whole_months(start_day: int, end_day: int) -> int:
    """Count whole months between two ordinal days. The last day of a month completes a month."""
    start, end = date.fromordinal(start_day), date.fromordinal(end_day)
    is_incomplete = end.day < min(start.day, monthrange(end.year, end.month)[1])
    return max(0, 12 * (end.year - start.year) + end.month - start.month - is_incomplete)


def summarise_arrears(history: Iterable[HistoryEntry], decided_on: int, is_bad: bool) -> ArrearsHistory:
    """Summarise `history`, which is in recording order. `is_bad` is the loan's current status.

    Only a report of the same date replaces a dated one, so that closing a loan does not erase its arrears.
    An undated report applies from the day it was recorded. A stated bad is past both thresholds.
    """
    latest_by_date = {entry[2]: entry for entry in history}
    months_30, months_90, reported_months, is_final = [], [], 0, False
    for status, days_past_due, as_of, _, recorded_at in latest_by_date.values():
        if status == NOT_TAKEN_UP:
            continue
        month = count_whole_months(decided_on, as_of or date.fromisoformat(recorded_at[:10]).toordinal())
        if as_of == UNDATED:
            is_final = True
        else:
            reported_months |= 1 << min(month, MAX_MONTHS_ON_BOOK)
        is_default = status == BAD and is_bad
        if is_default or (days_past_due or 0) >= 30:
            months_30.append(month)
        if is_default or (days_past_due or 0) > 90:
            months_90.append(month)
    return ArrearsHistory(
        min(months_30, default=None), min(months_90, default=None), reported_months, is_final
    )

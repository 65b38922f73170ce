"""Deriving a loan's status and its training label from its outcome reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from app.clock import get_current_time
from app.schema.spec import DaysPastDue, Spec

# From best to worst.
NOT_TAKEN_UP, GOOD, INDETERMINATE, BAD = STATUSES = ("not_taken_up", "good", "indeterminate", "bad")
UNDATED = 0
MAX_DAYS_PAST_DUE = 36_500
_IS_BAD = {GOOD: False, BAD: True}


class OutcomeReport(NamedTuple):
    status: str | None  # None if only `days_past_due` was reported
    days_past_due: int | None
    as_of: int  # an ordinal day, or UNDATED


class LoanStatus(NamedTuple):
    status: str
    bad: bool | None
    days_past_due: int | None  # the maximum
    as_of: int | None
    label: bool | None  # bad within the outcome window; None until that is known
    maturity_day: int  # the end of the window, for a loan that is bad before then; otherwise 0


ReportsByApplication = dict[str, list[OutcomeReport]]  # by application id


def build_report(
    bad: bool | None, days_past_due: int | None, as_of: date | None, taken_up: bool
) -> OutcomeReport:
    """Raise `ValueError` if `as_of` is in the future, or if a loan that was not taken up is bad or past due."""
    if as_of and as_of > get_current_time().date() + timedelta(days=1):  # one day allows for time zones
        raise ValueError("is dated in the future")
    if not taken_up and (bad or days_past_due):
        raise ValueError("is not taken up, and yet bad or past due")
    status = NOT_TAKEN_UP if not taken_up else None if bad is None else BAD if bad else GOOD
    return OutcomeReport(status, days_past_due, as_of.toordinal() if as_of else UNDATED)


def add_report(reports: ReportsByApplication, application_id: str, report: OutcomeReport) -> None:
    """Raise `ValueError` if `report` differs from an earlier one and their dates do not order them."""
    earlier_reports = reports.setdefault(application_id, [])
    if report not in earlier_reports:
        if any(
            UNDATED in (earlier.as_of, report.as_of) or earlier.as_of == report.as_of
            for earlier in earlier_reports
        ):
            raise ValueError("repeats an application with another outcome; give each its own date")
        earlier_reports.append(report)


def select_effective_reports(reports: Iterable[OutcomeReport]) -> list[OutcomeReport]:
    """Return `reports` by date. Each replaces any of the same date; an undated one replaces all before it."""
    by_date: dict[int, OutcomeReport] = {}
    for report in reports:
        if report.as_of == UNDATED:
            by_date.clear()
        by_date[report.as_of] = report
    return [by_date[day] for day in sorted(by_date)]


@dataclass(frozen=True)
class DefaultDefinition:
    window_days: int
    good_up_to: int
    bad_above: int

    @classmethod
    def from_spec(cls, spec: Spec) -> DefaultDefinition:
        thresholds = spec.days_past_due or DaysPastDue(column="")
        return cls(spec.window_months * 1461 // 48, thresholds.good_up_to, thresholds.bad_above)

    def _classify_arrears(self, days_past_due: int) -> str:
        if days_past_due > self.bad_above:
            return BAD
        return GOOD if days_past_due <= self.good_up_to else INDETERMINATE

    def compute_loan_status(self, reports: Sequence[OutcomeReport], decided_on: int) -> LoanStatus:
        """Combine the `reports` that `select_effective_reports` returned.

        A reported status overrides earlier reports. Arrears count at their maximum, even if later cured.
        """
        window_end = decided_on + self.window_days
        status = window_status = NOT_TAKEN_UP
        max_days_past_due, is_window_observed, is_final = None, False, False
        for reported_status, days_past_due, as_of in reports:
            if reported_status:
                is_bad_after_window = (
                    reported_status == BAD and is_window_observed and window_status != NOT_TAKEN_UP
                )
                status = reported_status
                window_status = window_status if is_bad_after_window else reported_status
                max_days_past_due, is_final = days_past_due, as_of == UNDATED
            elif days_past_due is not None:
                max_days_past_due = max(max_days_past_due or 0, days_past_due)
                is_final = is_final or as_of == UNDATED
                status = max(status, self._classify_arrears(days_past_due), key=STATUSES.index)
                window_status = window_status if is_window_observed else status
            is_window_observed = is_window_observed or as_of >= window_end
        is_immature = not (is_final or is_window_observed)
        label = None if is_immature and window_status != BAD else _IS_BAD.get(window_status)
        maturity_day = window_end if is_immature and label else 0
        return LoanStatus(
            status, _IS_BAD.get(status), max_days_past_due, reports[-1].as_of or None, label, maturity_day
        )

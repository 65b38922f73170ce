"""Simulated monthly arrears of a loan."""

import random

_DAYS_PER_MISSED_PAYMENT = 31
_LATE_PAYMENT_DAYS = 30
_LATE_DEFAULT_RATE = 0.006  # each month


def draw_monthly_arrears(
    rng: random.Random, month_count: int, late_payment_rate: float, *, is_bad: bool
) -> list[int]:
    """Return the days past due after each of `month_count` months on book.

    A loan that `is_bad` never pays, so it is over 90 days past due in month 3. Any other is late, and then
    catches up, with probability `late_payment_rate` each month. A few of those stop paying after month 3.
    """
    days_past_due, missed_count = [], 0
    for month in range(1, month_count + 1):
        if is_bad or missed_count or (month > 3 and rng.random() < _LATE_DEFAULT_RATE):
            missed_count += 1
        is_late = rng.random() < late_payment_rate
        days_past_due.append(missed_count * _DAYS_PER_MISSED_PAYMENT or is_late * _LATE_PAYMENT_DAYS)
    return days_past_due

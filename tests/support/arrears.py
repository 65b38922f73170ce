"""Simulated monthly arrears for seeded loans."""

from calendar import monthrange
from datetime import date

from app.services.outcomes.schemas import Outcome


def get_month_end(day, months_later=0):
    year, month_index = divmod(12 * day.year + day.month - 1 + months_later, 12)
    return date(year, month_index + 1, monthrange(year, month_index + 1)[1])


def generate_monthly_outcomes(application_id, decided_on, today, rng, monthly_hazard):
    """Yield month-end reports up to `today`. Arrears roll or cure; some loans close, and some reports are missing."""
    days_past_due = 0
    for month in range(1, 61):
        as_of = get_month_end(decided_on, month)
        if as_of > today or rng.random() < 0.01:
            return
        if days_past_due:
            days_past_due = days_past_due + 30 if rng.random() < 0.7 else 0
        elif rng.random() < monthly_hazard:
            days_past_due = 30
        if rng.random() > 0.03:
            yield Outcome(application_id=application_id, days_past_due=days_past_due, as_of=as_of)

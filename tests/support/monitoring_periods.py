"""Simulated periods of applications and loans, evaluated by the monitoring code without being logged."""

from datetime import date

import numpy as np

from app.policy.loan_status import GOOD, STATUSES
from app.scoring.baseline import BIN_COUNT, compute_risk_histogram
from app.services.monitoring.daily_aggregates import DecisionAggregate
from app.services.monitoring.outcome_metrics import OutcomeScope, compute_outcome_metrics
from app.services.monitoring.population import build_population_report
from app.services.monitoring.schemas import MonitoringPeriod
from app.services.monitoring.vintages import build_vintage_alerts, compute_cohort_curves
from app.statistics.vintages import NEVER
from app.storage.loan_arrays import IMMATURE, OutcomeArrays
from app.storage.outcomes import RISK_UNITS
from tests.support.arrears import get_month_end

TODAY = date(2026, 12, 31)
OVERRIDE_SHARE = 0.03  # of loans
MONTHLY_ARREARS_RATE = 0.01  # so 4% are ever 30 days past due by month four


class SimulatedPopulation:
    """Applicants from whom each period is drawn at random. `bads` says whether each would go bad."""

    def __init__(self, engine, applications, bads=()):
        normalised = engine.normaliser.normalise(applications)
        assert not normalised.errors
        self._engine, self._rng, self._bads = engine, np.random.default_rng(0), np.array(bads, np.int64)
        self._bins = engine.baseline.assign_bins(normalised.values)
        self._log_odds = engine.model.predict_log_odds(normalised.values)
        is_approved = engine.policy.scale.compute_scores(self._log_odds) >= engine.cutoff
        self._approved_rows, self._rejected_rows = np.flatnonzero(is_approved), np.flatnonzero(~is_approved)

    def sample_alerts(self, decision_count):
        """Draw a period of `decision_count` applicants and return the fields that its drift alerts name."""
        rows = self._rng.integers(len(self._log_odds), size=decision_count)
        bins = np.array(
            [np.bincount(column, minlength=BIN_COUNT) for column in self._bins[rows].T], dtype=float
        )
        aggregate = DecisionAggregate(
            np.array([decision_count, 0.0, 0.0]), compute_risk_histogram(self._log_odds[rows]), bins, bins
        )
        return [alert["field"] for alert in build_population_report(self._engine, aggregate)[1]]

    def sample_loans(self, ages, override_share=OVERRIDE_SHARE, arrears_factor=1):
        """Draw one loan for each of `ages`, in months on book, with a report in every month.

        An overridden rejection falls into arrears three times as often as an approval.
        """
        count, rng = len(ages), self._rng
        is_override = rng.random(count) < override_share
        rows = np.where(
            is_override, rng.choice(self._rejected_rows, count), rng.choice(self._approved_rows, count)
        )
        rate = MONTHLY_ARREARS_RATE * arrears_factor * (1 + 2 * is_override) / (1 + 2 * override_share)
        first_month = np.ceil(rng.random(count) / rate).astype(np.int64)
        days = np.array([get_month_end(TODAY, -age).toordinal() for age in range(ages.max() + 1)])
        return OutcomeArrays(
            version=np.ones(count, np.int64),
            day=days[ages],
            risk=np.rint(self._log_odds[rows] * RISK_UNITS).astype(np.int64),
            status=np.full(count, STATUSES.index(GOOD)),
            label=np.where(ages >= 12, self._bads[rows], IMMATURE),
            month_30=np.where(first_month <= ages, first_month, NEVER),
            month_90=np.full(count, NEVER),
            reported_months=(2 << ages) - 2,
            is_final=np.zeros(count, bool),
            bins=self._bins[rows],
            decision_id=np.full(count, ""),
        )

    def compute_metrics(self, loans):
        scope = OutcomeScope("simulated", MonitoringPeriod(), 1, TODAY)
        return compute_outcome_metrics(loans, scope, self._engine.model.schema, self._engine.baseline)

    def sample_calm_alert_kinds(self, monthly_count):
        """Draw a month of decisions and 18 monthly cohorts, 7 of them mature. Return the kinds of their alerts."""
        loans = self.sample_loans(np.repeat(np.arange(1, 19), monthly_count))
        kinds = {alert["kind"] for alert in self.compute_metrics(loans).alerts}
        return kinds | ({"drift"} if self.sample_alerts(monthly_count) else set())

    def is_doubling_detected(self, earlier_cohort_count, cohort_size=1000):
        """Return whether any report up to month four alerts on a cohort whose arrears are twice the earlier ones'."""
        ages = np.repeat(np.arange(4, 5 + earlier_cohort_count), cohort_size)
        loans = self.sample_loans(ages, arrears_factor=1 + (ages == 4))
        reports = (get_month_end(TODAY, -months_ago) for months_ago in range(4))
        return any(
            alert["cohort"] == f"{get_month_end(TODAY, -4):%Y-%m}"
            for today in reports
            for alert in build_vintage_alerts(compute_cohort_curves(loans, today))
        )

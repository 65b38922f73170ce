"""Discrimination and calibration of the logged PDs against recorded outcomes."""

import math
from datetime import date
from statistics import NormalDist
from typing import Literal, cast

import numpy as np

from app.reports.formatting import format_percent
from app.schema.arrays import BoolArray, IntArray
from app.scoring.baseline import Baseline
from app.services.monitoring.alerts import FALSE_ALARM_RATES
from app.services.monitoring.grouping import group_by_month, group_indices
from app.services.monitoring.schemas import (
    LoanPerformance,
    MonitoringAlert,
    MonthlyPerformance,
    PdBandPerformance,
    PerformanceReport,
    VersionPerformance,
)
from app.statistics.calibration import build_calibration_bands, check_calibration
from app.statistics.histogram import OutcomeHistogram, assign_equal_weight_bands
from app.statistics.ranking import AucInterval, compute_auc_interval
from app.statistics.scale import compute_pd
from app.storage.loan_arrays import OutcomeArrays
from app.storage.outcomes import RISK_UNITS

MAX_AUC_DROP = 0.03
MIN_LOANS_PER_CLASS = 10  # required for a ranking alert
_MATCHING_BANDS = 40


def keep_if_finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _build_histogram(loans: OutcomeArrays, rows: BoolArray | IntArray | slice) -> OutcomeHistogram:
    risk = loans.risk[rows]
    min_risk = risk.min()
    total, bad = np.bincount(risk - min_risk), np.bincount(risk - min_risk, loans.label[rows])
    nonempty_bins = np.flatnonzero(total)
    return OutcomeHistogram.from_counts(
        compute_pd((nonempty_bins + min_risk) / RISK_UNITS), (total - bad)[nonempty_bins], bad[nonempty_bins]
    )


def _compute_metrics(histogram: OutcomeHistogram) -> LoanPerformance:
    auc_interval, (overall,) = compute_auc_interval(histogram), build_calibration_bands(histogram, 1)
    return {
        "loans": round(overall.loans),
        "bads": round(overall.bads),
        "auc": keep_if_finite(auc_interval.auc),
        "auc_low": keep_if_finite(auc_interval.low),
        "auc_high": keep_if_finite(auc_interval.high),
        "predicted": overall.predicted,
        "observed": overall.observed,
        "p_value": overall.p_value,
    }


def compute_expected_auc(baseline: Baseline, live: OutcomeHistogram) -> AucInterval:
    """Return the hold-out AUC of the training loans, reweighted to the risk distribution of `live`.

    Only granted loans have outcomes, and a narrower range of risks has a lower AUC under the same model.
    The bands come from the training loans alone, so one live loan carries only its own share of the weight.
    """
    pd = compute_pd(baseline.log_odds)
    scale = baseline.effective_rows / (baseline.good + baseline.bad).sum()
    good, bad = baseline.good * scale, baseline.bad * scale
    training_bands = assign_equal_weight_bands(good + bad, _MATCHING_BANDS)
    band_edges = ((pd[:-1] + pd[1:]) / 2)[np.diff(training_bands) > 0]
    training_totals = np.bincount(training_bands, good + bad)
    live_totals = np.bincount(np.searchsorted(band_edges, live.risk), live.total, len(training_totals))
    factor = np.divide(
        live_totals, training_totals, out=np.zeros(len(training_totals)), where=training_totals > 0
    )[training_bands]
    return compute_auc_interval(
        OutcomeHistogram(pd, good * factor, bad * factor, good * factor**2, bad * factor**2)
    )


def _build_alerts(
    histogram: OutcomeHistogram, expected: AucInterval | None, segment_count: int
) -> list[MonitoringAlert]:
    observed, calibration = compute_auc_interval(histogram), check_calibration(histogram)
    loans_text = f"{histogram.total.sum():,.0f} mature loans"
    critical_z = NormalDist().inv_cdf(1 - FALSE_ALARM_RATES["ranking"] / segment_count)
    has_enough_loans = min(histogram.good.sum(), histogram.bad.sum()) >= MIN_LOANS_PER_CLASS
    texts: dict[Literal["ranking", "calibration"], str] = {}
    if (
        expected
        and has_enough_loans
        and expected.auc - observed.auc
        > max(critical_z * math.hypot(observed.standard_error, expected.standard_error), MAX_AUC_DROP)
    ):
        texts["ranking"] = (
            f"The model tells bad loans from good less well than it did: its AUC is {observed.auc:.3f} on "
            f"{loans_text}, against {expected.auc:.3f} on training loans of the same risk."
        )
    if not calibration.passed and calibration.p_value < FALSE_ALARM_RATES["calibration"] / segment_count:
        texts["calibration"] = (
            f"The PDs no longer match the outcomes: of {loans_text}, {format_percent(calibration.observed)} went bad "
            f"where {format_percent(calibration.predicted)} were predicted, and a band of PDs is out by "
            f"{100 * calibration.gap:.1f} percentage points on average."
        )
    return [{"field": None, "kind": kind, "text": text} for kind, text in texts.items()]


def build_performance_report(
    loans: OutcomeArrays, version: int, baseline: Baseline, segment_count: int = 1
) -> tuple[PerformanceReport | None, list[MonitoringAlert]]:
    """Return the metrics of the mature `loans`, each at its logged PD, and the alerts for model `version`."""
    if not len(loans.label):
        return None, []
    by_version: list[VersionPerformance] = []
    alerts = []
    for loan_version, rows in group_indices(loans.version):
        histogram, training_auc = _build_histogram(loans, rows), None
        if loan_version == version:
            expected = compute_expected_auc(baseline, histogram) if baseline.has_loans else None
            training_auc = keep_if_finite(expected.auc) if expected else None
            alerts = _build_alerts(histogram, expected, segment_count)
        by_version.append(
            {"version": loan_version, **_compute_metrics(histogram), "training_auc": training_auc}
        )
    by_month: list[MonthlyPerformance] = [
        {"month": month, **_compute_metrics(_build_histogram(loans, rows))}
        for month, rows in group_by_month(loans.day)
    ]
    overall = _build_histogram(loans, slice(None))
    bands = [cast(PdBandPerformance, band._asdict()) for band in build_calibration_bands(overall)]
    return {
        **_compute_metrics(overall),
        "since": date.fromordinal(int(loans.day.min())).isoformat(),
        "until": date.fromordinal(int(loans.day.max())).isoformat(),
        "bands": bands,
        "by_month": by_month,
        "by_version": by_version,
    }, alerts

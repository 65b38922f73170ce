"""Calibration of PDs against observed bad rates. Each histogram's `risk` must be the PD."""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import betainc, betaincinv

from app.schema.arrays import FloatArray
from app.statistics.histogram import OutcomeHistogram, assign_equal_weight_bands

SIGNIFICANCE_LEVEL = 0.01
# With enough loans every model fails a significance test, so the misfit must also be large enough to matter.
MAX_RELATIVE_GAP = 0.2


class CalibrationBand(NamedTuple):
    pd_low: float
    pd_high: float
    loans: float  # summed weights, like `bads`
    bads: float
    predicted: float
    observed: float
    low: float  # Jeffreys' 95% interval of the observed rate
    high: float
    p_value: float  # near 0: the PD is too low; near 1: too high


class CalibrationCheck(NamedTuple):
    passed: bool
    predicted: float
    observed: float
    gap: float  # the mean distance between predicted and observed over the bands
    p_value: float  # two-sided, allowing for the number of tests


def compute_brier_score(histogram: OutcomeHistogram) -> float:
    """Return the mean squared difference between PD and outcome."""
    squares = histogram.good * histogram.risk**2 + histogram.bad * (1 - histogram.risk) ** 2
    return float(squares.sum() / histogram.total.sum())


def compute_jeffreys_p_value(pd: float, bads: float, loans: float) -> float:
    """Return the p-value of the hypothesis that `pd` is not too low, given `bads` among `loans`."""
    return float(betainc(bads + 0.5, loans - bads + 0.5, pd))


def build_calibration_bands(histogram: OutcomeHistogram, band_count: int = 10) -> list[CalibrationBand]:
    """Return predicted and observed bad rates in bands of about equal weight, lowest PD first.

    Loans with equal PDs stay in one band.
    """
    if not histogram.total.any():
        return []
    nonempty_indices = np.flatnonzero(histogram.total)
    band_indices = assign_equal_weight_bands(histogram.total[nonempty_indices], band_count)
    good_weight, bad_weight = (
        _compute_typical_weight(histogram.good, histogram.good_squares),
        _compute_typical_weight(histogram.bad, histogram.bad_squares),
    )
    good_weight, bad_weight = good_weight or bad_weight, bad_weight or good_weight
    bands = []
    for indices in np.split(nonempty_indices, np.flatnonzero(np.diff(band_indices)) + 1):
        pd, bads = histogram.risk[indices], float(histogram.bad[indices].sum())
        weight = histogram.good[indices] + histogram.bad[indices]
        loans = float(weight.sum())
        predicted, observed = float((pd * weight).sum() / loans), min(bads / loans, 1.0)
        # The number of unweighted loans that would give as certain a bad rate.
        effective_count = loans / (predicted * good_weight + (1 - predicted) * bad_weight)
        low, high = betaincinv(
            observed * effective_count + 0.5, (1 - observed) * effective_count + 0.5, [0.025, 0.975]
        ).tolist()
        interval = min(low, observed), max(high, observed)
        p_value = compute_jeffreys_p_value(predicted, observed * effective_count, effective_count)
        bands.append(
            CalibrationBand(float(pd[0]), float(pd[-1]), loans, bads, predicted, observed, *interval, p_value)
        )
    return bands


def check_calibration(histogram: OutcomeHistogram, band_count: int = 10) -> CalibrationCheck:
    """Fail if the misfit is significant and exceeds MAX_RELATIVE_GAP. `histogram` must not be empty."""
    (overall,), bands = build_calibration_bands(histogram, 1), build_calibration_bands(histogram, band_count)
    gap = sum(band.loans * abs(band.predicted - band.observed) for band in bands) / overall.loans
    two_sided_p_values = [2 * min(band.p_value, 1 - band.p_value) for band in (overall, *bands)]
    p_value = min(1.0, min(two_sided_p_values) * len(two_sided_p_values))
    is_material = gap > MAX_RELATIVE_GAP * min(overall.observed, 1 - overall.observed)
    passed = not (is_material and p_value < SIGNIFICANCE_LEVEL)
    return CalibrationCheck(passed, overall.predicted, overall.observed, gap, p_value)


def _compute_typical_weight(weight: FloatArray, squares: FloatArray) -> float:
    return float(squares.sum() / weight.sum()) if weight.any() else 0.0

"""Discrimination metrics: AUC, KS and the ROC curve. Each is NaN unless both classes are present."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from app.schema.arrays import FloatArray
from app.statistics.histogram import OutcomeHistogram, build_histogram_with_indices

Z_95 = 1.959963984540054


class AucInterval(NamedTuple):
    auc: float
    low: float
    high: float
    standard_error: float


class AucComparison(NamedTuple):
    first: float
    second: float
    difference: float  # first minus second, with its 95% interval
    low: float
    high: float
    p_value: float  # two-sided


def compute_auc(bad: ArrayLike, risk: ArrayLike, weight: ArrayLike | None = None) -> float:
    """Return the probability that a bad loan has a higher risk than a good one. A tie counts half."""
    return compute_auc_interval(OutcomeHistogram.from_rows(bad, risk, weight)).auc


def compute_auc_interval(histogram: OutcomeHistogram) -> AucInterval:
    """Return the AUC with DeLong's 95% interval."""
    if not histogram.has_both_classes:
        return AucInterval(math.nan, math.nan, math.nan, math.nan)
    good_placements, bad_placements = _compute_placements(histogram)
    auc, bad_variance = _compute_mean_and_variance(bad_placements, histogram.bad, histogram.bad_squares)
    _, good_variance = _compute_mean_and_variance(good_placements, histogram.good, histogram.good_squares)
    standard_error = math.sqrt(bad_variance + good_variance)
    auc = min(auc, 1.0)
    return AucInterval(
        auc, max(auc - Z_95 * standard_error, 0.0), min(auc + Z_95 * standard_error, 1.0), standard_error
    )


def compare_aucs(
    bad: ArrayLike, first: ArrayLike, second: ArrayLike, weight: ArrayLike | None = None
) -> AucComparison:
    """Run DeLong's paired test on the risks `first` and `second` of the same loans."""
    is_bad = np.asarray(bad, np.bool_)
    weights = np.ones(len(is_bad)) if weight is None else np.asarray(weight, np.float64)
    aucs, placements = [], []
    for risk in (first, second):
        histogram, indices = build_histogram_with_indices(is_bad, risk, weights)
        if not histogram.has_both_classes:
            return AucComparison(*[math.nan] * 6)
        good_placements, bad_placements = _compute_placements(histogram)
        aucs.append(compute_auc_interval(histogram).auc)
        placements.append(np.where(is_bad, bad_placements[indices], good_placements[indices]))
    placement_differences = placements[0] - placements[1]
    standard_error = math.sqrt(
        sum(
            _compute_mean_and_variance(
                placement_differences[selection], weights[selection], weights[selection] ** 2
            )[1]
            for selection in (is_bad, ~is_bad)
        )
    )
    difference = aucs[0] - aucs[1]
    p_value = (
        math.erfc(abs(difference) / standard_error / math.sqrt(2))
        if standard_error > 0
        else float(difference == 0)
    )
    margin = Z_95 * standard_error
    return AucComparison(aucs[0], aucs[1], difference, difference - margin, difference + margin, p_value)


def compute_ks(histogram: OutcomeHistogram) -> float:
    """Return the Kolmogorov-Smirnov statistic between the risks of goods and bads."""
    if not histogram.has_both_classes:
        return math.nan
    goods, bads = _compute_rejected_shares(histogram)
    return float(np.abs(bads - goods).max())


def compute_roc_points(histogram: OutcomeHistogram, max_points: int = 200) -> tuple[FloatArray, FloatArray]:
    """Return the shares of goods and of bads rejected as the cut-off rises, from (0, 0) to (1, 1)."""
    goods, bads = _compute_rejected_shares(histogram)
    if len(goods) <= max_points:
        return goods, bads
    path_lengths = goods + bads
    point_indices = np.unique(np.searchsorted(path_lengths, np.linspace(0, path_lengths[-1], max_points)))
    return goods[point_indices], bads[point_indices]


def _compute_rejected_shares(histogram: OutcomeHistogram) -> tuple[FloatArray, FloatArray]:
    goods, bads = (np.append(0.0, np.cumsum(weights[::-1])) for weights in (histogram.good, histogram.bad))
    return goods / goods[-1], bads / bads[-1]


def _compute_placements(histogram: OutcomeHistogram) -> tuple[FloatArray, FloatArray]:
    """Return, at each risk, the share of bads that are riskier and the share of goods that are safer."""
    goods_below = (np.cumsum(histogram.good) - histogram.good / 2) / histogram.good.sum()
    bads_below = (np.cumsum(histogram.bad) - histogram.bad / 2) / histogram.bad.sum()
    return 1 - bads_below, goods_below


def _compute_mean_and_variance(
    values: FloatArray, weight: FloatArray, squares: FloatArray
) -> tuple[float, float]:
    """Return a weighted mean and its variance. A single loan gives the maximum variance, 0.25."""
    total = weight.sum()
    mean = float((values * weight).sum() / total)
    pair_weight = total**2 - squares.sum()
    if pair_weight <= 1e-12 * total**2:
        return mean, 0.25
    return mean, float((squares * (values - mean) ** 2).sum() / pair_weight)

"""Comparing a rate between two randomised arms, with an interval that stays valid however often it is read."""

import math
from typing import NamedTuple

import numpy as np

from app.schema.arrays import FloatArray

MIN_ARM_SIZE = 30  # of clusters: the interval is asymptotic
_PRIOR_SIZE = 100  # the interval is tightest at about 12 times this effective sample size


class ClusterTotals(NamedTuple):
    """One arm's sums, with one element per independent cluster, such as a borrower."""

    numerators: FloatArray
    denominators: FloatArray

    @property
    def rate(self) -> float | None:
        denominator = self.denominators.sum()
        return float(self.numerators.sum() / denominator) if denominator else None


def compute_critical_value(effective_size: float, error_rate: float) -> float:
    """Return the standard errors in half of a two-sided normal-mixture confidence sequence.

    The probability that the sequence ever excludes the true value is at most `error_rate`.
    """
    ratio = effective_size / _PRIOR_SIZE
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / error_rate**2))


def _sum_squared_residuals(arm: ClusterTotals, rate: float) -> float:
    return float(np.square(arm.numerators - rate * arm.denominators).sum())


def compute_difference_interval(
    control: ClusterTotals, treatment: ClusterTotals, error_rate: float
) -> tuple[float, float] | None:
    """Return the interval of `treatment.rate - control.rate`, or None if the sample is too small or constant."""
    arms = control, treatment
    if min(np.count_nonzero(arm.denominators) for arm in arms) < MIN_ARM_SIZE:
        return None
    sizes = [float(arm.denominators.sum()) for arm in arms]
    rates = [float(arm.numerators.sum()) / size for arm, size in zip(arms, sizes, strict=True)]
    effective_size = sizes[0] * sizes[1] / sum(sizes)
    pooled_rate = (rates[0] * sizes[0] + rates[1] * sizes[1]) / sum(sizes)
    # With rare events in a small arm, the pooled variance is too low if it has many, and its own if it has few.
    variance = max(
        sum(_sum_squared_residuals(arm, pooled_rate) for arm in arms) / sum(sizes) / effective_size,
        sum(
            _sum_squared_residuals(arm, rate) / size**2
            for arm, rate, size in zip(arms, rates, sizes, strict=True)
        ),
    )
    if not variance:
        return None
    half_width = compute_critical_value(effective_size, error_rate) * math.sqrt(variance)
    return rates[1] - rates[0] - half_width, rates[1] - rates[0] + half_width

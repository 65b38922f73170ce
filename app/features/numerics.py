"""The three SciPy functions that the direction search needs. Importing SciPy would slow `inspect` by a third."""

import math

import numpy as np

from app.schema.arrays import FloatArray


def compute_expit(log_odds: FloatArray) -> FloatArray:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-log_odds))


def compute_chi_squared_tail(degrees_of_freedom: int, statistic: float) -> float:
    """Return P(X > `statistic`), by the finite series for integer `degrees_of_freedom`."""
    if (half := statistic / 2) <= 0:
        return 1.0
    is_odd, log_half = degrees_of_freedom % 2, math.log(half)
    powers = (index + is_odd / 2 for index in range(degrees_of_freedom // 2))
    series = sum(math.exp(power * log_half - half - math.lgamma(power + 1)) for power in powers)
    return min(series + is_odd * math.erfc(math.sqrt(half)), 1.0)


def fit_isotonic(values: FloatArray, weights: FloatArray, increasing: bool = True) -> FloatArray:
    """Return the monotone least-squares fit to `values`, by pooling adjacent violators. `weights` are positive."""
    sign = 1 if increasing else -1
    blocks: list[tuple[float, float, int]] = []  # mean, weight and length
    for mean, weight in zip((sign * values).tolist(), weights.tolist(), strict=True):
        length = 1
        while blocks and blocks[-1][0] >= mean:
            previous_mean, previous_weight, previous_length = blocks.pop()
            mean = (previous_mean * previous_weight + mean * weight) / (previous_weight + weight)
            weight, length = previous_weight + weight, previous_length + length
        blocks.append((mean, weight, length))
    return np.array([sign * mean for mean, _, length in blocks for _ in range(length)])

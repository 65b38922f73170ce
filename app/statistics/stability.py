"""The population stability index (PSI), from counts over the same bins."""

import math

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy.special import chdtri

from app.schema.arrays import FloatArray

MIN_MATERIAL_PSI = 0.10


def compute_psi_terms(expected: ArrayLike, actual: ArrayLike) -> FloatArray:
    """Return each bin's term of the PSI. Adding 0.5 to every count keeps an empty bin's term finite."""
    expected_shares, actual_shares = (np.asarray(counts, np.float64) + 0.5 for counts in (expected, actual))
    expected_shares, actual_shares = (
        expected_shares / expected_shares.sum(),
        actual_shares / actual_shares.sum(),
    )
    terms: FloatArray = (actual_shares - expected_shares) * np.log(actual_shares / expected_shares)
    return terms


def compute_psi_critical_value(
    bin_count: int, expected_rows: float, actual_rows: float, level: float = 0.05
) -> float:
    """Return the PSI that two samples of one population exceed with probability `level`."""
    if bin_count < 2 or min(expected_rows, actual_rows) <= 0:
        return math.inf
    return float(chdtri(bin_count - 1, level)) * (1 / expected_rows + 1 / actual_rows)

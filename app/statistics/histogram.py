"""Good and bad weights at each distinct risk: the common input of the metrics, from rows or from counts."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from app.schema.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class OutcomeHistogram:
    """A higher `risk` means more likely to go bad: pass a PD, log-odds of bad, or minus a score."""

    risk: FloatArray  # distinct, ascending
    good: FloatArray  # summed weights
    bad: FloatArray
    # Summed squared weights. Without them ten loans and one loan of weight ten would look equally certain.
    good_squares: FloatArray
    bad_squares: FloatArray

    @classmethod
    def from_rows(cls, bad: ArrayLike, risk: ArrayLike, weight: ArrayLike | None = None) -> OutcomeHistogram:
        """Build from one entry per loan. `weight` is a sampling weight."""
        return build_histogram_with_indices(bad, risk, weight)[0]

    @classmethod
    def from_counts(cls, risk: ArrayLike, good: ArrayLike, bad: ArrayLike) -> OutcomeHistogram:
        """Build from loan counts per risk, in any order. A risk may repeat."""
        distinct_risks, indices = np.unique(np.asarray(risk, np.float64), return_inverse=True)
        goods, bads = (_sum_by_index(indices, np.asarray(count, np.float64)) for count in (good, bad))
        return cls(distinct_risks, goods, bads, goods, bads)

    @property
    def total(self) -> FloatArray:
        return self.good + self.bad

    @property
    def has_both_classes(self) -> bool:
        return bool(self.good.any() and self.bad.any())


def build_histogram_with_indices(
    bad: ArrayLike, risk: ArrayLike, weight: ArrayLike | None = None
) -> tuple[OutcomeHistogram, IntArray]:
    """Return the histogram, and each row's index in it."""
    is_bad = np.asarray(bad, np.bool_)
    weights = np.ones(len(is_bad)) if weight is None else np.asarray(weight, np.float64)
    distinct_risks, indices = np.unique(np.asarray(risk, np.float64), return_inverse=True)
    goods, bads = weights * ~is_bad, weights * is_bad
    return OutcomeHistogram(
        distinct_risks, *(_sum_by_index(indices, values) for values in (goods, bads, goods**2, bads**2))
    ), indices


def assign_equal_weight_bands(weight: FloatArray, band_count: int) -> IntArray:
    """Split ordered entries into at most `band_count` runs of about equal weight, numbered consecutively from 0."""
    midpoints = (np.cumsum(weight) - weight / 2) / weight.sum()
    return np.unique(np.minimum(midpoints * band_count, band_count - 1).astype(np.intp), return_inverse=True)[
        1
    ]


def _sum_by_index(indices: IntArray, values: FloatArray) -> FloatArray:
    return np.bincount(indices, values).astype(np.float64, copy=False)

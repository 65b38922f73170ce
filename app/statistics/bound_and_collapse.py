"""Bound and Collapse: bounds on the bad rate of score bands with rejected applicants, and a point estimate."""

from typing import NamedTuple

import numpy as np

from app.schema.arrays import FloatArray

PRIOR_BADS = PRIOR_GOODS = 1.0
FULL_WEIGHT_BAND_SIZE = 30


class Bounds(NamedTuple):
    lower: FloatArray  # every reject is good
    collapsed: FloatArray
    upper: FloatArray  # every reject is bad


def compute_bounds(
    accepted_counts: FloatArray,
    bad_counts: FloatArray,
    rejected_counts: FloatArray,
    rejected_bad_rates: FloatArray,
) -> Bounds:
    """Return each band's bounds. All arguments are (bands,); `bad_counts` are among `accepted_counts`."""
    total_counts = PRIOR_BADS + PRIOR_GOODS + accepted_counts + rejected_counts
    return Bounds(
        *(
            (PRIOR_BADS + bad_counts + bad_rate * rejected_counts) / total_counts
            for bad_rate in (0, rejected_bad_rates, 1)
        )
    )


def extrapolate_bad_rates(
    risk: FloatArray, accepted_counts: FloatArray, bad_counts: FloatArray
) -> FloatArray:
    """Return each band's bad rate on a line fitted against `risk` over the bands with accepted loans."""
    has_accepts = accepted_counts > 0
    # Weights are capped, or the large low-risk bands would flatten the line.
    weight, rate = (
        np.minimum(accepted_counts[has_accepts], FULL_WEIGHT_BAND_SIZE),
        bad_counts[has_accepts] / accepted_counts[has_accepts],
    )
    distance = risk - np.average(risk[has_accepts], weights=weight)
    spread = np.average(distance[has_accepts] ** 2, weights=weight)
    slope = np.average(distance[has_accepts] * rate, weights=weight) / spread if spread > 1e-12 else 0.0
    rates: FloatArray = np.clip(np.average(rate, weights=weight) + slope * distance, 0, 1)
    return rates

"""Population drift: the PSI of live applicants against the training sample, with its alert limit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.schema.arrays import FloatArray
from app.statistics.stability import MIN_MATERIAL_PSI, compute_psi_critical_value, compute_psi_terms


class BinShare(NamedTuple):
    label: str
    training: float
    live: float


class Drift(NamedTuple):
    psi: float
    limit: float  # a PSI above this raises an alert
    bins: list[BinShare]
    largest_increase: BinShare  # the bin whose growth adds most to the PSI

    @property
    def exceeds_limit(self) -> bool:
        return self.psi > self.limit


def compute_drift(labels: Sequence[str], training: FloatArray, live: FloatArray, level: float) -> Drift:
    """Compare the bin counts `training` and `live`, neither all zero. `level` is the false alert probability."""
    nonempty_indices = np.flatnonzero(training + live)
    training, live = training[nonempty_indices], live[nonempty_indices]
    totals = float(training.sum()), float(live.sum())
    bins = [
        BinShare(labels[index], training_count / totals[0], live_count / totals[1])
        for index, training_count, live_count in zip(
            nonempty_indices.tolist(), training.tolist(), live.tolist(), strict=True
        )
    ]
    terms = compute_psi_terms(training, live)
    largest_increase = bins[int(np.argmax(np.where(live / totals[1] > training / totals[0], terms, -1)))]
    # With few applications to a bin, the PSI has a longer tail than the chi-squared bound allows for.
    critical_value = compute_psi_critical_value(max(len(nonempty_indices), 2), *totals, level) * (
        1 + len(nonempty_indices) / min(totals)
    )
    limit = max(MIN_MATERIAL_PSI, critical_value)
    return Drift(float(terms.sum()), limit, bins, largest_increase)

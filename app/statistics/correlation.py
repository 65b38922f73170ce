"""Rank correlations between fields of any type."""

from collections.abc import Sequence

import numpy as np

from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset

MAX_LOANS = 30_000


def compute_field_correlations(dataset: Dataset, columns: Sequence[int]) -> FloatArray:
    """Return weighted rank correlations. Levels are ordered by bad rate; a missing number gets the middle rank."""
    loan_count = len(dataset.bad)
    loans = dataset.take(
        np.random.default_rng(0).choice(loan_count, min(loan_count, MAX_LOANS), replace=False)
    )
    ranks = np.array([_compute_centred_ranks(loans, column) for column in columns])
    moments = (ranks * loans.weight) @ ranks.T
    deviations = np.sqrt(moments.diagonal()) + 1e-6
    correlations: FloatArray = moments / np.outer(deviations, deviations)
    return correlations


def _compute_centred_ranks(loans: Dataset, column: int) -> FloatArray:
    field, values = loans.schema.fields[column], loans.values[:, column]
    if field.type == "category":
        level_indices = np.unique(values, return_inverse=True)[1]
        values = (
            np.bincount(level_indices, loans.weight * loans.bad)
            / (np.bincount(level_indices, loans.weight) + 1e-12)
        )[level_indices]
    is_known = ~np.isnan(values) & ~np.isin(loans.values[:, column], field.special)
    value_indices = np.unique(values[is_known], return_inverse=True)[1]
    weight = np.bincount(value_indices, loans.weight[is_known])
    ranks = np.zeros(len(values))
    ranks[is_known] = (np.cumsum(weight) - weight / 2 - weight.sum() / 2)[value_indices]
    return ranks

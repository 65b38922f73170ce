"""Draw a study's sample, and split it at random."""

from dataclasses import replace

import numpy as np

from app.schema.dataset import Dataset
from app.training.splits import assign_stratified_folds


def draw_sample(dataset: Dataset, max_loans: int, balanced: bool, seed: int) -> Dataset:
    """Draw at most `max_loans` loans. If `balanced`, goods and bads have equal counts and equal total weights."""
    order = np.random.default_rng(seed).permutation(len(dataset.bad))
    if not balanced:
        return _normalise_weights(dataset.take(np.sort(order[:max_loans])))
    good_rows, bad_rows = order[~dataset.bad[order]], order[dataset.bad[order]]
    loans_per_class = min(len(good_rows), len(bad_rows), max_loans // 2)
    loans = dataset.take(np.sort(np.append(good_rows[:loans_per_class], bad_rows[:loans_per_class])))
    totals = np.bincount(loans.bad, loans.weight)
    return _normalise_weights(replace(loans, weight=loans.weight / totals[loans.bad.astype(np.intp)]))


def split_dataset(dataset: Dataset, fold_count: int, seed: int) -> tuple[Dataset, Dataset]:
    """Return the training loans and one of `fold_count` random folds. Loans that share an id stay together."""
    is_holdout = assign_stratified_folds(dataset.bad, dataset.groups, fold_count, seed) == 0
    return dataset.take(~is_holdout), dataset.take(is_holdout)


def _normalise_weights(loans: Dataset) -> Dataset:
    # A study's splits are random, so `days` is cleared to prevent an out-of-time test set.
    return replace(loans, weight=loans.weight / loans.weight.mean(), days=None)

"""Stratified splits that keep each borrower's loans together and give every side both outcomes."""

from datetime import date

import numpy as np

from app.errors import FieldError, InvalidInput
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.dataset import Dataset

TEST_SPLIT_FOLDS = 5  # one of them is the test set
MIN_LOANS_PER_CLASS = 5


def assign_stratified_folds(bad: BoolArray, groups: IntArray | None, fold_count: int, seed: int) -> IntArray:
    """Return a random fold index (loans,) below `fold_count`, stratified by `bad` and constant within `groups`."""
    group_indices = _index_groups(groups, len(bad))
    has_bad = np.bincount(group_indices, bad) > 0
    order = np.random.default_rng([seed, fold_count, len(bad)]).permutation(len(has_bad))
    order = order[np.argsort(has_bad[order], kind="stable")]
    fold_by_group = np.empty(len(order), np.int32)
    fold_by_group[order] = np.arange(len(order)) % fold_count
    return fold_by_group[group_indices]


def check_sample_size(dataset: Dataset) -> None:
    if not dataset.schema.feature_indices:
        raise InvalidInput("No field can be scored, so there is nothing to train on.")
    group_indices = _index_groups(dataset.groups, len(dataset.bad))
    has_weight = dataset.weight > 0
    bad_count, good_count = (
        np.count_nonzero(np.bincount(group_indices[in_class & has_weight]))
        for in_class in (dataset.bad, ~dataset.bad)
    )
    if min(bad_count, good_count) < MIN_LOANS_PER_CLASS:
        unit = "loans" if dataset.groups is None else "ids"
        raise InvalidInput(
            f"Training needs at least {MIN_LOANS_PER_CLASS} bad and {MIN_LOANS_PER_CLASS} good {unit};"
            f" there are {bad_count:,} bad and {good_count:,} good."
        )


def select_test_set(dataset: Dataset, seed: int, test_from: date | None = None) -> tuple[BoolArray, str]:
    """Return the test mask (loans,), out-of-time if the dates allow it, and a note on how it was selected."""
    if test_from:
        return _select_test_set_from(dataset, test_from)
    fallback_reason = ""
    if dataset.days is not None:
        days = _compute_latest_days(dataset.days, dataset.groups)
        boundary_day = np.sort(days)[-len(days) // TEST_SPLIT_FOLDS]
        # Loans of one day stay together, on the side that brings the test share nearer to 1 / TEST_SPLIT_FOLDS.
        is_test: BoolArray = min(
            days >= boundary_day,
            days > boundary_day,
            key=lambda mask: abs(mask.mean() - 1 / TEST_SPLIT_FOLDS),
        )
        minority_counts = (np.bincount(dataset.bad[side], minlength=2).min() for side in (is_test, ~is_test))
        if is_test.mean() <= 0.5 and min(minority_counts) >= MIN_LOANS_PER_CLASS:
            return is_test, f"The test set is the latest {is_test.sum():,} loans."
        fallback_reason = ", because the dates leave too few good or bad loans on one side"
    is_test = assign_stratified_folds(dataset.bad, dataset.groups, TEST_SPLIT_FOLDS, seed) == 0
    return is_test, f"The test set is {is_test.sum():,} loans drawn at random{fallback_reason}."


def _select_test_set_from(dataset: Dataset, test_from: date) -> tuple[BoolArray, str]:
    if dataset.days is None:
        raise InvalidInput.from_field_errors(FieldError("test_from", "needs a column with the loan date"))
    is_test = _compute_latest_days(dataset.days, dataset.groups) >= test_from.toordinal()
    for side, is_on_side in (("from", is_test), ("before", ~is_test)):
        good_count, bad_count = np.bincount(dataset.bad[is_on_side], minlength=2)
        if min(good_count, bad_count) < MIN_LOANS_PER_CLASS:
            detail = (
                f"leaves {bad_count:,} bad and {good_count:,} good loans {side} {test_from},"
                f" and at least {MIN_LOANS_PER_CLASS} of each are needed"
            )
            raise InvalidInput.from_field_errors(FieldError("test_from", detail))
    later_count = np.count_nonzero(dataset.days >= test_from.toordinal())
    note = f"The test set is the {later_count:,} loans from {test_from} on"
    if linked_count := is_test.sum() - later_count:
        note += f", and {linked_count:,} earlier loans that share an id with one of them"
    return is_test, f"{note}."


def _compute_latest_days(days: FloatArray, groups: IntArray | None) -> FloatArray:
    """Return (loans,) the date of the latest loan in each loan's group."""
    group_indices = _index_groups(groups, len(days))
    latest_day_by_group = np.full(group_indices.max() + 1, -np.inf)
    np.fmax.at(latest_day_by_group, group_indices, days)
    latest_days: FloatArray = latest_day_by_group[group_indices]
    return latest_days


def _index_groups(groups: IntArray | None, loan_count: int) -> IntArray:
    return np.arange(loan_count) if groups is None else np.unique(groups, return_inverse=True)[1]

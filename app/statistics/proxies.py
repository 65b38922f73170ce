"""The proxy scan: how well each scored field, alone, predicts a protected group on held-out rows."""

from collections.abc import Collection, Iterator, Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.fields import Field
from app.statistics.fairness import MIN_GROUP_SIZE, GroupedField, list_grouped_fields

MIN_PROXY_STRENGTH = 0.6
MAX_SCANNED_LOANS = 20_000
_FALSE_ALARM_RATE = 0.01  # that a scan of independent fields names any
_NUMBER_BIN_COUNT = 20
_PRIOR_WEIGHT = 10  # in rows: shrinks a bin's share of a group towards the overall share


class Proxy(NamedTuple):
    field: Field
    protected_field: Field
    group: str  # the group that is predicted most surely
    strength: float  # the AUC of that group against the others


def _assign_bins(field: Field, values: FloatArray) -> IntArray:
    """Return a bin for each value: its level, or its quantile. Missing and each special code have their own."""
    is_missing = np.isnan(values)
    if field.type == "category":
        return np.where(is_missing, 0, np.maximum(values, -1) + 2).astype(np.intp)
    amounts = np.sort(values[~is_missing & ~np.isin(values, field.special)])
    edges = np.unique(amounts[:: len(amounts) // _NUMBER_BIN_COUNT + 1])
    # The sum of both sides gives a value that equals an edge its own bin, so a frequent value is kept apart.
    bins = np.searchsorted(edges, values, "left") + np.searchsorted(edges, values, "right")
    for index, is_special in enumerate([is_missing, *(values == code for code in field.special)], start=1):
        bins[is_special] = 2 * len(edges) + index
    return bins


def _compute_held_out_aucs(members: FloatArray) -> FloatArray:
    """Return each group's AUC from the row counts `members` (2 folds, groups, bins). Each fold predicts the other."""
    sizes = members.sum(axis=1, keepdims=True)
    priors = members.sum(axis=2, keepdims=True) / np.maximum(sizes.sum(axis=2, keepdims=True), 1)
    predictions = ((members + _PRIOR_WEIGHT * priors) / (sizes + _PRIOR_WEIGHT))[::-1]
    order = np.argsort(predictions, axis=2)
    predictions, positives, negatives = (
        np.take_along_axis(array, order, axis=2) for array in (predictions, members, sizes - members)
    )

    def count_lower(counts: FloatArray, keys: FloatArray) -> FloatArray:
        """Return the sum of `counts` in the bins before each run of equal `keys`."""
        is_run_start = np.diff(keys, prepend=np.nan) != 0
        lower: FloatArray = np.maximum.accumulate((counts.cumsum(axis=2) - counts) * is_run_start, axis=2)
        return lower

    higher = count_lower(negatives[..., ::-1], predictions[..., ::-1])[..., ::-1]
    net_concordant = (positives * (count_lower(negatives, predictions) - higher)).sum(axis=(0, 2))
    pair_counts = (positives.sum(axis=2) * negatives.sum(axis=2)).sum(axis=0)
    aucs: FloatArray = 0.5 + net_concordant / np.maximum(2 * pair_counts, 1)
    return aucs


def _count_group_sizes(grouped: GroupedField) -> IntArray:
    """Return the size of each group but the last, which is the missing one."""
    return np.bincount(grouped.codes, minlength=len(grouped.labels))[:-1]


def _list_testable_groups(grouped: GroupedField) -> IntArray:
    sizes = _count_group_sizes(grouped)
    return np.flatnonzero(np.minimum(sizes, sizes.sum() - sizes) >= MIN_GROUP_SIZE)


def is_scannable(grouped: GroupedField) -> bool:
    """Return whether a group, and the other groups together, both have `MIN_GROUP_SIZE` rows."""
    return bool(len(_list_testable_groups(grouped)))


class _Target:
    """A protected field, prepared once for all scored fields."""

    def __init__(self, grouped: GroupedField, folds: BoolArray) -> None:
        self.grouped, self.groups = grouped, _list_testable_groups(grouped)
        self._cells = folds * len(grouped.labels) + grouped.codes
        sizes = _count_group_sizes(grouped)[self.groups]
        row_count = _count_group_sizes(grouped).sum()
        # Twice the Mann-Whitney variance: the two folds' AUCs are correlated.
        self.null_errors = np.sqrt((row_count + 1) / (6 * sizes * (row_count - sizes)))

    def compute_aucs(self, bins: IntArray, bin_count: int) -> FloatArray:
        shape = 2, len(self.grouped.labels), bin_count
        counts = np.bincount(self._cells * bin_count + bins, minlength=np.prod(shape)).reshape(shape)
        return _compute_held_out_aucs(counts[:, :-1].astype(np.float64))[self.groups]


def _iter_proxies(
    scored_columns: Sequence[tuple[Field, FloatArray]], targets: Sequence[_Target]
) -> Iterator[Proxy]:
    test_count = len(scored_columns) * sum(len(target.groups) for target in targets)
    critical_z = NormalDist().inv_cdf(1 - _FALSE_ALARM_RATE / max(test_count, 1))
    for field, values in scored_columns if targets else ():
        bins = _assign_bins(field, values)
        dense_bins = (np.bincount(bins) > 0).cumsum() - 1
        bins = dense_bins[bins]
        for target in targets:
            if target.grouped.field.name == field.name:
                continue
            aucs = target.compute_aucs(bins, int(dense_bins[-1]) + 1)
            lower_bounds = np.where(aucs >= MIN_PROXY_STRENGTH, aucs - critical_z * target.null_errors, 0)
            if lower_bounds[best := lower_bounds.argmax()] > 0.5:
                group = target.grouped.labels[target.groups[best]]
                yield Proxy(field, target.grouped.field, group, float(aucs[best]))


def scan_proxies(
    scored_columns: Sequence[tuple[Field, FloatArray]],
    grouped_fields: Sequence[GroupedField],
    borrower_codes: IntArray,
) -> list[Proxy]:
    """Return, strongest first, the pairs whose AUC is at least `MIN_PROXY_STRENGTH` and beyond chance.

    Rows with equal `borrower_codes` share a fold, so that no borrower's group is predicted from their own rows.
    """
    distinct_codes, borrower_indices = np.unique(borrower_codes, return_inverse=True)
    folds = (np.random.default_rng(0).permutation(len(distinct_codes)) % 2 == 1)[borrower_indices]
    targets = [_Target(grouped, folds) for grouped in grouped_fields if is_scannable(grouped)]
    return sorted(_iter_proxies(scored_columns, targets), key=lambda proxy: -proxy.strength)


class LoanScan(NamedTuple):
    loan_count: int
    scanned_fields: list[Field]  # the protected fields that had enough loans
    proxies: list[Proxy]


def scan_loans(dataset: Dataset, scored_names: Collection[str]) -> LoanScan:
    """Scan an unweighted sample of at most `MAX_SCANNED_LOANS` loans."""
    if len(dataset.bad) > MAX_SCANNED_LOANS:
        dataset = dataset.take(np.random.default_rng(0).choice(len(dataset.bad), MAX_SCANNED_LOANS, False))
    fields, loan_count = dataset.schema.fields, len(dataset.bad)
    grouped_fields = list_grouped_fields(fields, dataset.values, dataset.days)
    proxies = scan_proxies(
        [
            (field, dataset.values[:, column])
            for column, field in enumerate(fields)
            if field.name in scored_names
        ],
        grouped_fields,
        np.arange(loan_count) if dataset.groups is None else dataset.groups,
    )
    return LoanScan(
        loan_count, [grouped.field for grouped in grouped_fields if is_scannable(grouped)], proxies
    )

"""Merge one field's cells into bins, and compute each bin's weight of evidence (WoE)."""

from bisect import bisect
from dataclasses import dataclass

import numpy as np

from app.features.cells import ELDERLY_AGE, FieldCells
from app.features.numerics import fit_isotonic
from app.schema.arrays import BoolArray, FloatArray, IntArray

MAX_BINS = 12
RARE_BIN_LOANS = 30
RARE_BIN_SHARE = 0.005
MIN_SPLIT_GAIN = 1.0  # in log-likelihood
MIN_FORCED_SPLIT_GAIN = 1e-6
LOANS, GOODS, BADS = range(3)  # row indices of a (3, ...) array of counts; goods and bads are weighted


@dataclass(frozen=True)
class Bins:
    bin_by_cell: IntArray  # (cells,)
    counts: FloatArray  # (3, bins)
    woe: FloatArray  # (bins,)
    is_rare: BoolArray  # (bins,) missing, special or rare values with too few loans for a WoE above 0

    @property
    def information_values(self) -> FloatArray:
        """(bins,) each bin's contribution to the field's information value."""
        goods, bads = self.counts[GOODS], self.counts[BADS]
        share_differences: FloatArray = goods / goods.sum() - bads / bads.sum()
        return share_differences * self.woe


def compute_woe(goods: FloatArray, bads: FloatArray) -> FloatArray:
    """Return each bin's WoE, adding 0.5 to every count so that it is finite. All arrays are (bins,)."""
    odds: FloatArray = (goods + 0.5) / goods.sum() / ((bads + 0.5) / bads.sum())
    return np.log(odds)


def fit_bins(field_cells: FieldCells, partition_counts: FloatArray) -> Bins:
    """Fit one field's bins. `partition_counts` is (partitions, 3, cells), over disjoint sets of loans."""
    counts = partition_counts.sum(axis=0)
    loan_count = counts[LOANS].sum()
    min_bin_loans = max(RARE_BIN_SHARE * loan_count, min(RARE_BIN_LOANS, loan_count / 20))
    ordinary_count = field_cells.ordinary_count
    if field_cells.is_category:
        bin_by_ordinary_cell = _group_levels(field_cells, counts, min_bin_loans)
    else:
        bin_by_ordinary_cell = _merge_ranges(field_cells, counts[:, :ordinary_count], min_bin_loans)
    ordinary_bin_count = bin_by_ordinary_cell.max(initial=-1) + 1
    bin_by_cell = np.append(
        bin_by_ordinary_cell, ordinary_bin_count + np.arange(counts.shape[1] - ordinary_count)
    )
    bin_counts = np.stack([np.bincount(bin_by_cell, row) for row in counts], dtype=np.float64)
    is_rare = bin_counts[LOANS] < max(RARE_BIN_LOANS, RARE_BIN_SHARE * loan_count)
    is_rare[:ordinary_bin_count] = False
    if field_cells.is_category and (field_cells.field.groups or not field_cells.is_high_cardinality):
        # A level with very few loans gives no evidence of low risk, and an empty level gives none at all.
        is_rare[:ordinary_bin_count] = bin_counts[LOANS, :ordinary_bin_count] < min(
            min_bin_loans, RARE_BIN_LOANS / 3
        )
        # Capping an ordered level's WoE could violate the direction.
        is_rare[bin_by_cell[field_cells.is_ordered]] = False
    woe = np.where(bin_counts[LOANS] > 0, compute_woe(bin_counts[GOODS], bin_counts[BADS]), 0)
    if field_cells.is_high_cardinality:
        woe[bin_by_cell[field_cells.unseen_index]] = woe[bin_by_cell[field_cells.rare_index]]
    elif field_cells.is_constrained or (not field_cells.is_category and field_cells.field.edges is None):
        # The 0.5 that `compute_woe` adds to each count must not reverse a small bin and its neighbour.
        woe = -_fit_direction(field_cells, bin_by_cell, -woe, bin_counts[LOANS])
    return Bins(bin_by_cell, bin_counts, np.where(is_rare, np.minimum(woe, 0), woe), is_rare)


def compute_shrunk_woe(counts: FloatArray) -> FloatArray:
    """Return the WoE (cells,) of `counts` (3, cells), shrunk towards 0 by empirical Bayes.

    The more of the variance between cells that chance explains, the stronger the shrinkage.
    """
    weight, bads = counts[GOODS] + counts[BADS], counts[BADS]
    bad_rate = bads.sum() / weight.sum()
    is_populated = weight > 0
    excess_chi_squared = ((bads - bad_rate * weight)[is_populated] ** 2 / weight[is_populated]).sum() / (
        bad_rate * (1 - bad_rate)
    )
    excess_chi_squared -= is_populated.sum() - 1
    effective_weight = weight.sum() - (weight**2).sum() / weight.sum()
    prior_weight = np.clip(effective_weight / max(excess_chi_squared, 1e-9), 2, 200)
    shrunk_rates = (bads + prior_weight * bad_rate) / (weight + prior_weight)
    woe: FloatArray = np.log((1 - shrunk_rates) / shrunk_rates * bad_rate / (1 - bad_rate))
    return woe


def _group_levels(field_cells: FieldCells, counts: FloatArray, min_bin_loans: float) -> IntArray:
    """Return the bin index (levels,) of each level. The spec's `groups` come first, and no other level joins one."""
    bin_by_level, groups = np.full(field_cells.ordinary_count, -1), field_cells.field.group_codes
    for bin_index, codes in enumerate(groups):
        bin_by_level[field_cells.levels.searchsorted(codes)] = bin_index
    ungrouped = np.flatnonzero(bin_by_level < 0)
    bin_by_level[ungrouped] = len(groups) + (
        _merge_levels(counts[:, ungrouped], compute_shrunk_woe(counts)[ungrouped], min_bin_loans)
        if field_cells.is_high_cardinality
        else np.arange(len(ungrouped))
    )
    return bin_by_level


def _merge_levels(counts: FloatArray, woe: FloatArray, min_bin_loans: float) -> IntArray:
    """Return the bin index (levels,) of each level, merging levels that are adjacent in `woe`."""
    order = np.argsort(woe, kind="stable")
    bin_by_ordinary_cell = np.empty(len(order), np.intp)
    bin_by_ordinary_cell[order] = _assign_bin_indices(
        _find_tree_splits(counts[:, order], min_bin_loans), len(order)
    )
    return bin_by_ordinary_cell


def _merge_ranges(field_cells: FieldCells, counts: FloatArray, min_bin_loans: float) -> IntArray:
    """Return the bin index (ranges,) of each range, from the spec's `edges` or else from a monotone tree."""
    if field_cells.field.edges is not None:
        starts = np.append(0, 1 + np.flatnonzero(np.isin(field_cells.cuts, field_cells.field.edges)))
        return _assign_bin_indices(starts, field_cells.ordinary_count)
    young_range_count = (
        int(field_cells.cuts.searchsorted(ELDERLY_AGE)) + 1
        if field_cells.is_age
        else field_cells.ordinary_count
    )
    if (
        young_range_count < field_cells.ordinary_count
        and counts[LOANS, young_range_count:].sum() >= min_bin_loans
    ):
        # Ages from ELDERLY_AGE up all get the same points, so a split among them has no effect.
        counts = np.column_stack([counts[:, :young_range_count], counts[:, young_range_count:].sum(axis=1)])
    starts = _find_monotone_splits(field_cells, counts, min_bin_loans, MIN_SPLIT_GAIN)
    if len(starts) == 1 and field_cells.field.force:  # a single bin would earn no points
        starts = _find_monotone_splits(field_cells, counts, min_bin_loans, MIN_FORCED_SPLIT_GAIN)
    return _assign_bin_indices(starts, field_cells.ordinary_count)


def _find_monotone_splits(
    field_cells: FieldCells, counts: FloatArray, min_bin_loans: float, min_gain: float
) -> IntArray:
    """Return the first cell index of each tree leaf, after merging the leaves that violate the direction."""
    starts = _find_tree_splits(counts, min_bin_loans, min_gain)
    leaf_by_cell = _assign_bin_indices(starts, field_cells.ordinary_count)
    leaf_counts = np.add.reduceat(counts, starts, axis=1)
    rates = _fit_direction(
        field_cells, leaf_by_cell, _compute_bad_rates(leaf_counts), leaf_counts[GOODS] + leaf_counts[BADS]
    )
    return starts[np.append(True, np.diff(rates) != 0)]


def _fit_direction(
    field_cells: FieldCells, bin_by_cell: IntArray, risks: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return the isotonic regression of `risks` (bins,) along the field's direction."""
    assert field_cells.direction is not None, "every scored number and yes/no field has a direction"
    runs = [bin_by_cell[run] for run in field_cells.compute_risk_orders(field_cells.direction)]
    runs = [run[np.append(True, np.diff(run) != 0)] for run in runs]
    risks = risks.copy()
    # The two sides of a turn share a bin. Fitting the second can only move it further from the first.
    for run in runs:
        risks[run] = fit_isotonic(risks[run], weights[run] + 1e-9)
    return risks


def _assign_bin_indices(starts: IntArray, cell_count: int) -> IntArray:
    return starts.searchsorted(np.arange(cell_count), "right") - 1


def _compute_bad_rates(counts: FloatArray) -> FloatArray:
    rates: FloatArray = counts[BADS] / np.maximum(counts[GOODS] + counts[BADS], 1e-12)
    return rates


def _compute_log_likelihoods(counts: FloatArray) -> FloatArray:
    rates = _compute_bad_rates(counts).clip(1e-12, 1 - 1e-12)
    likelihoods: FloatArray = counts[BADS] * np.log(rates) + counts[GOODS] * np.log1p(-rates)
    return likelihoods


def _find_tree_splits(counts: FloatArray, min_bin_loans: float, min_gain: float = MIN_SPLIT_GAIN) -> IntArray:
    """Grow a best-first tree on `counts` (3, cells), and return the first cell index of each leaf."""
    cell_count = counts.shape[1]
    cumulative_counts = np.zeros((3, cell_count + 1))
    np.cumsum(counts, axis=1, out=cumulative_counts[:, 1:])
    leaf_bounds = [0, cell_count]
    # (3, 2, cells - 1): the counts to the left and right of each candidate split, within its leaf.
    side_counts = np.stack(
        [cumulative_counts[:, 1:-1], cumulative_counts[:, -1:] - cumulative_counts[:, 1:-1]], axis=1
    )
    leaf_likelihoods = np.full(max(cell_count - 1, 0), _compute_log_likelihoods(cumulative_counts[:, -1]))
    while cell_count > 1 and len(leaf_bounds) <= MAX_BINS:
        side_likelihoods = _compute_log_likelihoods(side_counts)
        gains = (side_likelihoods[0] + side_likelihoods[1] - leaf_likelihoods) * (
            np.minimum(*side_counts[LOANS]) >= min_bin_loans
        )
        best_index = int(gains.argmax())
        if gains[best_index] < min_gain:
            break
        leaf_index = bisect(leaf_bounds, best_index + 1)
        left = slice(leaf_bounds[leaf_index - 1], best_index + 1)
        right = slice(best_index, leaf_bounds[leaf_index] - 1)
        counts_left, counts_right = side_counts[:, :, best_index].T[:, :, None].copy()
        side_counts[:, 1, left] -= counts_right
        side_counts[:, 0, right] -= counts_left
        leaf_likelihoods[left], leaf_likelihoods[right] = side_likelihoods[:, best_index]
        leaf_bounds.insert(leaf_index, best_index + 1)
    return np.array(leaf_bounds[:-1])

"""Estimate each field's effect on risk, given the other fields, as score statistics over groups of cells.

The groups are chosen without outcomes, so tests on them need no correction for binning.
"""

from dataclasses import dataclass

import numpy as np

from app.features.cells import FieldCells
from app.features.numerics import compute_chi_squared_tail, compute_expit
from app.schema.arrays import BoolArray, FloatArray, IntArray

RANGE_GROUP_COUNT = 20
BACKFIT_PASS_COUNT = 4
GROUP_RIDGE = 8.0  # the prior precision of one group's log-odds
MIN_TESTED_INFORMATION = 1.0  # groups with less are pooled, or the chi-squared approximation would fail


@dataclass(frozen=True)
class GroupedField:
    """One field's cells merged into groups: ranges by quantile, and one group for each other cell."""

    group_by_cell: IntArray  # (cells,)
    group_by_loan: IntArray  # (loans,)
    ordered_count: int  # the number of range groups, which come first; 0 for a category

    @property
    def group_count(self) -> int:
        return int(self.group_by_cell[-1]) + 1


@dataclass(frozen=True)
class Effect:
    """A field's log-odds in a group are about `scores / information`, each summed over partitions."""

    scores: FloatArray  # (partitions, groups)
    information: FloatArray  # (partitions, groups)


def group_field(field_cells: FieldCells, cell_by_loan: IntArray) -> GroupedField:
    """Group a field's cells. `cell_by_loan` is (loans,), relative to the field's first cell."""
    if field_cells.is_category:
        return GroupedField(np.arange(field_cells.missing_index + 1), cell_by_loan, 0)
    loan_counts = np.bincount(cell_by_loan, minlength=field_cells.missing_index + 1)[
        : field_cells.ordinary_count
    ]
    positions = compute_range_positions(loan_counts)
    group_by_range = np.unique((positions * RANGE_GROUP_COUNT).astype(np.intp), return_inverse=True)[1]
    ordered_count = int(group_by_range[-1]) + 1
    group_by_cell = np.append(
        group_by_range, ordered_count + np.arange(field_cells.missing_index + 1 - field_cells.ordinary_count)
    )
    return GroupedField(group_by_cell, group_by_cell[cell_by_loan], ordered_count)


def compute_range_positions(loan_counts: FloatArray | IntArray) -> FloatArray:
    """Return each range's position (ranges,) in (0, 1): the mean of its quantile and its relative index.

    The index term keeps the rare high values of a count field apart.
    """
    ranks = (np.cumsum(loan_counts) - loan_counts / 2) / max(loan_counts.sum(), 1)
    positions: FloatArray = (ranks + (np.arange(len(loan_counts)) + 0.5) / len(loan_counts)) / 2
    return positions


class AdditiveBackfit:
    """A ridge logit with one coefficient per group, fitted one field at a time."""

    def __init__(
        self, fields: list[GroupedField], bad: BoolArray, weight: FloatArray, partition: IntArray
    ) -> None:
        self._fields, self._bad, self._weight = fields, bad, weight
        self._partition, self._partition_count = partition.astype(np.intp), int(partition.max()) + 1
        self._tables = [np.zeros(field.group_count) for field in fields]
        self._log_odds = np.full(len(bad), np.log(weight[bad].sum() / weight[~bad].sum()))
        self._update_derivatives()

    def fit_fields(self, field_indices: IntArray) -> None:
        for _ in range(BACKFIT_PASS_COUNT):
            for index in field_indices.tolist():
                effect = self._estimate_effect(index)
                table = effect.scores.sum(axis=0) / (effect.information.sum(axis=0) + GROUP_RIDGE)
                step = (table - self._tables[index]).clip(-1, 1)  # Newton's step can overshoot
                self._tables[index] += step
                self._log_odds += step[self._fields[index].group_by_loan]
                self._update_derivatives()

    def estimate_effects(self) -> list[Effect]:
        """Return every field's effect, given the current coefficients of the others."""
        return [self._estimate_effect(index) for index in range(len(self._fields))]

    def _estimate_effect(self, field_index: int) -> Effect:
        field = self._fields[field_index]
        indices = self._partition * field.group_count + field.group_by_loan
        residuals, information = (
            np.bincount(indices, values, self._partition_count * field.group_count).reshape(
                self._partition_count, -1
            )
            for values in (self._residuals, self._curvatures)
        )
        return Effect(residuals + information * self._tables[field_index], information)

    def _update_derivatives(self) -> None:
        pd = compute_expit(self._log_odds)
        self._residuals, self._curvatures = self._weight * (self._bad - pd), self._weight * pd * (1 - pd)


def compute_p_value(effect: Effect, ordered_count: int) -> float:
    """Test for no effect against a linear trend, a quadratic, an effect of the unordered groups, or any difference."""
    scores, information = effect.scores.sum(axis=0), effect.information.sum(axis=0)
    any_difference = _test_homogeneity(scores, information)
    if np.count_nonzero(information[:ordered_count]) < 2:
        return any_difference
    root_information = np.sqrt(information[:ordered_count]) + 1e-12
    powers = np.linspace(-1, 1, ordered_count)[:, None] ** np.arange(3)
    contrasts = np.linalg.qr(powers * root_information[:, None])[0].T[1:]
    statistics = (contrasts @ (scores[:ordered_count] / root_information)) ** 2
    trend, *quadratic = (compute_chi_squared_tail(1, statistic) for statistic in statistics)
    starts = np.append(0, np.arange(ordered_count, len(scores)))
    unordered = _test_homogeneity(np.add.reduceat(scores, starts), np.add.reduceat(information, starts))
    # Bonferroni's bound, with most of the significance level allocated to the trend.
    return float(min(trend / 0.64, min(*quadratic, unordered, any_difference) / 0.12, 1.0))


def _test_homogeneity(scores: FloatArray, information: FloatArray) -> float:
    """Return the chi-squared p-value for equal log-odds in all groups. The arrays are (groups,)."""
    groups = np.where(information < MIN_TESTED_INFORMATION, 0, 1 + np.arange(len(scores)))
    scores, information = np.bincount(groups, scores), np.bincount(groups, information)
    scores, information = scores[information > 0], information[information > 0]
    if len(scores) < 2:
        return 1.0
    statistic = (scores**2 / information).sum() - scores.sum() ** 2 / information.sum()
    return compute_chi_squared_tail(len(scores) - 1, float(statistic))

"""Loans as cell indices, and their counts by cell."""

import math
from dataclasses import dataclass, replace

import numpy as np

from app.features.cells import CellLayout
from app.schema.arrays import BoolArray, FloatArray, IntArray

PARTITION_COUNT = 5


@dataclass(frozen=True)
class BinnedLoans:
    """Loans as cell indices. `bad`, `weight` and `partition` are (loans,)."""

    cells: IntArray  # (loans, fields)
    bad: BoolArray
    weight: FloatArray
    partition: IntArray  # below PARTITION_COUNT; loans with the same id share a partition

    def __len__(self) -> int:
        return len(self.bad)

    def take(self, rows: IntArray | BoolArray | slice) -> BinnedLoans:
        return BinnedLoans(self.cells[rows], self.bad[rows], self.weight[rows], self.partition[rows])

    def concatenate(self, other: BinnedLoans) -> BinnedLoans:
        return BinnedLoans(
            *(np.concatenate(pair) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def subsample(self, size: int, seed: int) -> BinnedLoans:
        rows, weight = draw_subsample(self.bad, self.weight, size, seed)
        return replace(self.take(rows), weight=weight)

    def rescale_to_effective_size(self) -> BinnedLoans:
        """Rescale each class's weights to sum to its effective sample size.

        Bads that were oversampled and weighted down are no weaker as evidence. Calibration, on the
        original weights, restores the bad rate.
        """
        sums, squares = (np.bincount(self.bad, weight, 2) for weight in (self.weight, self.weight**2))
        return replace(self, weight=self.weight * (sums / squares)[self.bad.view(np.uint8)])


def draw_subsample(
    bad: BoolArray, weight: FloatArray, size: int, seed: int
) -> tuple[IntArray | slice, FloatArray]:
    """Return the rows of at most `size` loans, and weights for them that keep the bad rate.

    The majority class is undersampled first.
    """
    if len(bad) <= size:
        return slice(None), weight
    rng = np.random.default_rng(seed)
    minority_rows, majority_rows = sorted((np.flatnonzero(bad), np.flatnonzero(~bad)), key=len)
    minority_count = min(len(minority_rows), size // 2)
    sampled_weight = np.zeros(len(bad))
    for rows, row_count in ((minority_rows, minority_count), (majority_rows, size - minority_count)):
        sampled_rows = rng.choice(rows, row_count, replace=False)
        sampled_weight[sampled_rows] = weight[sampled_rows] * len(rows) / row_count
    sampled_rows = np.flatnonzero(sampled_weight)
    return sampled_rows, sampled_weight[sampled_rows]


def count_cells(layout: CellLayout, loans: BinnedLoans) -> FloatArray:
    """Return (partitions, 3, cells): the loan count, weighted goods and weighted bads."""
    cell_count = layout.grid.cell_count
    counts = np.zeros((PARTITION_COUNT, 3, cell_count))
    stratum = 2 * loans.partition.astype(np.intp) + loans.bad
    for field_index in range(len(layout.fields)):
        cell_slice = layout.grid.get_field_slice(field_index)
        field_cell_count = cell_slice.stop - cell_slice.start
        flat_indices = stratum * field_cell_count + (loans.cells[:, field_index] - cell_slice.start)
        shape = (PARTITION_COUNT, 2, field_cell_count)
        size = math.prod(shape)
        counts[:, 0, cell_slice] = np.bincount(flat_indices, minlength=size).reshape(shape).sum(axis=1)
        counts[:, 1:, cell_slice] = np.bincount(flat_indices, loans.weight, size).reshape(shape)
    return counts

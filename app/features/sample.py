"""The training sample that a family is fitted on: binned loans, with the bins and WoE learned from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from app.features.binned_loans import PARTITION_COUNT, BinnedLoans, count_cells
from app.features.binning import Bins, fit_bins
from app.features.cells import CellLayout, FieldCells
from app.features.directions import resolve_field_directions
from app.schema.arrays import BoolArray, FloatArray
from app.schema.directions import FieldDirections

MAX_SCREENED_LOANS = 40_000


@dataclass(frozen=True)
class Encoding:
    """Numeric values for each cell.

    The encoding of a high-cardinality field would leak a loan's own outcome, so the loans of each
    partition are fitted on values learned from the other partitions.
    """

    table: FloatArray  # (cells, ...)
    table_by_partition: FloatArray  # (partitions, cells, ...)

    def encode(self, loans: BinnedLoans) -> FloatArray:
        """Return the cross-fitted values of `loans`, (loans, fields, ...)."""
        flat_table = self.table_by_partition.reshape(-1, *self.table.shape[1:])
        return flat_table.take(loans.cells + (loans.partition[:, None] * len(self.table)), axis=0)


@dataclass(frozen=True)
class TrainingSample:
    layout: CellLayout
    loans: BinnedLoans  # weights rescaled to the effective sample size
    partition_counts: FloatArray  # (partitions, 3, cells) loans, goods and bads
    bins: tuple[Bins, ...]
    woe: Encoding
    seed: int
    source_layout: CellLayout  # of every feature; `layout` has only those that this sample scores
    directions: FieldDirections

    @classmethod
    def from_loans(cls, source_layout: CellLayout, loans: BinnedLoans, seed: int) -> TrainingSample:
        fields, directions = screen_fields(source_layout, loans, seed)
        layout = CellLayout.from_fields(source_layout.schema, fields, source_layout.loan_count)
        loans = replace(
            loans.rescale_to_effective_size(), cells=layout.project_cells(loans.cells, source_layout)
        )
        partition_counts = count_cells(layout, loans)
        grid = layout.grid
        bins = tuple(
            fit_bins(field_cells, partition_counts[:, :, grid.get_field_slice(field_index)])
            for field_index, field_cells in enumerate(layout.fields)
        )
        table = np.concatenate([field_bins.woe[field_bins.bin_by_cell] for field_bins in bins])
        woe = cross_fit_encoding(layout, partition_counts, table, _compute_binned_woe)
        return cls(layout, loans, partition_counts, bins, woe, seed, source_layout, directions)

    def project_loans(self, loans: BinnedLoans) -> BinnedLoans:
        """Return `loans`, located in `source_layout`, with the cells of the scored fields only."""
        return replace(loans, cells=self.layout.project_cells(loans.cells, self.source_layout))

    @property
    def counts(self) -> FloatArray:
        """(3, cells) loans, goods and bads, over all partitions."""
        counts: FloatArray = self.partition_counts.sum(axis=0)
        return counts

    @property
    def is_rare(self) -> BoolArray:
        """(cells,) whether each cell is in a rare bin."""
        return np.concatenate([field_bins.is_rare[field_bins.bin_by_cell] for field_bins in self.bins])

    def subsample(self, size: int) -> BinnedLoans:
        return self.loans.subsample(size, self.seed).rescale_to_effective_size()


def screen_fields(
    layout: CellLayout, loans: BinnedLoans, seed: int
) -> tuple[list[FieldCells], FieldDirections]:
    """Return the fields of `layout` that pass screening on `loans`, and their directions."""
    subset = loans.subsample(MAX_SCREENED_LOANS, seed).rescale_to_effective_size()
    return resolve_field_directions(layout, subset.cells, subset.bad, subset.weight, subset.partition)


def cross_fit_encoding(
    layout: CellLayout,
    partition_counts: FloatArray,
    table: FloatArray,
    fit_table: Callable[[FieldCells, FloatArray], FloatArray],
) -> Encoding:
    """Extend `table` (cells,) with one table per partition, refitting high-cardinality fields without it."""
    table_by_partition = np.repeat(table[None], PARTITION_COUNT, axis=0)
    for field_index, field_cells in enumerate(layout.fields):
        if field_cells.is_high_cardinality:
            cell_slice = layout.grid.get_field_slice(field_index)
            for partition in range(PARTITION_COUNT):
                training_counts = np.delete(partition_counts[:, :, cell_slice], partition, axis=0)
                if training_counts.sum(axis=(0, 2)).all():
                    table_by_partition[partition, cell_slice] = fit_table(field_cells, training_counts)
    return Encoding(table, table_by_partition)


def _compute_binned_woe(field_cells: FieldCells, partition_counts: FloatArray) -> FloatArray:
    bins = fit_bins(field_cells, partition_counts)
    return bins.woe[bins.bin_by_cell]


class Fold(NamedTuple):
    sample: TrainingSample
    holdout: BinnedLoans

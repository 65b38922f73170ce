"""Numeric encodings of cells: the inputs of every family except `logit`."""

import numpy as np
from scipy.special import ndtri

from app.features.binning import LOANS, compute_shrunk_woe
from app.features.cells import FieldCells
from app.features.sample import Encoding, TrainingSample, cross_fit_encoding
from app.schema.arrays import FloatArray

RANK_WEIGHT = 0.4
_TAIL_SHARE = 0.001


def encode_woe(sample: TrainingSample) -> Encoding:
    """Encode numeric fields by binned WoE, and categories by each level's shrunk WoE. The table is (cells,)."""
    layout, table = sample.layout, sample.woe.table.copy()
    for field_index, field_cells in enumerate(layout.fields):
        if field_cells.is_category:
            cell_slice = layout.grid.get_field_slice(field_index)
            table[cell_slice] = _compute_level_woe(field_cells, sample.partition_counts[:, :, cell_slice])
    return cross_fit_encoding(layout, sample.partition_counts, table, _compute_level_woe)


def encode_ranks(sample: TrainingSample) -> FloatArray:
    """Return (cells,): the mid-rank quantile of each numeric range, and 0.5 for every other cell."""
    table, loan_counts = np.full(sample.layout.grid.cell_count, 0.5), sample.counts[LOANS]
    for field_index, field_cells in enumerate(sample.layout.fields):
        cell_slice = sample.layout.grid.get_field_slice(field_index)
        range_counts = loan_counts[cell_slice][: field_cells.ordinary_count]
        if not field_cells.is_category and range_counts.any():
            table[cell_slice][: field_cells.ordinary_count] = (
                np.cumsum(range_counts) - range_counts / 2
            ) / range_counts.sum()
    return table


def encode_dense_inputs(sample: TrainingSample, scaling: str) -> Encoding:
    """Return an encoding whose table is (cells, inputs per field).

    `scaling` "woe" gives WoE and a normal score. "minmax" and "unit" scale the values to [-1, 1] and [0, 1].
    """
    woe = encode_woe(sample)
    if scaling == "woe":
        # Normal scores spread out the tails, where risk changes fastest, more than ranks do.
        return stack_encodings(
            woe, RANK_WEIGHT * ndtri(encode_ranks(sample).clip(_TAIL_SHARE, 1 - _TAIL_SHARE))
        )
    table = woe.table.copy()
    table_by_partition = woe.table_by_partition.copy()
    loan_counts = sample.counts[LOANS]
    for field_index, field_cells in enumerate(sample.layout.fields):
        cell_slice = sample.layout.grid.get_field_slice(field_index)
        if not field_cells.is_category:
            table[cell_slice] = np.average(
                field_cells.centres, weights=loan_counts[cell_slice][: field_cells.ordinary_count] + 1e-9
            )
            table[cell_slice][: field_cells.ordinary_count] = field_cells.centres
            table_by_partition[:, cell_slice] = table[cell_slice]
        low, value_range = table[cell_slice].min(), np.ptp(table[cell_slice]) or 1.0
        for view in (table[cell_slice], table_by_partition[:, cell_slice]):
            scaled = (view - low) / value_range
            view[:] = scaled if scaling == "unit" else 2 * scaled - 1
    return stack_encodings(Encoding(table, table_by_partition))


def stack_encodings(encoding: Encoding, *tables: FloatArray) -> Encoding:
    """Stack `encoding` and the outcome-independent `tables`, each (cells,), into (cells, inputs per field)."""
    return Encoding(
        np.stack([encoding.table, *tables], axis=-1),
        np.stack(np.broadcast_arrays(encoding.table_by_partition, *tables), axis=-1),
    )


def _compute_level_woe(field_cells: FieldCells, partition_counts: FloatArray) -> FloatArray:
    table = compute_shrunk_woe(partition_counts.sum(axis=0))
    if field_cells.is_high_cardinality:
        table[field_cells.unseen_index] = table[field_cells.rare_index]
    return table

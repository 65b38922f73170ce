"""One field's bins as the rows of a table."""

from dataclasses import dataclass

import numpy as np

from app.features.binning import LOANS, Bins
from app.features.cells import FieldCells
from app.features.labels import format_bin_label
from app.schema.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class BinRow:
    label: str
    loans: int
    bad: int
    bad_rate: float  # weighted
    woe: float
    iv: float


def build_bin_rows(
    field_cells: FieldCells, bins: Bins, bad_counts: IntArray | FloatArray, class_weights: FloatArray
) -> list[BinRow]:
    """Return a row for every bin. `bad_counts` is (cells,); `class_weights` is (2, cells), goods then bads."""
    goods, bads, bad_loans = (np.bincount(bins.bin_by_cell, row) for row in (*class_weights, bad_counts))
    return [
        BinRow(
            format_bin_label(field_cells, np.flatnonzero(bins.bin_by_cell == bin_index)),
            int(bins.counts[LOANS, bin_index]),
            int(bad_loans[bin_index]),
            float(bads[bin_index] / max(goods[bin_index] + bads[bin_index], 1e-12)),
            float(bins.woe[bin_index]),
            information_value,
        )
        for bin_index, information_value in enumerate(bins.information_values.tolist())
    ]

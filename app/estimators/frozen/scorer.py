"""The interface of frozen models, and chunked evaluation."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray

# Maps cells (applications, fields) to contributions of the same shape: the raw risk minus its mean
# when that field takes the reference population's values.
Contrast = Callable[[IntArray], FloatArray]

_MAX_CHUNK_ELEMENTS = 1 << 19


class Scorer(Protocol):
    @property
    def width(self) -> int:
        """The approximate number of intermediate values per field and application; determines the chunk size."""

    def compute_raw_risk(self, cells: IntArray) -> FloatArray:
        """Map `cells` (applications, fields) to uncalibrated risks (applications,)."""

    def build_contrast(self, grid: Grid, shares: FloatArray) -> Contrast:
        """Build the contrast against `shares` (cells,), the reference distribution, which sums to 1 per field."""


def apply_in_chunks(
    function: Callable[[Any], FloatArray], rows: FloatArray | IntArray, chunk_size: int
) -> FloatArray:
    if len(rows) <= chunk_size:
        return function(rows)
    return np.concatenate(
        [function(rows[start : start + chunk_size]) for start in range(0, len(rows), chunk_size)]
    )


def compute_raw_risk(scorer: Scorer, cells: IntArray) -> FloatArray:
    """Map `cells` (applications, fields) to raw risks (applications,), in chunks that bound memory use."""
    return apply_in_chunks(scorer.compute_raw_risk, cells, compute_chunk_size(scorer.width, cells))


def compute_typical_risks(
    scorer: Scorer, grid: Grid, shares: FloatArray, varied_cells: IntArray
) -> FloatArray:
    """Return the raw risk of each of `varied_cells`, with every other field at its most common cell."""
    cell_slices = map(grid.get_field_slice, range(len(grid.columns)))
    typical_cells = np.array([cell_slice.start + shares[cell_slice].argmax() for cell_slice in cell_slices])

    def compute_chunk(chunk: IntArray) -> FloatArray:
        cells = np.tile(typical_cells, (len(chunk), 1))
        cells[np.arange(len(chunk)), grid.field_by_cell[chunk]] = chunk
        return scorer.compute_raw_risk(cells)

    return apply_in_chunks(compute_chunk, varied_cells, compute_chunk_size(scorer.width, typical_cells[None]))


def compute_chunk_size(width: int, cells: IntArray) -> int:
    return max(_MAX_CHUNK_ELEMENTS // (width * max(cells.shape[1], 1)), 32)


def multiply_rowwise(rows: FloatArray, matrix: FloatArray) -> FloatArray:
    """Compute `rows @ matrix` row by row, so that rounding is independent of the rest of the batch."""
    products: FloatArray = rows[:, None, :] @ matrix
    return products[:, 0]

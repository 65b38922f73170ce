"""Map values to cells. Every scored value is in one cell of its field, and every model is a function of the cells.

Cells are numbered consecutively across fields, so one table look-up serves a whole batch.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app.schema.arrays import FloatArray, IntArray

_MAX_SMALL_BATCH_ROWS = 128
_MAX_LINEAR_SCAN_EDGES = 100


@dataclass(frozen=True)
class Grid:
    columns: IntArray  # (fields,) the schema's column of each scored field
    starts: IntArray  # (fields + 1,) each field's first cell
    edges: FloatArray  # (edges,) every field's ascending edges, concatenated; each field's last is inf
    edge_starts: IntArray  # (fields + 1,) the index of each field's first edge
    cell_above: IntArray  # (edges,) the cell between each edge and the next; a field's first edge is -inf

    @property
    def cell_count(self) -> int:
        return int(self.starts[-1])

    def get_field_slice(self, field_index: int) -> slice:
        return slice(int(self.starts[field_index]), int(self.starts[field_index + 1]))

    def locate_cells(self, values: FloatArray) -> IntArray:
        """Map `values` (applications, schema columns) to cell indices (applications, fields). NaN is treated as inf."""
        if len(values) <= _MAX_SMALL_BATCH_ROWS:
            # Complex numbers sort by field and then by value, so one binary search covers every field.
            keys = np.empty((len(values), len(self.columns)), np.complex128)
            keys.real = self._field_indices
            keys.imag = np.fmin(values.take(self.columns, axis=1), np.inf)
            return self.cell_above.take(self._search_keys.searchsorted(keys, "right") - 1)
        values_by_field = np.fmin(values.T[self.columns], np.inf, order="C")
        cells = np.empty(values_by_field.shape, self.cell_above.dtype)
        for field_index, column in enumerate(values_by_field):
            edge_slice = slice(self.edge_starts[field_index], self.edge_starts[field_index + 1])
            edges = self.edges[edge_slice][1:]
            if len(edges) <= _MAX_LINEAR_SCAN_EDGES:
                edge_indices = (column >= edges[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
            else:
                edge_indices = edges.searchsorted(column, "right")
            self.cell_above[edge_slice].take(edge_indices, out=cells[field_index], mode="clip")
        return np.ascontiguousarray(cells.T)

    def merge_cells(self, replacement: IntArray) -> Grid:
        """Return a grid that maps each cell to its entry in `replacement` (cells,), without redundant edges."""
        cell_above = replacement[self.cell_above].astype(self.cell_above.dtype)
        is_boundary = np.append(True, cell_above[1:] != cell_above[:-1])
        edge_starts = np.append(0, np.cumsum(is_boundary))[self.edge_starts]
        return Grid(self.columns, self.starts, self.edges[is_boundary], edge_starts, cell_above[is_boundary])

    def sum_by_field(self, by_cell: FloatArray) -> FloatArray:
        """Sum `by_cell` (cells, ...) over each field's cells, giving (fields, ...)."""
        return np.add.reduceat(by_cell, self.starts[:-1], axis=0)

    @cached_property
    def field_by_cell(self) -> IntArray:
        """(cells,) the field index of each cell."""
        return np.repeat(self._field_indices, np.diff(self.starts))

    @cached_property
    def _field_indices(self) -> IntArray:
        return np.arange(len(self.columns))

    @cached_property
    def _search_keys(self) -> NDArray[np.complex128]:
        keys = np.empty(len(self.edges), np.complex128)
        keys.real = np.repeat(self._field_indices, np.diff(self.edge_starts))
        keys.imag = self.edges
        return keys

"""Rules for rare values and unseen levels. In every model family, neither may lower an applicant's risk."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.features.grid import Grid
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.scoring.worst_case import WorstCaseCandidates

# With several unseen levels in one application, the search keeps this many of the riskiest combinations.
_BEAM_WIDTH = 21


@dataclass(frozen=True)
class RareValueRules:
    is_rare: BoolArray  # (cells,) never better than the average over all training applicants
    unseen_cells: IntArray  # (fields,) the cell that is scored as its field's riskiest substitute, or -1
    is_substitute: BoolArray  # (cells,)
    # With several rare values: sum their corrections, or apply the largest. Only the latter preserves directions.
    sums_corrections: bool

    @cached_property
    def is_out_of_distribution(self) -> BoolArray:
        """(cells,)"""
        return self.is_rare | np.isin(np.arange(len(self.is_rare)), self.unseen_cells)

    def substitute_unseen_levels(
        self, grid: Grid, cells: IntArray, compute_risk: Callable[[IntArray], FloatArray]
    ) -> IntArray:
        """Replace each unseen level in `cells` by its riskiest substitute, found by beam search.

        Its cost grows with the number of unseen levels, so it only replays decisions of release 0.1.0.
        """
        row_indices = np.arange(len(cells))
        for field in np.flatnonzero((cells == self.unseen_cells).any(axis=0)).tolist():
            is_unseen = cells[:, field] == self.unseen_cells[field]
            substitutes = self._get_substitutes(grid, field)
            candidates = np.repeat(cells[is_unseen], len(substitutes), axis=0)
            candidates[:, field] = np.tile(substitutes, is_unseen.sum())
            candidate_rows = np.repeat(row_indices[is_unseen], len(substitutes))
            order = np.lexsort((-compute_risk(candidates), candidate_rows))
            beam = order[np.arange(len(order)) - candidate_rows.searchsorted(candidate_rows) < _BEAM_WIDTH]
            cells = np.concatenate([cells[~is_unseen], candidates[beam]])
            row_indices = np.append(row_indices[~is_unseen], candidate_rows[beam])
            row_order = row_indices.argsort(kind="stable")
            cells, row_indices = cells[row_order], row_indices[row_order]
        return cells[np.unique(row_indices, return_index=True)[1]]

    def build_unseen_candidates(
        self, grid: Grid, compute_typical_risks: Callable[[IntArray], FloatArray]
    ) -> WorstCaseCandidates:
        """Return candidates for a model of format 1, which stores none: each field's substitutes and missing cell."""
        substitutes, missing_cells = np.flatnonzero(self.is_substitute), grid.starts[1:] - 1
        cells = np.append(substitutes, missing_cells)
        risks = np.append(compute_typical_risks(substitutes), np.full(len(missing_cells), -np.inf))
        fields = grid.field_by_cell[cells]
        starts = np.append(0, np.bincount(fields).cumsum())
        return WorstCaseCandidates(
            cells[np.lexsort((-risks, fields))], starts, np.empty(0), np.empty(0, np.intp)
        )

    def apply_to_table(self, grid: Grid, table: FloatArray, shares: FloatArray) -> FloatArray:
        """Return an additive scorer's `table` with these rules applied, so that scoring can skip them."""
        table = np.where(
            self.is_rare, np.maximum(table, grid.sum_by_field(table * shares)[grid.field_by_cell]), table
        )
        for field in np.flatnonzero(self.unseen_cells >= 0).tolist():
            table[self.unseen_cells[field]] = table[self._get_substitutes(grid, field)].max()
        return table

    def _get_substitutes(self, grid: Grid, field: int) -> IntArray:
        span = grid.get_field_slice(field)
        return np.arange(span.start, span.stop)[self.is_substitute[span]]

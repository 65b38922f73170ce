"""The reference population for reasons, stored as aggregates and never as rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from app.anonymity import MIN_SHARED_LOANS
from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray

BAND_COUNT = 40
NEAR_CUTOFF_SHARE = 0.1


@dataclass(frozen=True)
class ReferencePopulation:
    shares: FloatArray  # (cells,) of all training applicants
    band_upper_edges: FloatArray  # (bands,) the highest log-odds in each band, ascending
    band_totals: NDArray[np.float32]  # (bands, cells) shares of all training applicants

    @classmethod
    def from_cells(
        cls, grid: Grid, cells: IntArray, weight: FloatArray, log_odds: FloatArray
    ) -> ReferencePopulation:
        band_count = min(BAND_COUNT, max(len(log_odds) // MIN_SHARED_LOANS, 1))
        upper_edges = np.unique(
            np.quantile(log_odds, np.arange(1, band_count + 1) / band_count, method="inverted_cdf")
        )
        band_offsets = upper_edges.searchsorted(log_odds) * grid.cell_count
        flat_totals = np.zeros(len(upper_edges) * grid.cell_count)
        for column in cells.T:
            flat_totals += np.bincount(band_offsets + column, weight / weight.sum(), len(flat_totals))
        band_totals = flat_totals.reshape(len(upper_edges), -1)
        return cls(band_totals.sum(axis=0), upper_edges, band_totals.astype(np.float32))

    def compute_near_cutoff_shares(self, grid: Grid, passing_log_odds: float) -> FloatArray:
        """Return cell shares for the `NEAR_CUTOFF_SHARE` that passes most narrowly; if none passes, the best."""
        passing_count = max(int(self.band_upper_edges.searchsorted(passing_log_odds, "right")), 1)
        nearest_bands = self.band_totals[:passing_count][::-1].astype(np.float64)
        cumulative_shares = np.cumsum(nearest_bands[:, grid.get_field_slice(0)].sum(axis=1))
        totals: FloatArray = nearest_bands[
            : cumulative_shares.searchsorted(NEAR_CUTOFF_SHARE * 0.99) + 1
        ].sum(axis=0)
        return totals / grid.sum_by_field(totals)[grid.field_by_cell]

"""One field's loans counted by distinct value, from which any binning of that field is counted exactly."""

import io
from compression import zstd
from dataclasses import dataclass

import numpy as np

from app.features.bin_rows import BinRow, build_bin_rows
from app.features.binning import LOANS, Bins, fit_bins
from app.features.cells import FieldCells
from app.features.directions import assign_direction
from app.features.labels import get_level_names
from app.schema.arrays import FloatArray
from app.schema.directions import Direction
from app.schema.fields import Field
from app.schema.validation import StrictModel


class _Header(StrictModel):
    field: Field
    data_direction: Direction | None
    is_auto: bool
    extremes: tuple[float, float]
    class_scales: tuple[float, float]


@dataclass(frozen=True)
class FieldBinning:
    """The bins that the points card has for a field. Its ordinary bins come first in `rows`."""

    cells: FieldCells
    bins: Bins
    rows: list[BinRow]
    cell_loan_counts: FloatArray  # (cells,)
    cell_bad_rates: FloatArray  # (cells,) weighted

    @property
    def ordinary_bin_count(self) -> int:
        return int(self.bins.bin_by_cell[: self.cells.ordinary_count].max(initial=-1)) + 1

    @property
    def edges(self) -> list[float]:
        """The lower bound of each range but the first."""
        is_edge = np.diff(self.bins.bin_by_cell[: len(self.cells.cuts) + 1]) > 0
        return [float(cut) for cut in self.cells.cuts[is_edge]]

    @property
    def level_names(self) -> list[str]:
        """The level of each ordinary cell of a category."""
        return (
            get_level_names(self.cells, np.arange(len(self.cells.levels))) if len(self.cells.levels) else []
        )

    def find_split_edge(self, bin_index: int) -> float | None:
        """Return the cut that divides the loans of range `bin_index` most evenly, if any divides them."""
        cell_indices = np.flatnonzero(self.bins.bin_by_cell == bin_index)
        cumulative_counts = self.cell_loan_counts[cell_indices].cumsum()
        smaller_sides = np.minimum(cumulative_counts, cumulative_counts[-1] - cumulative_counts)
        return float(self.cells.cuts[cell_indices[smaller_sides.argmax()]]) if smaller_sides.any() else None


@dataclass(frozen=True)
class ValueCounts:
    cells: FieldCells  # without manual bins, and with the direction that the data shows
    is_auto: bool  # whether `Schema.monotone` is "auto"
    extremes: tuple[float, float]  # of a number, without special codes
    class_scales: tuple[float, float]  # rescale the goods' and bads' weights to their effective sample sizes
    values: FloatArray  # (values,) ascending, with NaN last
    counts: FloatArray  # (4, values): good loans, bad loans, weighted goods and weighted bads

    def fit_binning(self, field: Field) -> FieldBinning:
        """Bin the loans as training does for `field`, which differs from `cells.field` only in its binning keys."""
        cells = self.cells.apply_manual_bins(field, *self.extremes)
        cells = assign_direction(cells, self.cells.direction, self.is_auto)
        edges, cell_above = cells.compute_edges()
        cell_by_value = cell_above[edges.searchsorted(self.values, "right") - 1]  # NaN sorts after inf
        counts = np.stack([np.bincount(cell_by_value, row, cells.missing_index + 1) for row in self.counts])
        class_weights = counts[2:]
        fit_counts = np.vstack([counts[0] + counts[1], class_weights * np.array(self.class_scales)[:, None]])
        bins = fit_bins(cells, fit_counts[None])
        bad_rates = class_weights[1] / np.maximum(class_weights.sum(axis=0), 1e-12)
        rows = build_bin_rows(cells, bins, counts[1], class_weights)
        return FieldBinning(cells, bins, rows, fit_counts[LOANS], bad_rates)

    def to_bytes(self) -> bytes:
        cells, buffer = self.cells, io.BytesIO()
        header = _Header(
            field=cells.field,
            data_direction=cells.direction,
            is_auto=self.is_auto,
            extremes=self.extremes,
            class_scales=self.class_scales,
        )
        header_bytes = np.frombuffer(header.model_dump_json().encode(), np.uint8)
        for array in (header_bytes, cells.cuts, cells.centres, cells.levels, self.values, self.counts):
            np.save(buffer, array)
        return zstd.compress(buffer.getbuffer(), level=1)

    @classmethod
    def from_bytes(cls, content: bytes) -> ValueCounts:
        buffer = io.BytesIO(zstd.decompress(content))
        header = _Header.model_validate_json(np.load(buffer).tobytes())
        cuts, centres, levels, values, counts = (np.load(buffer) for _ in range(5))
        cells = FieldCells(header.field, cuts, centres, levels, header.data_direction)
        return cls(cells, header.is_auto, header.extremes, header.class_scales, values, counts)

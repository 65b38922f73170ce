"""A sum of one value per field: the scorecard, LDA and the linear SVM."""

from dataclasses import dataclass

from app.estimators.frozen.scorer import Contrast
from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class AdditiveScorer:
    table: FloatArray  # (cells,)
    base: float

    @property
    def width(self) -> int:
        return 1

    def compute_raw_risk(self, cells: IntArray) -> FloatArray:
        raw_risk: FloatArray = self.table.take(cells).sum(axis=1) + self.base
        return raw_risk

    def build_contrast(self, grid: Grid, shares: FloatArray) -> Contrast:
        return (self.table - grid.sum_by_field(self.table * shares)[grid.field_by_cell]).take

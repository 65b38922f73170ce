"""A weighted sum of Gaussian kernels: the RBF support vector machine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app.estimators.frozen.scorer import Contrast, multiply_rowwise
from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray

# A kernel's factor for one field is at least exp(-_MAX_EXPONENT), so that it is a safe divisor.
_MAX_EXPONENT = 60.0


@dataclass(frozen=True)
class RbfScorer:
    inputs: FloatArray  # (cells, inputs per field), scaled so that a kernel is exp(-squared distance)
    centres: FloatArray  # (fields * inputs per field, centres)
    coefficients: FloatArray  # (centres,)

    @property
    def width(self) -> int:
        return len(self.coefficients)

    def compute_raw_risk(self, cells: IntArray) -> FloatArray:
        raw_risk: FloatArray = self._compute_kernel_terms(cells).sum(axis=1)
        return raw_risk

    def build_contrast(self, grid: Grid, shares: FloatArray) -> Contrast:
        """Compute the exact contrast: a kernel is a product over fields, so one factor becomes its reference mean."""
        centres_by_field = self.centres.reshape(len(grid.columns), -1, self.width)
        relative_changes = np.empty((grid.cell_count, self.width), np.float32)
        for field_index, centres in enumerate(centres_by_field):
            cell_slice = grid.get_field_slice(field_index)
            squared_distances = ((self.inputs[cell_slice, :, None] - centres) ** 2).sum(axis=1)
            factors = np.exp(-np.minimum(squared_distances, _MAX_EXPONENT))
            relative_changes[cell_slice] = 1 - shares[cell_slice] @ factors / factors

        def compute_contrast(cells: IntArray) -> FloatArray:
            terms = self._compute_kernel_terms(cells).astype(np.float32)[:, :, None]
            contributions: NDArray[np.float32] = relative_changes.take(cells, axis=0) @ terms
            return contributions[:, :, 0].astype(np.float64)

        return compute_contrast

    def _compute_kernel_terms(self, cells: IntArray) -> FloatArray:
        """Return (applications, centres): each kernel value times its coefficient."""
        inputs = self.inputs.take(cells, axis=0).reshape(len(cells), len(self.centres))
        exponents = multiply_rowwise(2 * inputs, self.centres)
        exponents -= self._squared_norms
        exponents -= (inputs * inputs).sum(axis=1, keepdims=True)
        terms: FloatArray = np.exp(exponents, out=exponents) * self.coefficients
        return terms

    @cached_property
    def _squared_norms(self) -> FloatArray:
        squared_norms: FloatArray = (self.centres**2).sum(axis=0)
        return squared_norms

"""Models that start with a linear layer over the fields' inputs: networks, prototypes and kernels."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from app.estimators.frozen.scorer import Contrast, multiply_rowwise
from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray

REPRESENTATIVE_COUNT = 6


@dataclass(frozen=True)
class LayeredScorer(ABC):
    inputs: FloatArray  # (cells, inputs per field)
    weights: FloatArray  # (fields * inputs per field, units)
    bias: FloatArray  # (units,)

    @property
    def width(self) -> int:
        return REPRESENTATIVE_COUNT * len(self.bias)

    @abstractmethod
    def apply_head(self, units: FloatArray) -> FloatArray:
        """Map `units` (applications, variants, units) to raw risks (applications, variants). May overwrite `units`."""

    def compute_raw_risk(self, cells: IntArray) -> FloatArray:
        return self.apply_head(self._compute_units(self.inputs.take(cells, axis=0))[:, None])[:, 0]

    def build_contrast(self, grid: Grid, shares: FloatArray) -> Contrast:
        """Approximate each field's reference distribution by REPRESENTATIVE_COUNT weighted points."""
        field_count = len(grid.columns)
        weights_by_field = self.weights.reshape(field_count, -1, len(self.bias))
        clusters = (
            _compute_representatives(
                self.inputs[grid.get_field_slice(index)], shares[grid.get_field_slice(index)]
            )
            for index in range(field_count)
        )
        representatives, representative_shares = (np.array(arrays) for arrays in zip(*clusters, strict=True))

        def compute_contrast(cells: IntArray) -> FloatArray:
            inputs = self.inputs.take(cells, axis=0)
            units = self._compute_units(inputs)
            variants = (representatives - inputs[:, :, None]) @ weights_by_field
            variants += units[:, None, None]
            risks = self.apply_head(variants.reshape(len(cells), representative_shares.size, len(self.bias)))
            reference_mean = (
                risks.reshape(-1, field_count, REPRESENTATIVE_COUNT) * representative_shares
            ).sum(axis=2)
            contributions: FloatArray = self.apply_head(units[:, None]) - reference_mean
            return contributions

        return compute_contrast

    def _compute_units(self, inputs: FloatArray) -> FloatArray:
        return multiply_rowwise(inputs.reshape(len(inputs), len(self.weights)), self.weights) + self.bias


@dataclass(frozen=True)
class NetworkScorer(LayeredScorer):
    later_weights: tuple[FloatArray, ...]  # (units in, units out) for each layer after the first
    later_biases: tuple[FloatArray, ...]

    def apply_head(self, units: FloatArray) -> FloatArray:
        for weights, bias in zip(self.later_weights, self.later_biases, strict=True):
            units = np.maximum(units, 0, out=units) @ weights + bias
        return units[:, :, 0]


@dataclass(frozen=True)
class PrototypeScorer(LayeredScorer):
    """Each unit is the negative squared distance to a prototype, up to a term common to all prototypes."""

    good_prototype_count: int  # the good prototypes come first
    uses_softmax: bool  # log-sum-exp over a class's prototypes if true, else only the nearest

    def apply_head(self, units: FloatArray) -> FloatArray:
        by_prototype = np.ascontiguousarray(units.transpose(2, 0, 1))
        good_units = by_prototype[: self.good_prototype_count]
        bad_units = by_prototype[self.good_prototype_count :]
        return self._compute_similarity(bad_units) - self._compute_similarity(good_units)

    def _compute_similarity(self, units: FloatArray) -> FloatArray:
        nearest: FloatArray = units.max(axis=0)
        # The built-in `sum` adds in a fixed order, so the result is independent of the batch size.
        return nearest + np.log(sum(np.exp(units - nearest))) if self.uses_softmax else nearest


@dataclass(frozen=True)
class PolynomialScorer(LayeredScorer):
    """A weighted sum of the units' powers: a polynomial kernel, or QDA along its principal axes."""

    degree: int
    coefficients: FloatArray  # (units,)

    def apply_head(self, units: FloatArray) -> FloatArray:
        powers = units * units
        for _ in range(self.degree - 2):
            powers *= units
        raw_risk: FloatArray = powers @ self.coefficients
        return raw_risk


def _compute_representatives(inputs: FloatArray, shares: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Cluster one field's cells by repeatedly bisecting the cluster with the largest squared error.

    `inputs` is (cells, inputs per field) and `shares` is (cells,). Return the clusters' means
    (REPRESENTATIVE_COUNT, inputs per field) and shares (REPRESENTATIVE_COUNT,).
    """
    cluster_by_cell = np.zeros(len(shares), np.intp)
    while True:
        weights = (cluster_by_cell == np.arange(REPRESENTATIVE_COUNT)[:, None]) * shares
        totals = weights.sum(axis=1)
        means = weights @ inputs / np.maximum(totals, 1e-300)[:, None]
        squared_errors = weights @ (inputs - means[cluster_by_cell]) ** 2
        if cluster_by_cell.max() == REPRESENTATIVE_COUNT - 1 or squared_errors.max() < 1e-18:
            return means, totals
        split_cluster, axis = np.unravel_index(squared_errors.argmax(), squared_errors.shape)
        cluster_by_cell[
            (cluster_by_cell == split_cluster) & (inputs[:, axis] > means[split_cluster, axis])
        ] = cluster_by_cell.max() + 1

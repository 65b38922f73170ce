"""The dense design matrix shared by `lda`, `qda`, `lvq`, `svm` and `mlp`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from app.estimators.calibration import remove_prior
from app.estimators.families import FitResult, check_frozen_scorer
from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.scorer import Scorer
from app.features.binned_loans import BinnedLoans
from app.features.encodings import encode_dense_inputs
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray

_VERIFICATION_ROWS = 100


@dataclass(frozen=True)
class DesignMatrix:
    sample: TrainingSample
    loans: BinnedLoans
    inputs: FloatArray  # (cells, inputs per field)
    rows: FloatArray  # (loans, fields * inputs per field)

    @classmethod
    def from_sample(cls, sample: TrainingSample, scaling: str, max_loans: int) -> DesignMatrix:
        loans, encoding = sample.subsample(max_loans), encode_dense_inputs(sample, scaling)
        return cls(sample, loans, encoding.table, encoding.encode(loans).reshape(len(loans), -1))

    @property
    def balanced_weight(self) -> FloatArray:
        """(loans,) weights with mean 1, under which goods and bads have equal totals."""
        totals = np.bincount(self.loans.bad, self.loans.weight)
        weight: FloatArray = self.loans.weight / totals[self.loans.bad.view(np.uint8)] * len(self.loans) / 2
        return weight

    def build_linear_scorer(self, coefficients: FloatArray) -> AdditiveScorer:
        """Tabulate `rows @ coefficients` by cell. `coefficients` is (fields * inputs per field,)."""
        coefficients_by_field = coefficients.reshape(-1, self.inputs.shape[1])
        return AdditiveScorer(
            (self.inputs * coefficients_by_field[self.sample.layout.grid.field_by_cell]).sum(axis=1), 0.0
        )

    def build_fit_result(
        self,
        scorer: Scorer,
        predict_risk: Callable[[FloatArray], FloatArray],
        is_log_odds: bool = False,
        details: dict[str, Any] | None = None,
        holds_rows: bool = False,
    ) -> FitResult:
        """Verify that `scorer` equals `predict_risk` up to a constant, and build the result.

        `predict_risk` maps rows (loans, inputs) to the fitted model's risks (loans,).
        """
        cells = self.loans.cells[:_VERIFICATION_ROWS]
        actual = scorer.compute_raw_risk(cells)
        expected = predict_risk(self.inputs[cells].reshape(len(cells), -1))
        check_frozen_scorer(actual - actual[0], expected - expected[0])
        raw_risk = None if is_log_odds else predict_risk(self.rows) + (actual[0] - expected[0])
        return FitResult(
            scorer, remove_prior(self.loans.bad, self.loans.weight, raw_risk), details or {}, holds_rows
        )

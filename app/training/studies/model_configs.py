"""The model configurations that a study compares, by paper."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from app.estimators.design_matrix import DesignMatrix
from app.features.cells import CellLayout
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.statistics.scale import compute_pd
from app.training.fitting import bin_loans
from app.training.single_model import fit_model

# Least squares on the outcome. It is a baseline only, since its predictions are not probabilities.
LINEAR_FAMILY = "linear"


@dataclass(frozen=True)
class ModelConfig:
    name: str
    family: str
    settings: Mapping[str, object] = field(default_factory=dict)

    def fit(self, dataset: Dataset, seed: int) -> Callable[[FloatArray], FloatArray]:
        """Fit on `dataset`, and return a function from values (applications, schema columns) to PDs (applications,)."""
        if self.family == LINEAR_FAMILY:
            return _fit_least_squares(dataset, str(self.settings.get("inputs", "woe")), seed)
        model = fit_model(dataset, self.family, self.settings, seed)
        return lambda values: compute_pd(model.predict_log_odds(values))


CONFIGS_BY_PAPER = {
    "lvq": (
        ModelConfig("logit, stepwise", "logit"),
        ModelConfig("logit, two components", "logit", {"variant": "components"}),
        ModelConfig("logit, forward by BIC", "logit", {"selection": "forward", "criterion": "bic"}),
        ModelConfig("logit, dummies", "logit", {"variant": "dummies"}),
        ModelConfig("logit, two forecasts", "logit", {"variant": "combined"}),
        ModelConfig("logit, every field", "logit", {"selection": "none"}),
        ModelConfig("lvq, Kohonen's", "lvq", {"variant": "kohonen", "inputs": "minmax"}),
        ModelConfig("lvq, default", "lvq"),
    ),
    "network": (
        ModelConfig("linear, scaled", LINEAR_FAMILY, {"inputs": "unit"}),
        ModelConfig("mlp, 7 units, scaled", "mlp", {"units": 7, "inputs": "unit"}),
        ModelConfig("linear, on WoE", LINEAR_FAMILY),
        ModelConfig("mlp, default", "mlp"),
    ),
    "svm": (
        *(ModelConfig(f"svm, {kernel}", "svm", {"kernel": kernel}) for kernel in ("linear", "poly", "rbf")),
        ModelConfig("mlp, 14 units", "mlp", {"units": 14}),
    ),
    "qda": (ModelConfig("qda", "qda"), ModelConfig("svm, linear", "svm", {"kernel": "linear"})),
}


def _fit_least_squares(dataset: Dataset, inputs: str, seed: int) -> Callable[[FloatArray], FloatArray]:
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    loans = bin_loans(layout, dataset, seed)
    matrix = DesignMatrix.from_sample(TrainingSample.from_loans(layout, loans, seed), inputs, len(loans))
    root_weight = np.sqrt(loans.weight)
    design = np.column_stack([np.ones(len(loans)), matrix.rows]) * root_weight[:, None]
    coefficients = np.linalg.lstsq(design, loans.bad * root_weight, rcond=1e-8)[0]
    scorer = matrix.build_linear_scorer(coefficients[1:])
    return lambda values: (
        scorer.compute_raw_risk(matrix.sample.layout.locate_cells(values)) + float(coefficients[0])
    )

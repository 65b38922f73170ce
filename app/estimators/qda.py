"""Quadratic discriminant analysis, with each class's covariance shrunk towards the pooled covariance (Friedman)."""

from collections.abc import Sequence

import numpy as np

from app.estimators.design_matrix import DesignMatrix
from app.estimators.families import FitResult, TuningResult
from app.estimators.frozen.layered import PolynomialScorer
from app.estimators.lda import MAX_LOANS, compute_class_statistics
from app.estimators.settings import QdaSettings
from app.estimators.tuning import select_best_settings
from app.features.sample import Fold, TrainingSample
from app.schema.arrays import FloatArray

POOLING_WEIGHTS = (0.95, 0.85, 0.7, 0.5, 0.25, 0.0)


def tune(folds: Sequence[Fold], settings: QdaSettings) -> TuningResult:
    poolings = POOLING_WEIGHTS if settings.pooling is None else (settings.pooling,)
    return TuningResult(
        select_best_settings(
            folds, fit, [settings.model_copy(update={"pooling": pooling}) for pooling in poolings]
        ),
        {},
    )


def fit(sample: TrainingSample, settings: QdaSettings) -> FitResult:
    assert settings.pooling is not None, "`tune` sets `pooling`"
    matrix = DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS)
    means, covariances, pooled_covariance = compute_class_statistics(matrix, settings.shrinkage)
    good_precision, bad_precision = np.linalg.inv(
        (1 - settings.pooling) * covariances + settings.pooling * pooled_covariance
    )
    quadratic = (good_precision - bad_precision) / 2
    linear = bad_precision @ means[1] - good_precision @ means[0]

    def predict_risk(rows: FloatArray) -> FloatArray:
        risks: FloatArray = ((rows @ quadratic + linear) * rows).sum(axis=1)
        return risks

    # The linear part is also a sum of squares: u = ((u + 1)² - (u - 1)²) / 4.
    eigenvalues, eigenvectors = np.linalg.eigh(quadratic)
    bias = np.append(np.zeros(len(eigenvectors)), (1, -1))
    weights = np.ascontiguousarray(np.column_stack([eigenvectors, linear, linear]))
    scorer = PolynomialScorer(matrix.inputs, weights, bias, 2, np.append(eigenvalues, (0.25, -0.25)))
    return matrix.build_fit_result(scorer, predict_risk)

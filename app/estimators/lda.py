"""Linear discriminant analysis, with shrinkage so that a singular covariance is invertible."""

from typing import NamedTuple

import numpy as np

from app.estimators.design_matrix import DesignMatrix
from app.estimators.families import FitResult
from app.estimators.settings import LdaSettings
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray

MAX_LOANS = 100_000


class ClassStatistics(NamedTuple):
    """Class 0 is good, and class 1 is bad."""

    means: FloatArray  # (2, inputs)
    covariances: FloatArray  # (2, inputs, inputs)
    pooled_covariance: FloatArray  # (inputs, inputs)


def compute_class_statistics(matrix: DesignMatrix, shrinkage: float | None) -> ClassStatistics:
    loans, input_count = matrix.loans, matrix.rows.shape[1]
    means, covariances = np.empty((2, input_count)), np.empty((2, input_count, input_count))
    for class_index, in_class in enumerate((~loans.bad, loans.bad)):
        weight = loans.weight[in_class] / loans.weight[in_class].sum()
        means[class_index] = weight @ matrix.rows[in_class]
        centred = (matrix.rows[in_class] - means[class_index]) * np.sqrt(weight)[:, None]
        covariances[class_index] = centred.T @ centred
    if shrinkage is None:
        shrinkage = input_count / (input_count + np.bincount(loans.bad).min())
    variance = covariances.mean(axis=0).trace() / input_count
    covariances = (1 - shrinkage) * covariances + (max(shrinkage, 1e-6) * variance + 1e-9) * np.eye(
        input_count
    )
    # The classes are weighted equally, so that the goods do not dominate the pooled covariance.
    return ClassStatistics(means, covariances, covariances.mean(axis=0))


def fit(sample: TrainingSample, settings: LdaSettings) -> FitResult:
    matrix = DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS)
    statistics = compute_class_statistics(matrix, settings.shrinkage)
    coefficients = np.linalg.solve(statistics.pooled_covariance, statistics.means[1] - statistics.means[0])
    return matrix.build_fit_result(matrix.build_linear_scorer(coefficients), lambda rows: rows @ coefficients)

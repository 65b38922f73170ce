"""Support vector machines: exact on small datasets, and on Nyström features of cluster centres on large ones."""

import numpy as np
from sklearn.svm import SVC

from app.estimators.clustering import compute_cluster_centres
from app.estimators.design_matrix import DesignMatrix
from app.estimators.families import FitResult
from app.estimators.frozen.layered import PolynomialScorer
from app.estimators.frozen.rbf import RbfScorer
from app.estimators.frozen.scorer import Scorer
from app.estimators.settings import SvmSettings
from app.features.sample import TrainingSample
from app.schema.arrays import BoolArray, FloatArray

MAX_LOANS = 20_000
MIN_CLUSTER_SIZE = 3  # so that no centre discloses a single applicant
GAMMA_SCALE = 0.35  # the default gamma is this divided by the total variance of the inputs
_MAX_ITERATIONS = 30


def fit(sample: TrainingSample, settings: SvmSettings) -> FitResult:
    matrix = DesignMatrix.from_sample(sample, settings.inputs, MAX_LOANS)
    rows, bad, costs = matrix.rows, matrix.loans.bad, settings.c * matrix.balanced_weight
    if settings.kernel == "linear":
        coefficients = fit_linear_svm(rows, bad, costs)
        return matrix.build_fit_result(
            matrix.build_linear_scorer(coefficients), lambda rows: rows @ coefficients
        )
    gamma = settings.gamma or GAMMA_SCALE / max(float(rows.var(axis=0).sum()), 1e-6)

    def compute_kernel(rows: FloatArray, centres: FloatArray) -> FloatArray:
        products: FloatArray = rows @ (gamma * centres.T)
        if settings.kernel == "poly":
            products += 1
            products **= settings.degree
            return products
        products *= 2
        products -= gamma * (centres**2).sum(axis=1)
        products -= gamma * (rows**2).sum(axis=1, keepdims=True)
        np.exp(products, out=products)
        return products

    # Use the size of the whole dataset, so that the folds and the stored model use the same solver.
    is_exact = sample.layout.loan_count <= settings.exact_rows
    if is_exact:
        classifier = SVC(kernel=settings.kernel, gamma=gamma, degree=settings.degree, coef0=1)
        has_weight = costs > 0
        classifier.fit(rows[has_weight], bad[has_weight], sample_weight=costs[has_weight])
        centres = classifier.support_vectors_
        coefficients = classifier.dual_coef_[0]
        predict_risk = classifier.decision_function
    else:
        centres, cluster_sizes = compute_cluster_centres(
            rows, matrix.balanced_weight, settings.centres, sample.seed
        )
        centres = centres[cluster_sizes >= min(MIN_CLUSTER_SIZE, int(cluster_sizes.max()))]
        eigenvalues, eigenvectors = np.linalg.eigh(compute_kernel(centres, centres))
        is_retained = eigenvalues > 1e-8 * eigenvalues[-1]
        whitening = eigenvectors[:, is_retained] / np.sqrt(eigenvalues[is_retained])
        coefficients = whitening @ fit_linear_svm(compute_kernel(rows, centres) @ whitening, bad, costs)

        def predict_risk(rows: FloatArray) -> FloatArray:
            risks: FloatArray = compute_kernel(rows, centres) @ coefficients
            return risks

    centres_by_input = np.ascontiguousarray(centres.T)
    scorer: Scorer
    if settings.kernel == "poly":
        scorer = PolynomialScorer(
            matrix.inputs, gamma * centres_by_input, np.ones(len(centres)), settings.degree, coefficients
        )
    else:
        scorer = RbfScorer(gamma**0.5 * matrix.inputs, gamma**0.5 * centres_by_input, coefficients)
    details = {"exact": is_exact, "vectors": len(centres), "gamma": gamma}
    return matrix.build_fit_result(
        scorer,
        predict_risk,
        details=details,
        holds_rows=bool(is_exact or cluster_sizes.max() < MIN_CLUSTER_SIZE),
    )


def fit_linear_svm(rows: FloatArray, bad: BoolArray, costs: FloatArray) -> FloatArray:
    """Return the w (inputs,) that minimises |w|² / 2 + Σ costs * hinge² / 2, by Newton's method in the primal.

    `rows` is (loans, inputs). `bad` and `costs` are (loans,).
    """
    design, sign = np.column_stack([rows, np.ones(len(rows))]), 2.0 * bad - 1
    ridge = np.append(np.ones(rows.shape[1]), 1e-6)
    coefficients, is_active = np.zeros(len(ridge)), np.zeros(len(rows), np.bool_)
    hessian = np.diag(ridge)
    margins = np.ones(len(rows))

    def compute_loss(candidate: FloatArray, margins: FloatArray) -> float:
        return float(ridge @ candidate**2 + costs @ np.maximum(margins, 0) ** 2)

    for _ in range(_MAX_ITERATIONS):
        # Only the loans that crossed the margin change the Hessian.
        for has_crossed, update_sign in (((margins > 0) & ~is_active, 1), ((margins <= 0) & is_active, -1)):
            weighted_design = design[has_crossed] * np.sqrt(costs[has_crossed])[:, None]
            hessian += update_sign * (weighted_design.T @ weighted_design)
        is_active = margins > 0
        step = np.linalg.solve(hessian, (costs * sign * is_active) @ design) - coefficients
        margin_step = sign * (design @ step)
        previous_loss = compute_loss(coefficients, margins)
        step_size = 1.0
        while (
            new_loss := compute_loss(coefficients + step_size * step, margins - step_size * margin_step)
        ) > previous_loss and step_size > 1e-6:
            step_size /= 2
        coefficients, margins = coefficients + step_size * step, margins - step_size * margin_step
        if previous_loss - new_loss <= 1e-6 * previous_loss:
            break
    return coefficients[:-1]

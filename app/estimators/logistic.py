"""Weighted logistic regression by Newton's method, and its statistics."""

import math
from dataclasses import dataclass

import numpy as np

from app.estimators.schemas import RegressionStatistics
from app.schema.arrays import BoolArray, FloatArray

# Too small to affect an estimate, but keeps a duplicated or separating column solvable.
_MIN_RIDGE = 1e-5
_MAX_ITERATIONS = 50


@dataclass(frozen=True)
class RegressionResult:
    coefficients: FloatArray  # (terms,) the intercept first
    log_likelihood: float
    information: FloatArray  # (terms, terms) the inverse of the coefficients' covariance

    @property
    def standard_errors(self) -> FloatArray:
        variances: FloatArray = np.abs(np.linalg.inv(self.information).diagonal())
        return np.sqrt(variances)


def add_intercept(columns: FloatArray) -> FloatArray:
    """Prepend a row of ones: (terms, loans) to (1 + terms, loans)."""
    return np.vstack([np.ones(columns.shape[1]), columns])


def sigmoid(log_odds: FloatArray) -> FloatArray:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


def compute_log_losses(log_odds: FloatArray, bad: BoolArray | FloatArray) -> FloatArray:
    losses: FloatArray = np.log1p(np.exp(-np.abs(log_odds))) + np.maximum(log_odds, 0) - bad * log_odds
    return losses


def fit_logistic_regression(
    design: FloatArray,
    bad: BoolArray | FloatArray,
    weight: FloatArray,
    initial_coefficients: FloatArray | None = None,
    ridge: FloatArray | float = 0.0,
    tolerance: float = 1e-9,
) -> RegressionResult:
    """Fit `bad` (loans,) on `design` (terms, loans), whose first row is ones. `ridge` excludes the intercept."""
    penalty = np.append(0, np.zeros(len(design) - 1) + ridge) + _MIN_RIDGE
    if initial_coefficients is None:
        bad_rate = float(weight @ bad / weight.sum())
        initial_coefficients = np.append(math.log(bad_rate / (1 - bad_rate)), np.zeros(len(design) - 1))

    def evaluate_loss(coefficients: FloatArray) -> tuple[FloatArray, float]:
        log_odds = coefficients @ design
        return log_odds, float(weight @ compute_log_losses(log_odds, bad) + penalty @ coefficients**2 / 2)

    coefficients = initial_coefficients
    log_odds, loss = evaluate_loss(coefficients)
    for _ in range(_MAX_ITERATIONS):
        pd = sigmoid(log_odds)
        weighted_design = design * np.sqrt(weight * pd * (1 - pd))
        information = weighted_design @ weighted_design.T + np.diag(penalty)
        gradient = design @ (weight * (pd - bad)) + penalty * coefficients
        step = np.linalg.solve(information, gradient)
        if (predicted_decrease := gradient @ step / 2) < tolerance:
            coefficients, loss = coefficients - step, loss - predicted_decrease
            break
        while (candidate := evaluate_loss(coefficients - step))[1] > loss and np.abs(step).max() > 1e-12:
            step /= 2
        coefficients, (log_odds, loss) = coefficients - step, candidate
    return RegressionResult(coefficients, float(penalty @ coefficients**2 / 2 - loss), information)


def compute_information_criteria(
    log_likelihood: float, term_count: int, loan_count: float
) -> dict[str, float]:
    penalties = {"aic": 2.0, "bic": math.log(loan_count), "hq": 2 * math.log(math.log(max(loan_count, 3)))}
    return {name: term_count * penalty - 2 * log_likelihood for name, penalty in penalties.items()}


def compute_regression_statistics(
    design: FloatArray, bad: BoolArray, weight: FloatArray, term_names: list[str]
) -> RegressionStatistics:
    """Fit `design` (terms, loans) by maximum likelihood, and return its coefficient table and fit statistics."""
    fit = fit_logistic_regression(design, bad, weight)
    null_fit = fit_logistic_regression(design[:1], bad, weight)
    centred = design[1:] - np.average(design[1:], axis=1, weights=weight)[:, None]
    moments = (centred * weight) @ centred.T
    scale = np.sqrt(moments.diagonal()) + 1e-12
    vifs = np.linalg.inv(moments / np.outer(scale, scale) + 1e-10 * np.eye(len(scale))).diagonal()
    rows = zip(
        ["intercept", *term_names], fit.coefficients, fit.standard_errors, [None, *vifs.tolist()], strict=True
    )
    criteria = compute_information_criteria(fit.log_likelihood, len(design), float(weight.sum()))
    return {
        "terms": [
            {
                "term": name,
                "coefficient": float(coefficient),
                "error": float(standard_error),
                "z": float(coefficient / standard_error),
                "p_value": math.erfc(abs(coefficient / standard_error) / math.sqrt(2)),
                "vif": vif,
            }
            for name, coefficient, standard_error, vif in rows
        ],
        "loans": len(bad),
        "log_likelihood": fit.log_likelihood,
        "null_log_likelihood": null_fit.log_likelihood,
        "mcfadden_r2": 1 - fit.log_likelihood / null_fit.log_likelihood,
        "aic": criteria["aic"],
        "bic": criteria["bic"],
        "hq": criteria["hq"],
    }

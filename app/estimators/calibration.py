"""Affine transforms from a model's raw risk to log-odds."""

import math
from typing import NamedTuple

from app.estimators.logistic import add_intercept, fit_logistic_regression
from app.schema.arrays import BoolArray, FloatArray


class AffineTransform(NamedTuple):
    slope: float
    intercept: float

    def apply(self, raw_risk: FloatArray) -> FloatArray:
        return raw_risk * self.slope + self.intercept

    def compose(self, inner: AffineTransform) -> AffineTransform:
        """Return the transform that applies `inner` and then this one."""
        return AffineTransform(self.slope * inner.slope, self.slope * inner.intercept + self.intercept)


def fit_calibration(raw_risk: FloatArray, bad: BoolArray, weight: FloatArray) -> AffineTransform:
    """Fit Platt scaling, with a positive slope, from `raw_risk` to log-odds. All arrays are (loans,)."""
    mean, deviation = float(raw_risk.mean()), float(raw_risk.std())
    deviation = deviation if deviation > 1e-9 else 1.0
    design = add_intercept((raw_risk[None] - mean) / deviation)
    # The ridge keeps the slope finite where the outcomes are perfectly separated.
    intercept, slope = fit_logistic_regression(design, bad, weight / weight.mean(), ridge=0.1).coefficients
    if slope < 0.01:
        intercept, slope = fit_logistic_regression(design[:1], bad, weight).coefficients[0], 0.01
    return AffineTransform(float(slope / deviation), float(intercept - slope * mean / deviation))


def remove_prior(bad: BoolArray, weight: FloatArray, raw_risk: FloatArray | None = None) -> AffineTransform:
    """Return the transform to the log-likelihood ratio: from `raw_risk` if given, else from fitted log-odds."""
    transform = AffineTransform(1.0, math.log(weight[~bad].sum() / weight[bad].sum()))
    return transform if raw_risk is None else transform.compose(fit_calibration(raw_risk, bad, weight))

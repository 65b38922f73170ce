"""Hyperparameter selection on hold-out loans."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from app.estimators.calibration import fit_calibration
from app.estimators.families import FitResult
from app.estimators.frozen.scorer import compute_raw_risk
from app.estimators.logistic import compute_log_losses
from app.features.binned_loans import BinnedLoans
from app.features.sample import Fold, TrainingSample
from app.schema.arrays import FloatArray

TARGET_HOLDOUT_PER_CLASS = 1000
MAX_HOLDOUT_LOANS = 30_000


def select_tuning_folds(folds: Sequence[Fold]) -> tuple[list[Fold], BinnedLoans]:
    """Return enough folds to hold out TARGET_HOLDOUT_PER_CLASS loans per class, and their joined hold-out loans.

    The joined loans have no cells, since folds may score different fields.
    """
    tuning_folds, class_counts = [], np.zeros(2)
    for sample, holdout in folds:
        if class_counts.min() < TARGET_HOLDOUT_PER_CLASS:
            tuning_folds.append(Fold(sample, holdout.subsample(MAX_HOLDOUT_LOANS, sample.seed)))
            class_counts += np.bincount(holdout.bad, minlength=2)
    return tuning_folds, reduce(
        BinnedLoans.concatenate, (replace(loans, cells=loans.cells[:, :0]) for _, loans in tuning_folds)
    )


def compute_calibrated_loss(risk: FloatArray, loans: BinnedLoans) -> float:
    """Calibrate `risk` (loans,), and return the negative log-likelihood."""
    log_odds = fit_calibration(risk, loans.bad, loans.weight).apply(risk)
    return float(loans.weight @ compute_log_losses(log_odds, loans.bad) / loans.weight.mean())


def select_best_settings[S](
    folds: Sequence[Fold], fit: Callable[[TrainingSample, S], FitResult], candidates: Sequence[S]
) -> S:
    """Try `candidates`, ordered from least to most flexible, until the hold-out loss stops decreasing."""
    tuning_folds, holdout = select_tuning_folds(folds)
    best_settings, best_loss = candidates[0], np.inf
    for candidate in candidates if len(candidates) > 1 else ():
        fits = [(fit(sample, candidate), fold_holdout.cells) for sample, fold_holdout in tuning_folds]
        loss = compute_calibrated_loss(
            np.concatenate(
                [result.transform.apply(compute_raw_risk(result.scorer, cells)) for result, cells in fits]
            ),
            holdout,
        )
        if loss >= best_loss:
            break
        best_settings, best_loss = candidate, loss
    return best_settings

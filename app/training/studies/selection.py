"""Evaluate reject inference by hiding the outcomes of the loans that a simulated old policy rejects."""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.scoring.model import Model
from app.statistics.performance import compute_performance_metrics
from app.statistics.scale import compute_pd
from app.training.options import TrainOptions
from app.training.reject_inference import infer_rejects
from app.training.run import ProgressCallback, train_models
from app.training.single_model import fit_model
from app.training.studies.sampling import split_dataset
from app.training.studies.schemas import SelectionStudyRow
from app.training.studies.trials import run_trials

REJECTION_RATES = {"weak": 0.2, "strong": 0.5}
METHODS = ("accepted only", "bound and collapse", "every outcome")
_TEST_SPLIT_FOLDS = 3
_OLD_POLICY_SPLIT_FOLDS = 4


def run_selection_study(
    dataset: Dataset,
    family: str,
    settings: Mapping[str, object],
    repeats: int,
    seed: int,
    progress: ProgressCallback,
) -> list[SelectionStudyRow]:
    """Return one row per selection strength and method, measured on an unselected test set."""
    results = run_trials(
        partial(_run_trial, dataset, family, settings), repeats, seed, progress, parallel=False
    )
    rows: list[SelectionStudyRow] = []
    for selection, by_method in zip(REJECTION_RATES, results.transpose(1, 2, 3, 0), strict=True):
        for method, (auc, brier, predicted, observed) in zip(METHODS, by_method, strict=True):
            gain = auc - by_method[0, 0]
            rows.append(
                {
                    "selection": selection,
                    "refused": REJECTION_RATES[selection],
                    "method": method,
                    "auc": float(auc.mean()),
                    "auc_gain": float(gain.mean()),
                    "auc_gain_error": float(gain.std(ddof=1)) / math.sqrt(repeats),
                    "brier": float(brier.mean()),
                    "refused_predicted": float(predicted.mean()),
                    "refused_observed": float(observed.mean()),
                }
            )
    return rows


def _run_trial(dataset: Dataset, family: str, settings: Mapping[str, object], seed: int) -> FloatArray:
    """Return (rejection rates, methods, 4): AUC, Brier score, and the rejects' predicted and observed bad rates."""
    development, test_loans = split_dataset(dataset, _TEST_SPLIT_FOLDS, seed)
    # The old policy is fitted on separate loans, so that the hidden outcomes cannot leak into it.
    applicants, old_policy_loans = split_dataset(development, _OLD_POLICY_SPLIT_FOLDS, seed)
    old_policy = fit_model(old_policy_loans, "logit", seed=seed)
    rng = np.random.default_rng(seed)
    # A scorecard gives many applicants one score; the jitter only breaks those ties.
    old_risk, old_test_risk = (
        old_policy.predict_log_odds(loans.values) + 1e-9 * rng.random(len(loans.bad))
        for loans in (applicants, test_loans)
    )
    options = TrainOptions((family,), seed, {family: settings})

    def train_model(loans: Dataset, inferred: Dataset | None = None) -> Model:
        return train_models(loans, options, inferred=inferred).models[0].model

    full_information_model = train_model(applicants)
    results = []
    for rejection_rate in REJECTION_RATES.values():
        risk_cutoff = np.quantile(
            old_risk, 1 - rejection_rate, weights=applicants.weight, method="inverted_cdf"
        )
        accepted, rejected = applicants.take(old_risk <= risk_cutoff), applicants.take(old_risk > risk_cutoff)
        inferred = infer_rejects(accepted, rejected.values, options).inferred
        rejected_weight = test_loans.weight * (old_test_risk > risk_cutoff) + 1e-12
        for model in (train_model(accepted), train_model(accepted, inferred), full_information_model):
            log_odds = model.predict_log_odds(test_loans.values)
            metrics = compute_performance_metrics(test_loans.bad, log_odds, test_loans.weight)
            rates = (
                np.average(rate, weights=rejected_weight) for rate in (compute_pd(log_odds), test_loans.bad)
            )
            results.append([metrics["auc"], metrics["brier"], *rates])
    return np.reshape(results, (len(REJECTION_RATES), len(METHODS), -1))

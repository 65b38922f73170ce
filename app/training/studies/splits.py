"""Compare models over repeated random splits, by the papers' metrics."""

import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module

import numpy as np

from app.estimators.families import FAMILIES
from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.statistics.ranking import compute_auc
from app.training.run import ProgressCallback
from app.training.studies.model_configs import ModelConfig
from app.training.studies.sampling import split_dataset
from app.training.studies.schemas import SplitStudyRow
from app.training.studies.trials import run_trials

VALIDATION_SPLIT_FOLDS = 3  # one of them is for validation


def run_split_study(
    dataset: Dataset, configs: Sequence[ModelConfig], repeats: int, seed: int, progress: ProgressCallback
) -> list[SplitStudyRow]:
    """Return one row per configuration. All use the same splits, and classify a loan as bad if its PD exceeds 0.5."""
    for family in {config.family for config in configs} & FAMILIES.keys():
        import_module(FAMILIES[family].module)  # keeps the import time out of the first fit's `seconds`
    results = run_trials(partial(_run_trial, dataset, configs), repeats, seed, progress, parallel=True)
    rows: list[SplitStudyRow] = []
    for config, metrics in zip(configs, results.transpose(1, 2, 0), strict=True):
        development_error, error, good_recall, bad_recall, auc, seconds = metrics
        deviation = float(error.std(ddof=1))
        rows.append(
            {
                "model": config.name,
                "development_error": float(development_error.mean()),
                "error_min": float(error.min()),
                "error_mean": float(error.mean()),
                "error_deviation": deviation,
                "error_variation": deviation / float(error.mean()) if deviation else 0.0,
                "goods_right": float(good_recall.mean()),
                "bads_right": float(bad_recall.mean()),
                "auc": float(auc.mean()),
                "auc_deviation": float(auc.std(ddof=1)),
                "seconds": float(seconds.mean()),
            }
        )
    return rows


def _run_trial(dataset: Dataset, configs: Sequence[ModelConfig], seed: int) -> FloatArray:
    """Return (configs, 6): development and validation error, good and bad recall, AUC and CPU seconds."""
    development, validation = split_dataset(dataset, VALIDATION_SPLIT_FOLDS, seed)
    bad, weight = validation.bad, validation.weight
    results = []
    for config in configs:
        start_time = time.thread_time()
        predict_pd = config.fit(development, seed)
        seconds = time.thread_time() - start_time
        pd = predict_pd(validation.values)
        is_validation_error = (pd > 0.5) != bad
        is_development_error = (predict_pd(development.values) > 0.5) != development.bad
        recalls = np.bincount(bad, weight * ~is_validation_error) / np.bincount(bad, weight)
        errors = (
            np.average(is_development_error, weights=development.weight),
            np.average(is_validation_error, weights=weight),
        )
        results.append([*errors, *recalls, compute_auc(bad, pd, weight), seconds])
    return np.array(results)

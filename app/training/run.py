"""A training run: hold out a test set, compare families by cross-validation, and refit on every loan."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from app.estimators.families import FAMILIES
from app.features.binned_loans import BinnedLoans
from app.features.cells import ELDERLY_AGE, CellLayout
from app.features.sample import TrainingSample
from app.parallel import limit_blas_threads, run_tasks
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.directions import FieldDirections
from app.schema.validation import StrictModel
from app.scoring.model import Model
from app.statistics.ranking import compute_auc
from app.training.age_rule import measure_age_rule
from app.training.conflicts import describe_fit_conflicts, describe_skipped_terms
from app.training.fitting import (
    FittedFamily,
    Task,
    TaskRunner,
    bin_loans,
    build_development_sample,
    fit_families,
)
from app.training.freezing import add_score_bands, freeze_model, predict_in_chunks
from app.training.options import TrainOptions, check_options
from app.training.reversals import Reversals, measure_reversals
from app.training.splits import assign_stratified_folds, check_sample_size, select_test_set

__all__ = ["TrainOptions", "TrainedModel", "TrainingRun", "check_options", "train_models"]

ProgressCallback = Callable[[float, str], None]

SIMPLER_MODEL_AUC_TOLERANCE = 0.001
_STAGE_BOUNDARIES = (0.0, 0.05, 0.55, 0.9, 1.0)  # binning, tuning and untuned fits, tuned fits, freezing


@dataclass(frozen=True)
class TrainedModel:
    family: str
    model: Model  # for storage: refitted on every loan, unless `TrainOptions.refit` is False
    test_log_odds: FloatArray  # (test loans,) from the fit on the development sample
    holdout_log_odds: FloatArray  # (loans,) each from a fit without that loan
    cv_auc: float
    fit_seconds: float  # CPU time, over all its folds and fits
    details: dict[str, Any]  # JSON for the report; the keys depend on the family
    keeps_directions: bool  # whether every direction holds by construction
    reversals: Reversals  # of the stored model, on test applicants


@dataclass(frozen=True)
class TrainingRun:
    models: list[TrainedModel]  # simplest family first
    champion: str
    test_rows: IntArray  # excluded from selection and evaluated fits, but included in a refit
    notes: list[str]
    directions: FieldDirections  # of the stored models


def train_models(
    dataset: Dataset,
    options: TrainOptions,
    progress: ProgressCallback | None = None,
    inferred: Dataset | None = None,
) -> TrainingRun:
    """Train and compare the families of `options`.

    `inferred` rows are used for fitting and calibration, never for evaluation. `progress` may raise to cancel.
    """
    settings = check_options(options)
    check_sample_size(dataset)
    with limit_blas_threads():
        return _run_training(
            dataset, inferred, settings, options, _StageRunner(progress or (lambda *_: None))
        )


def _run_training(
    dataset: Dataset,
    inferred: Dataset | None,
    settings: Mapping[str, StrictModel],
    options: TrainOptions,
    run_stage: TaskRunner,
) -> TrainingRun:
    seed = options.seed
    is_test, split_note = select_test_set(dataset, seed, options.test_from)
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    loans = bin_loans(layout, dataset, seed)
    development, fold_indices = build_development_sample(layout, dataset.take(~is_test), seed)
    test_loans = loans.take(is_test)
    if inferred is not None and len(inferred.bad):
        rejects = bin_loans(layout, inferred, seed)
        fold_indices = np.append(
            fold_indices,
            assign_stratified_folds(inferred.bad, inferred.groups, int(fold_indices.max()) + 1, seed),
        )
        loans, development = loans.concatenate(rejects), development.concatenate(rejects)
    full_samples = [development, loans] if options.refit else [development]
    fitted_families, samples = fit_families(
        layout, development, fold_indices, full_samples, settings, seed, run_stage
    )
    build_model = partial(
        _build_trained_model,
        samples=samples,
        full_samples=full_samples,
        test_loans=test_loans,
        is_test=is_test,
    )
    models = run_stage(
        [(f"Checking {fitted.family}", partial(build_model, fitted)) for fitted in reversed(fitted_families)]
    )
    models.reverse()
    eligible = [model for model in models if model.keeps_directions] or models
    best_auc = max(model.cv_auc for model in eligible)
    champion = next(
        model.family for model in eligible if model.cv_auc >= best_auc - SIMPLER_MODEL_AUC_TOLERANCE
    )
    notes = [
        split_note,
        "The metrics come from the test set; the stored models were then refitted on every loan."
        if options.refit
        else "The metrics come from the test set; the stored models are those measured, and were not fitted on it.",
    ]
    notes += [
        f"{field_cells.field.name} is scored but is not an age in years, so the rule for applicants of"
        f" {ELDERLY_AGE} and over is neither applied nor measured. Give the age in years instead."
        for field_cells in layout.fields
        if field_cells.field.protected_as == "age" and not field_cells.is_age
    ]
    notes += describe_fit_conflicts(samples[-1], [trained.model for trained in models])
    for trained in models:
        notes += describe_skipped_terms(trained.details["steps"]) if trained.family == "logit" else []
    return TrainingRun(models, champion, np.flatnonzero(is_test), notes, samples[-1].directions)


class _StageRunner:
    """Run one stage's tasks per call, reporting progress within that stage's range of _STAGE_BOUNDARIES."""

    def __init__(self, progress: ProgressCallback) -> None:
        self._progress = progress
        self._stage_ranges = pairwise(_STAGE_BOUNDARIES)

    def __call__(self, tasks: Sequence[Task]) -> list[Any]:
        start, end = next(self._stage_ranges)
        if not tasks:
            return []
        outputs = []
        with closing(run_tasks([function for _, function in tasks], max_pending=len(tasks))) as results:
            for index, (message, _) in enumerate(tasks):
                self._progress(start + (end - start) * index / len(tasks), message)
                outputs.append(next(results))
        self._progress(end, tasks[-1][0])
        return outputs


def _build_trained_model(
    fitted: FittedFamily,
    samples: Sequence[TrainingSample],
    full_samples: Sequence[BinnedLoans],
    test_loans: BinnedLoans,
    is_test: BoolArray,
) -> TrainedModel:
    frozen_models = [
        freeze_model(fitted.family, sample, fit, fitted.calibration, loans)
        for sample, fit, loans in zip(samples, fitted.fits, full_samples, strict=True)
    ]
    evaluated_model, stored_model = frozen_models[0], frozen_models[-1]
    development, loans = full_samples[0], samples[-1].project_loans(full_samples[-1])
    known_rows = slice((~is_test).sum())
    holdout_log_odds = np.empty(len(is_test))
    holdout_log_odds[is_test] = predict_in_chunks(evaluated_model, samples[0].project_loans(test_loans).cells)
    holdout_log_odds[~is_test] = fitted.holdout_log_odds[known_rows]
    details = {
        **fitted.tuning,
        **fitted.fits[-1].details,
        "calibration_slope": fitted.calibration.slope,
        "age_rule": measure_age_rule(stored_model, samples[-1].layout, loans),
    }
    cv_auc = compute_auc(
        development.bad[known_rows], fitted.holdout_log_odds[known_rows], development.weight[known_rows]
    )
    stored_model = add_score_bands(stored_model, loans)
    keeps_directions = FAMILIES[fitted.family].keeps_directions and stored_model.schema.monotone == "auto"
    reversals = measure_reversals(stored_model, samples[-1], test_loans)
    return TrainedModel(
        fitted.family,
        stored_model,
        holdout_log_odds[is_test],
        holdout_log_odds,
        cv_auc,
        fitted.seconds,
        details,
        keeps_directions,
        reversals,
    )

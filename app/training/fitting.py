"""Tune and calibrate model families by cross-validation, and fit them on full samples."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from app.errors import InvalidInput
from app.estimators.calibration import AffineTransform, fit_calibration
from app.estimators.families import FAMILIES, FitResult, TuningResult
from app.features.binned_loans import PARTITION_COUNT, BinnedLoans, draw_subsample
from app.features.cells import CellLayout
from app.features.sample import Fold, TrainingSample
from app.schema.arrays import FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.validation import StrictModel
from app.training.freezing import freeze_model, predict_in_chunks
from app.training.splits import assign_stratified_folds

Task = tuple[str, Callable[[], Any]]  # the progress message, and the function to run
TaskRunner = Callable[[Sequence[Task]], list[Any]]

MAX_FIVE_FOLD_LOANS = 5000  # larger samples use three folds
MAX_FOLD_LOANS = 150_000


@dataclass(frozen=True)
class FittedFamily:
    family: str
    calibration: AffineTransform
    holdout_log_odds: FloatArray  # (development loans,) out-of-fold log-odds
    fits: list[FitResult]  # one per full sample
    tuning: dict[str, Any]
    seconds: float  # CPU time, over all the family's fits


def bin_loans(layout: CellLayout, dataset: Dataset, seed: int, max_count: int | None = None) -> BinnedLoans:
    """Bin every loan, or only those that `BinnedLoans.subsample` would draw for `max_count`."""
    partition = assign_stratified_folds(dataset.bad, dataset.groups, PARTITION_COUNT, seed + 1)
    rows, weight = draw_subsample(dataset.bad, dataset.weight, max_count or len(dataset.bad), seed)
    return BinnedLoans(layout.locate_cells(dataset.values[rows]), dataset.bad[rows], weight, partition[rows])


def build_development_sample(layout: CellLayout, dataset: Dataset, seed: int) -> tuple[BinnedLoans, IntArray]:
    """Return the binned loans, and the fold index (loans,) of each."""
    fold_count = 5 if len(dataset.bad) <= MAX_FIVE_FOLD_LOANS else 3
    fold_indices = assign_stratified_folds(dataset.bad, dataset.groups, fold_count, seed)
    return bin_loans(layout, dataset, seed), fold_indices


def fit_families(
    layout: CellLayout,
    development: BinnedLoans,
    fold_indices: IntArray,
    full_samples: Sequence[BinnedLoans],
    settings: Mapping[str, StrictModel],
    seed: int,
    run_stage: TaskRunner,
) -> tuple[list[FittedFamily], list[TrainingSample]]:
    """Tune and calibrate each family on the folds of `development`, and fit it on each of `full_samples`.

    `fold_indices` is (development loans,). `run_stage` is called exactly three times.
    """
    holdout_masks = [fold_indices == fold for fold in np.unique(fold_indices)]
    training_sets = [
        development.take(~is_holdout).subsample(MAX_FOLD_LOANS, seed) for is_holdout in holdout_masks
    ]
    if not all(np.bincount(loans.bad, loans.weight, 2).all() for loans in training_sets):
        raise InvalidInput("Too few ids have a bad loan, or too few a good one, to validate a model.")
    # Families are imported here, before any thread starts. The slowest go first.
    fit_functions = {family: FAMILIES[family].fit for family in reversed(list(settings))}
    tuners = {family: tune for family in fit_functions if (tune := FAMILIES[family].tune)}
    samples = run_stage(
        [
            ("Binning", partial(TrainingSample.from_loans, layout, loans, seed))
            for loans in (*full_samples, *training_sets)
        ]
    )
    samples, fold_samples = samples[: len(full_samples)], samples[len(full_samples) :]
    folds = [
        Fold(sample, sample.project_loans(development.take(is_holdout)))
        for sample, is_holdout in zip(fold_samples, holdout_masks, strict=True)
    ]

    def build_fit_tasks(family: str, family_settings: StrictModel) -> list[Task]:
        fit = fit_functions[family]
        functions: list[Callable[[], Any]] = [
            partial(_time_call, fit, sample, family_settings) for sample in samples
        ]
        functions += [
            partial(_time_call, _predict_holdout, family, fit, family_settings, fold, training_loans)
            for fold, training_loans in zip(folds, training_sets, strict=True)
        ]
        return [(f"Fitting {family}", function) for function in functions]

    # Families without `tune` are fitted in parallel with the tuning of the others.
    untuned_families = [family for family in fit_functions if family not in tuners]
    tuning_tasks = [
        (f"Tuning {family}", partial(_time_call, tune, folds, settings[family]))
        for family, tune in tuners.items()
    ]
    untuned_tasks = [
        task for family in untuned_families for task in build_fit_tasks(family, settings[family])
    ]
    results = iter(run_stage([*tuning_tasks, *untuned_tasks]))
    tuning_results = {family: next(results) for family in tuners}
    tuned_tasks = [
        task for family in tuners for task in build_fit_tasks(family, tuning_results[family][0].settings)
    ]
    results = iter([*results, *run_stage(tuned_tasks)])

    fitted_by_family = {}
    for family in [*untuned_families, *tuners]:
        tuning_result, seconds = tuning_results.get(family, (TuningResult(settings[family], {}), 0.0))
        outputs, durations = zip(*(next(results) for _ in (*samples, *folds)), strict=True)
        holdout_risk = np.empty(len(development))
        for is_holdout, fold_risk in zip(holdout_masks, outputs[len(samples) :], strict=True):
            holdout_risk[is_holdout] = fold_risk
        calibration = fit_calibration(holdout_risk, development.bad, development.weight)
        details = {"settings": tuning_result.settings.model_dump(), **tuning_result.details}
        full_fits = list(outputs[: len(samples)])
        fitted_by_family[family] = FittedFamily(
            family, calibration, calibration.apply(holdout_risk), full_fits, details, seconds + sum(durations)
        )
    return [fitted_by_family[family] for family in settings], samples


def _time_call[T](function: Callable[..., T], *arguments: Any) -> tuple[T, float]:
    """Return the result of `function(*arguments)`, and its CPU time in seconds."""
    start_time = time.thread_time()
    return function(*arguments), time.thread_time() - start_time


def _predict_holdout(
    family: str,
    fit: Callable[[TrainingSample, Any], FitResult],
    settings: StrictModel,
    fold: Fold,
    training_loans: BinnedLoans,
) -> FloatArray:
    """Fit on `fold.sample`, and return the uncalibrated log-likelihood ratios (hold-out loans,)."""
    model = freeze_model(
        family, fold.sample, fit(fold.sample, settings), AffineTransform(1.0, 0.0), training_loans
    )
    return predict_in_chunks(model, fold.holdout.cells)

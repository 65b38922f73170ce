"""A run's stored hold-out predictions, which let two runs' models be compared out of sample for both."""

import io
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import batched
from typing import NamedTuple

import numpy as np

from app.errors import DamagedArtifact, InvalidInput
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.normaliser import Normaliser
from app.schema.spec import Spec
from app.services.context import Context
from app.services.registry.deployments import find_deployment
from app.services.registry.loading import get_version_run, load_model
from app.services.subprocesses import run_in_subprocess
from app.storage import files, outcomes, registry
from app.storage.database import Connection
from app.storage.registry import RunRow
lazy from app.intake.datasets import matching, serialization
lazy from app.intake.datasets.applications import read_applications
lazy from app.intake.datasets.loan_dataset import LoanDataset
lazy from app.training.run import TrainingRun

_MIN_RETAINED_SHARE = 0.99  # of a run's loans, for its stored data to count as complete
_LOOKUP_BATCH_SIZE = 2000


class LoanOverlap(NamedTuple):
    """How a run's loans overlap a baseline model's. The order of the fields is stored."""

    loan_count: int
    shared_count: int  # those that the baseline model may have been fitted on
    matched_count: int  # those identified as one particular loan of the baseline model's run
    matched_bad_count: int  # matched, and bad in either run
    relabelled_count: int  # matched, with another label that no recorded outcome explains


@dataclass(frozen=True)
class BaselinePredictions:
    """Another model's log-odds on a run's test rows; NaN where there is none."""

    out_of_sample: FloatArray  # from a fit that had not seen the loan
    stored_model: FloatArray  # from the stored model, whether or not it was fitted on the loan
    overlap: LoanOverlap

    def take_rows(self, rows: BoolArray) -> BaselinePredictions:
        return replace(self, out_of_sample=self.out_of_sample[rows], stored_model=self.stored_model[rows])


@dataclass(frozen=True)
class HoldoutPredictions:
    """Counts, and arrays with one element per test row. Holds no applicant's values."""

    test_rows: IntArray  # indices in the run's stored training data
    test_log_odds: dict[str, FloatArray]  # by family, from the fit that had not seen those rows
    bad: BoolArray
    weight: FloatArray
    baselines: dict[int, BaselinePredictions]  # by version

    @classmethod
    def build_empty(cls, family: str) -> HoldoutPredictions:
        return cls(np.empty(0, np.intp), {family: np.empty(0)}, np.empty(0, np.bool_), np.empty(0), {})

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        arrays = {"test_rows": self.test_rows, "bad": self.bad, "weight": self.weight, **self.test_log_odds}
        for version, baseline in self.baselines.items():
            arrays[f"{version}.out_of_sample"] = baseline.out_of_sample
            arrays[f"{version}.stored_model"] = baseline.stored_model
            arrays[f"{version}.overlap"] = np.array(baseline.overlap)
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> HoldoutPredictions:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            # Release 0.1.0 stored a baseline, without its overlap, under the bare version. It is recomputed.
            arrays = {name: archive[name] for name in archive if not name.isdigit()}
        test_rows, bad, weight = (arrays.pop(name) for name in ("test_rows", "bad", "weight"))
        baselines = {
            int(version): BaselinePredictions(
                arrays.pop(f"{version}.out_of_sample"),
                arrays.pop(f"{version}.stored_model"),
                LoanOverlap(*arrays.pop(f"{version}.overlap").tolist()),
            )
            for version in {name.partition(".")[0] for name in arrays if "." in name}
        }
        return cls(test_rows, arrays, bad, weight, baselines)

    def drop_loans(self, row_indices: Collection[int]) -> HoldoutPredictions:
        """Return the predictions realigned to the stored data after erasing the loans at `row_indices`."""
        is_retained = ~np.isin(self.test_rows, list(row_indices))
        rows = self.test_rows[is_retained]
        return HoldoutPredictions(
            rows - np.searchsorted(sorted(row_indices), rows),
            {family: log_odds[is_retained] for family, log_odds in self.test_log_odds.items()},
            self.bad[is_retained],
            self.weight[is_retained],
            {version: baseline.take_rows(is_retained) for version, baseline in self.baselines.items()},
        )


def _read_holdout_predictions(connection: Connection, run: RunRow) -> HoldoutPredictions:
    return HoldoutPredictions.from_bytes(files.load_file(connection, run.evidence_file))


def load_run(context: Context, product: str, version: int) -> tuple[RunRow, LoanDataset, HoldoutPredictions]:
    """Read both files through one run row, so that an erasure cannot misalign their row indices."""
    with context.database.read() as connection:
        run = get_version_run(connection, product, version)
        content = files.load_file(connection, run.data_file)
        predictions = _read_holdout_predictions(connection, run)
    loans = serialization.deserialize_loans(content, Spec.model_validate(run.spec), for_training=False)
    return run, loans, predictions


def load_training_loans(context: Context, product: str, version: int) -> LoanDataset:
    """Load the training loans of model `version`, except those since erased or purged."""
    return load_run(context, product, version)[1]


def load_holdout_predictions(context: Context, product: str, version: int) -> HoldoutPredictions:
    with context.database.read() as connection:
        return _read_holdout_predictions(connection, get_version_run(connection, product, version))


def _find_new_loans(loans: LoanDataset, run: RunRow, run_loans: LoanDataset) -> BoolArray:
    """Return which of `loans` the models of `run` were not fitted on."""
    is_new = (
        ~matching.find_shared_loans(loans, run_loans)
        if len(run_loans.row_numbers)
        else np.ones(len(loans.row_numbers), np.bool_)
    )
    if len(run_loans.row_numbers) >= _MIN_RETAINED_SHARE * run.loan_count:
        return is_new
    # Purged loans cannot be matched, so only loans that postdate the run are certainly new.
    days = loans.dataset.days
    is_later: BoolArray = loans.origins.is_logged if days is None else days > run.created_at.toordinal()
    return is_new & is_later


def _score_test_rows(
    context: Context, product: str, version: int, loans: LoanDataset, test_rows: IntArray
) -> FloatArray:
    """Return the log-odds of model `version`, with NaN for each row that it cannot read."""
    model = load_model(context, product, version).model
    log_odds: FloatArray = np.full(len(loans.row_numbers), np.nan)
    is_test = np.isin(np.arange(len(log_odds)), test_rows)
    feature_names = [model.schema.fields[column].name for column in model.schema.scored_input_indices]
    # Skip the model if `loans` lacks one of its features: missing values would lower its AUC.
    if is_test.any() and all(map(loans.canonical_table.find_column, feature_names)):
        with suppress(InvalidInput):
            matrix = read_applications(
                loans.canonical_table.take(is_test), Normaliser(model.schema), allow_missing=True
            )
            is_valid = matrix.is_valid
            if is_valid.any():
                log_odds[np.flatnonzero(is_test)[is_valid]] = model.predict_log_odds(matrix.values[is_valid])
    return log_odds[test_rows]


def _count_recorded_labels(context: Context, product: str, loans: LoanDataset, rows: IntArray) -> int:
    """Count the loans among `rows` whose label is the outcome recorded for their application id."""
    labels = dict(zip(loans.origins.application_ids.gather(rows), loans.dataset.bad[rows], strict=True))
    with context.database.read() as connection:
        return sum(
            outcome.label == bool(labels[outcome.application_id])
            for application_ids in batched(filter(None, labels), _LOOKUP_BATCH_SIZE, strict=False)
            for outcome in outcomes.list_outcomes(connection, product, application_ids)
        )


def _predict_baseline(
    context: Context, product: str, baseline_version: int, loans: LoanDataset, test_rows: IntArray
) -> BaselinePredictions:
    run, baseline_loans, predictions = load_run(context, product, baseline_version)
    with context.database.read() as connection:
        family = registry.get_model(connection, product, baseline_version).family
    indices = matching.match_loans(loans, baseline_loans)
    matched_rows = np.flatnonzero(indices != matching.UNMATCHED)
    is_new = _find_new_loans(loans, run, baseline_loans) & (indices == matching.UNMATCHED)

    baseline_held_out = np.full(len(baseline_loans.row_numbers), np.nan)
    baseline_held_out[predictions.test_rows] = predictions.test_log_odds[family]
    held_out = np.full(len(loans.row_numbers), np.nan)
    held_out[matched_rows] = baseline_held_out[indices[matched_rows]]
    stored_model = _score_test_rows(context, product, baseline_version, loans, test_rows)

    bad, baseline_bad = loans.dataset.bad[matched_rows], baseline_loans.dataset.bad[indices[matched_rows]]
    relabelled_rows = matched_rows[bad != baseline_bad]
    overlap = LoanOverlap(
        loan_count=len(loans.row_numbers),
        shared_count=int((~is_new).sum()),
        matched_count=len(matched_rows),
        matched_bad_count=int((bad | baseline_bad).sum()),
        relabelled_count=len(relabelled_rows)
        - _count_recorded_labels(context, product, loans, relabelled_rows),
    )
    out_of_sample = np.where(is_new[test_rows], stored_model, held_out[test_rows])
    return BaselinePredictions(out_of_sample, stored_model, overlap)


def build_holdout_predictions(
    context: Context, product: str, loans: LoanDataset, run: TrainingRun
) -> HoldoutPredictions:
    """Score the live model too while `loans` is in memory, so that a promotion need not load the loans."""
    with context.database.read() as connection:
        product_row = registry.find_product(connection, product)
    rows, dataset, baselines = run.test_rows, loans.dataset, {}
    if product_row and (deployment := find_deployment(product_row)):
        live_version = deployment.model_version
        with suppress(DamagedArtifact):  # a damaged live model must not block retraining
            baselines[live_version] = _predict_baseline(context, product, live_version, loans, rows)
    test_log_odds = {model.family: model.test_log_odds for model in run.models}
    return HoldoutPredictions(rows, test_log_odds, dataset.bad[rows], dataset.weight[rows], baselines)


def _predict_baseline_on_stored_loans(
    context: Context, product: str, version: int, baseline_version: int
) -> BaselinePredictions:
    _, loans, predictions = load_run(context, product, version)
    return _predict_baseline(context, product, baseline_version, loans, predictions.test_rows)


class _BaselineKey(NamedTuple):
    """Everything that baseline predictions depend on."""

    product: str
    version: int
    baseline_version: int
    prediction_file_ids: tuple[str, str]  # of both runs; an erasure or a purge replaces these files


@lru_cache(maxsize=8)
def _predict_baseline_cached(context: Context, key: _BaselineKey) -> BaselinePredictions:
    """Predict with a baseline model that went live after the run of `key.version`."""
    arguments = key.product, key.version, key.baseline_version
    return run_in_subprocess(context, _predict_baseline_on_stored_loans, *arguments)  # it loads polars


def get_baseline_predictions(
    context: Context, product: str, version: int, predictions: HoldoutPredictions, baseline_version: int
) -> BaselinePredictions:
    """Return the predictions of `baseline_version` on the test rows in `predictions` of model `version`."""
    with context.database.read() as connection:
        run, baseline_run = (
            get_version_run(connection, product, number) for number in (version, baseline_version)
        )
        family = registry.get_model(connection, product, baseline_version).family
    if run.id == baseline_run.id:
        log_odds, loan_count = predictions.test_log_odds[family], run.loan_count
        overlap = LoanOverlap(loan_count, loan_count, loan_count, run.summary["bad"], relabelled_count=0)
        return BaselinePredictions(log_odds, np.full(len(log_odds), np.nan), overlap)
    if baseline_version in predictions.baselines:
        return predictions.baselines[baseline_version]
    file_ids = run.evidence_file, baseline_run.evidence_file
    key = _BaselineKey(product, run.champion, baseline_version, file_ids)
    return _predict_baseline_cached(context, key)

"""Fit one family, or only the directions or bins, on a whole dataset, without a test set."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from app.features.bin_rows import BinRow, build_bin_rows
from app.features.binned_loans import count_cells
from app.features.binning import BADS, GOODS
from app.features.cells import CellLayout
from app.features.sample import MAX_SCREENED_LOANS, TrainingSample, screen_fields
from app.features.value_counts import ValueCounts
from app.schema.dataset import Dataset
from app.schema.directions import FieldDirections
from app.schema.fields import Schema
from app.training.fitting import bin_loans, build_development_sample, fit_families
from app.training.options import TrainOptions, check_options
from app.training.splits import check_sample_size, select_test_set
lazy from app.parallel import limit_blas_threads
lazy from app.scoring.model import Model
lazy from app.training.freezing import add_score_bands, freeze_model

_DEFAULT_OPTIONS = TrainOptions()


@dataclass(frozen=True)
class BinningTable:
    field: str
    iv: float
    bins: list[BinRow]  # non-empty bins only


def fit_model(
    dataset: Dataset, family: str, settings: Mapping[str, object] | None = None, seed: int = 0
) -> Model:
    """Tune and calibrate on folds, then fit on every loan, all in the calling thread."""
    settings_by_family = check_options(TrainOptions((family,), seed, {family: settings or {}}))
    check_sample_size(dataset)
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    loans, fold_indices = build_development_sample(layout, dataset, seed)
    with limit_blas_threads():
        (fitted,), (sample,) = fit_families(
            layout,
            loans,
            fold_indices,
            [loans],
            settings_by_family,
            seed,
            lambda tasks: [task() for _, task in tasks],
        )
        model = freeze_model(family, sample, fitted.fits[0], fitted.calibration, loans)
        return add_score_bands(model, sample.project_loans(loans))


def select_fitted_loans(dataset: Dataset, options: TrainOptions) -> Dataset:
    """Return the loans that a run's stored models are fitted on. Raise if `options.test_from` cannot apply."""
    if options.refit and not options.test_from:
        return dataset
    is_test, _ = select_test_set(dataset, options.seed, options.test_from)
    return dataset if options.refit else dataset.take(~is_test)


def resolve_directions(dataset: Dataset, options: TrainOptions = _DEFAULT_OPTIONS) -> FieldDirections:
    """Return the directions and excluded fields that the stored models of a run with `options` would have."""
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    loans = bin_loans(layout, select_fitted_loans(dataset, options), options.seed, MAX_SCREENED_LOANS)
    return screen_fields(layout, loans, options.seed)[1]


def build_binning_tables(dataset: Dataset, options: TrainOptions = _DEFAULT_OPTIONS) -> list[BinningTable]:
    """Return each scored field's bins, equal to those of the stored scorecard of a run with `options`."""
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    loans = bin_loans(layout, select_fitted_loans(dataset, options), options.seed)
    sample = TrainingSample.from_loans(layout, loans, options.seed)
    layout, loans = sample.layout, sample.project_loans(loans)
    weighted_counts = count_cells(layout, loans).sum(axis=0)
    tables = []
    for field_index, (field_cells, bins) in enumerate(zip(layout.fields, sample.bins, strict=True)):
        cell_slice = layout.grid.get_field_slice(field_index)
        bad_cells = loans.cells[loans.bad, field_index] - cell_slice.start
        bad_counts = np.bincount(bad_cells, minlength=len(bins.bin_by_cell))
        rows = build_bin_rows(field_cells, bins, bad_counts, weighted_counts[[GOODS, BADS], cell_slice])
        information_value = float(bins.information_values.sum())
        tables.append(
            BinningTable(field_cells.field.name, information_value, [row for row in rows if row.loans])
        )
    return tables


def iter_value_counts(dataset: Dataset, options: TrainOptions) -> Iterator[ValueCounts]:
    """Yield the value counts of each feature, on the loans that the stored models of a run are fitted on."""
    # With these keys, screening keeps every field and gives it the direction that the data shows.
    keys = {"edges": None, "groups": (), "monotone": "none"}
    fields = tuple(field.model_copy(update=keys) for field in dataset.schema.fields)
    layout = CellLayout.from_values(Schema(fields=fields, monotone=dataset.schema.monotone), dataset.values)
    fitted = select_fitted_loans(dataset, options)
    screened_loans = bin_loans(layout, fitted, options.seed, MAX_SCREENED_LOANS)
    sums, squares = (np.bincount(fitted.bad, weight, 2) for weight in (fitted.weight, fitted.weight**2))
    good_scale, bad_scale = (sums / squares).tolist()
    class_weights = (~fitted.bad, fitted.bad, fitted.weight * ~fitted.bad, fitted.weight * fitted.bad)
    for column, cells in zip(
        dataset.schema.feature_indices, screen_fields(layout, screened_loans, options.seed)[0], strict=True
    ):
        amounts = dataset.values[:, column]
        if cells.field.blank_value is not None:
            amounts = np.nan_to_num(amounts, nan=cells.field.blank_value)
        amounts = amounts[~np.isnan(amounts) & ~np.isin(amounts, cells.field.special)]
        extremes = (float(amounts.min()), float(amounts.max())) if len(amounts) else (0.0, 0.0)
        values, value_indices = np.unique(fitted.values[:, column], return_inverse=True)
        counts = np.stack([np.bincount(value_indices, weight) for weight in class_weights], dtype=np.float64)
        is_auto = dataset.schema.monotone == "auto"
        yield ValueCounts(cells, is_auto, extremes, (good_scale, bad_scale), values, counts)

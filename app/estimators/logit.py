"""The scorecard family: logistic regression on WoE, and its dummy, principal-component and combined variants."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from app.estimators.calibration import remove_prior
from app.estimators.families import FitResult, check_frozen_scorer
from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.logistic import add_intercept, compute_regression_statistics, fit_logistic_regression
from app.estimators.schemas import SelectionStep
from app.estimators.settings import LogitSettings
from app.estimators.stepwise import StepwiseSelector
from app.features.binned_loans import BinnedLoans
from app.features.binning import LOANS
from app.features.labels import format_bin_label
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray

MAX_DESIGN_ELEMENTS = 4_000_000  # loans times terms
MIN_SUBSAMPLE_SIZE = 10_000
DUMMIES_PER_FIELD = 5


@dataclass(frozen=True)
class Term:
    """A regression column that is additive over fields and increases as risk decreases."""

    name: str
    column: FloatArray  # (loans,) the values for fitting
    table: FloatArray  # (cells,) the values for scoring
    is_forced: bool = False


@dataclass(frozen=True)
class LogitFit:
    log_odds: Term
    base: float
    details: dict[str, Any]


def fit(sample: TrainingSample, settings: LogitSettings) -> FitResult:
    terms_per_field = 1 if settings.variant in ("woe", "components") else DUMMIES_PER_FIELD
    loans = sample.subsample(
        max(MAX_DESIGN_ELEMENTS // (len(sample.bins) * terms_per_field), MIN_SUBSAMPLE_SIZE)
    )
    if settings.variant == "components":
        logit_fit = _fit_principal_components(sample, loans, settings.components)
    elif settings.variant == "combined":
        woe_fit, dummy_fit = (
            _fit_selected_terms(build_terms(sample, loans), sample, loans, settings)
            for build_terms in (_build_woe_terms, _build_dummy_terms)
        )
        forecasts = [
            Term(name, -variant_fit.log_odds.column, -variant_fit.log_odds.table)
            for name, variant_fit in (("WoE logit", woe_fit), ("dummy logit", dummy_fit))
        ]
        logit_fit = _fit_selected_terms(
            forecasts, sample, loans, settings.model_copy(update={"selection": "none"})
        )
    else:
        terms = (_build_woe_terms if settings.variant == "woe" else _build_dummy_terms)(sample, loans)
        logit_fit = _fit_selected_terms(terms, sample, loans, settings)
    # High-cardinality fields are fitted on cross-fitted values, which differ from the table's.
    if not any(field_cells.is_high_cardinality for field_cells in sample.layout.fields):
        check_frozen_scorer(
            logit_fit.log_odds.table.take(loans.cells[:200]).sum(axis=1), logit_fit.log_odds.column[:200]
        )
    return FitResult(
        AdditiveScorer(logit_fit.log_odds.table, logit_fit.base),
        remove_prior(loans.bad, loans.weight),
        logit_fit.details,
    )


def _sort_by_information_value(sample: TrainingSample) -> list[int]:
    return sorted(
        range(len(sample.bins)), key=lambda field_index: -sample.bins[field_index].information_values.sum()
    )


def _build_woe_terms(sample: TrainingSample, loans: BinnedLoans) -> list[Term]:
    columns, field_by_cell = sample.woe.encode(loans).T, sample.layout.grid.field_by_cell
    return [
        Term(
            sample.layout.fields[field_index].field.name,
            columns[field_index],
            np.where(field_by_cell == field_index, sample.woe.table, 0),
            sample.layout.fields[field_index].field.force,
        )
        for field_index in _sort_by_information_value(sample)
    ]


def _build_dummy_terms(sample: TrainingSample, loans: BinnedLoans) -> list[Term]:
    """Build one dummy per increase in WoE, so that no bin can score above a bin with a higher WoE."""
    terms = []
    for field_index, woe_term in zip(
        _sort_by_information_value(sample), _build_woe_terms(sample, loans), strict=True
    ):
        field_cells, bins = sample.layout.fields[field_index], sample.bins[field_index]
        if field_cells.is_high_cardinality:
            terms.append(woe_term)
            continue
        populated_bins = np.flatnonzero(bins.counts[LOANS])
        for bin_index in populated_bins[np.unique(bins.woe[populated_bins], return_index=True)[1][1:]]:
            is_in_field = sample.layout.grid.field_by_cell == field_index
            table = 1.0 * is_in_field * (woe_term.table >= bins.woe[bin_index])
            label = format_bin_label(field_cells, np.flatnonzero(bins.bin_by_cell == bin_index))
            name = f"{woe_term.name}: {label} or safer"
            terms.append(Term(name, table.take(loans.cells[:, field_index]), table, woe_term.is_forced))
    return terms


def _build_design_matrix(terms: list[Term], loans: BinnedLoans) -> FloatArray:
    return add_intercept(np.array([term.column for term in terms]).reshape(len(terms), len(loans)))


def _fit_selected_terms(
    terms: list[Term], sample: TrainingSample, loans: BinnedLoans, settings: LogitSettings
) -> LogitFit:
    names = [term.name for term in terms]
    forced_rows = [row for row, term in enumerate(terms, start=1) if term.is_forced]
    selector = StepwiseSelector(
        _build_design_matrix(terms, loans), loans.bad, loans.weight, names, settings.criterion, forced_rows
    )
    selector.run(settings.selection)
    return _fit_terms([terms[row - 1] for row in selector.selected_rows[1:]], sample, loans, selector.steps)


def _fit_terms(
    terms: list[Term], sample: TrainingSample, loans: BinnedLoans, steps: list[SelectionStep]
) -> LogitFit:
    design = _build_design_matrix(terms, loans)
    statistics = compute_regression_statistics(design, loans.bad, loans.weight, [term.name for term in terms])
    base, *slopes = (row["coefficient"] for row in statistics["terms"])
    table = sum((slope * term.table for slope, term in zip(slopes, terms, strict=True)), 0 * sample.woe.table)
    return LogitFit(Term("", np.array(slopes) @ design[1:], table), base, {**statistics, "steps": steps})


def _fit_principal_components(sample: TrainingSample, loans: BinnedLoans, component_count: int) -> LogitFit:
    """Regress on the leading components of the WoE columns, dropping fields until no implied slope is positive."""
    terms = [term for term in _build_woe_terms(sample, loans) if np.ptp(term.column) > 0]
    steps: list[SelectionStep] = []
    while terms:
        columns = _build_design_matrix(terms, loans)[1:]
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(columns, aweights=loans.weight)))
        axes = axes[:, variances > 1e-9 * variances[-1]].T[::-1][:component_count]
        axes *= np.where(axes.sum(axis=1) < 0, -1, 1)[:, None]
        slopes = (
            fit_logistic_regression(add_intercept(axes @ columns), loans.bad, loans.weight).coefficients[1:]
            @ axes
        )
        if slopes.max() <= 0:
            tables = np.array([term.table for term in terms])
            terms = [
                Term(f"component {number}", axis @ columns, axis @ tables)
                for number, axis in enumerate(axes, start=1)
            ]
            break
        steps.append(
            {"action": "drop for its sign", "term": terms.pop(slopes.argmax()).name, "criterion": None}
        )
    return _fit_terms(terms, sample, loans, steps)

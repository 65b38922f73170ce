"""The training sample's distributions, stored with a model for cutoffs and monitoring. It holds no rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from app.anonymity import MIN_SHARED_LOANS, anonymise_edges, anonymise_quantiles, flag_rare_values
from app.clock import get_current_time
from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.schema.fields import Field
from app.statistics.fairness import AGE_EDGES, convert_birth_dates_to_ages, is_birth_date

VALUE_BINS = 10
MISSING_BIN = VALUE_BINS
UNSEEN_BIN = VALUE_BINS + 1
BIN_COUNT = VALUE_BINS + 2
RISK_EDGES = np.arange(-200, 101) / 20  # of log-odds; finer than any band that is shown
RISK_BIN_COUNT = len(RISK_EDGES) + 1
_LOG_ODDS_DECIMALS = 3
_MAX_AGE = 130
_BIRTH_DATE_LEVELS = np.inf  # stored in model files
_MAX_SCORED_ROWS = 5000


def compute_risk_histogram(log_odds: FloatArray, weight: FloatArray | None = None) -> FloatArray:
    return np.bincount(np.searchsorted(RISK_EDGES, log_odds), weight, RISK_BIN_COUNT).astype(np.float64)


def _compute_bin_edges(field: Field, values: FloatArray) -> list[float]:
    if field.type == "category":  # the most frequent levels have a bin each, and the rest share the last
        return [float(code) for code in range(1, min(len(field.levels), VALUE_BINS))]
    present = np.sort(values[~np.isnan(values)])
    is_in_years = field.type == "number" and AGE_EDGES[0] / 2 < (field.typical or 0) < _MAX_AGE
    if is_birth_date(field) or (field.protected_as == "age" and is_in_years):
        return list(AGE_EDGES)
    distinct = np.unique(present)
    if len(distinct) > VALUE_BINS:
        deciles = anonymise_quantiles(np.arange(1, VALUE_BINS) * (len(present) - 1) // VALUE_BINS, present)
        # Where one value fills several deciles, it gets a bin of its own.
        next_indices = np.searchsorted(distinct, deciles[1:][deciles[1:] == deciles[:-1]], side="right")
        next_values = distinct[np.minimum(next_indices, len(distinct) - 1)]
        distinct = np.unique([distinct[0], *deciles, *anonymise_edges(next_values, present)])
    edges = distinct[1:VALUE_BINS]
    return [float(edge) for edge in edges[~flag_rare_values(edges, present)]]


@dataclass(frozen=True)
class Baseline:
    edges: FloatArray  # (fields, VALUE_BINS - 1): bins are closed on the left; unused edges are infinite
    # (fields,): the number of levels of a category; infinite for a date of birth, whose edges are ages; else NaN
    levels: FloatArray
    counts: FloatArray  # (fields, BIN_COUNT)
    effective_rows: float  # an unweighted sample of this size would be as precise
    log_odds: FloatArray  # each distinct held-out risk, rounded, with the weight of goods and bads at it
    good: FloatArray
    bad: FloatArray
    # (1 or 2, RISK_BIN_COUNT): histograms over RISK_EDGES of the held-out log-odds, then of the stored model's
    risk_histograms: FloatArray
    # (fields, BIN_COUNT): the weight of bad loans; NaN in a bin so small that it would disclose a loan's outcome
    bad_counts: FloatArray | None = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, held_out_log_odds: FloatArray) -> Baseline:
        fields, weight = dataset.schema.fields, dataset.weight
        edges = np.full((len(fields), VALUE_BINS - 1), np.inf)
        for column, field in enumerate(fields):
            field_edges = _compute_bin_edges(field, dataset.values[:, column])
            edges[column, : len(field_edges)] = field_edges
        levels = np.array(
            [len(field.levels) if field.type == "category" else np.nan for field in fields], dtype=np.float64
        )
        birth_date_columns = [column for column, field in enumerate(fields) if is_birth_date(field)]
        levels[birth_date_columns] = _BIRTH_DATE_LEVELS
        bins = _assign_bins(_convert_to_ages(dataset.values, birth_date_columns, dataset.days), edges, levels)
        for column in np.flatnonzero(np.isfinite(levels) & (levels > VALUE_BINS)).tolist():
            # Levels that would be rare without one loan estimate the frequency of unseen levels (Good-Turing).
            _, inverse, level_counts = np.unique(
                dataset.values[:, column], return_inverse=True, return_counts=True
            )
            bins[
                (level_counts[inverse] <= MIN_SHARED_LOANS) & (bins[:, column] == VALUE_BINS - 1), column
            ] = UNSEEN_BIN
        counts = np.array(
            [np.bincount(field_bins, weight, BIN_COUNT) for field_bins in bins.T], dtype=np.float64
        )
        bad_counts = np.array(
            [
                np.where(
                    np.bincount(field_bins, minlength=BIN_COUNT) < MIN_SHARED_LOANS,
                    np.nan,
                    np.bincount(field_bins, weight * dataset.bad, BIN_COUNT),
                )
                for field_bins in bins.T
            ]
        )
        effective_rows = float(weight.sum() ** 2 / (weight**2).sum())
        risks = compute_risk_histogram(held_out_log_odds, weight)[None]
        return cls(
            edges,
            levels,
            counts,
            effective_rows,
            *_aggregate_outcomes(dataset, held_out_log_odds),
            risks,
            bad_counts,
        )

    @classmethod
    def build_empty(cls, fields: Sequence[Field], cuts_by_name: Mapping[str, Sequence[float]]) -> Baseline:
        """Return the baseline of a model without past loans. A number's bins end at its `cuts_by_name`."""
        edges, levels = np.full((len(fields), VALUE_BINS - 1), np.inf), np.full(len(fields), np.nan)
        for column, field in enumerate(fields):
            if field.type == "category":
                levels[column] = len(field.levels)
            cuts = (cuts_by_name.get(field.name) or range(1, len(field.levels)))[: VALUE_BINS - 1]
            edges[column, : len(cuts)] = cuts
        counts, no_loans = np.zeros((len(fields), BIN_COUNT)), np.empty(0)
        return cls(edges, levels, counts, 0.0, no_loans, no_loans, no_loans, np.zeros((1, RISK_BIN_COUNT)))

    @property
    def has_loans(self) -> bool:
        """False for a points card that was imported without past loans."""
        return bool(len(self.log_odds))

    def replace_risks(
        self,
        dataset: Dataset,
        held_out_log_odds: FloatArray,
        predict_log_odds: Callable[[FloatArray], FloatArray],
    ) -> Baseline:
        """Return this baseline with another model's risks. `predict_log_odds` is that model's, as stored."""
        log_odds, good, bad = _aggregate_outcomes(dataset, held_out_log_odds)
        sample_rows = np.random.default_rng(0).permutation(len(dataset.bad))[:_MAX_SCORED_ROWS]
        risks = [
            compute_risk_histogram(held_out_log_odds, dataset.weight),
            compute_risk_histogram(
                predict_log_odds(dataset.values[sample_rows]), dataset.weight[sample_rows]
            ),
        ]
        return replace(self, log_odds=log_odds, good=good, bad=bad, risk_histograms=np.array(risks))

    @cached_property
    def _birth_date_columns(self) -> list[int]:
        return [int(column) for column in np.flatnonzero(self.levels == _BIRTH_DATE_LEVELS)]

    def assign_bins(self, values: FloatArray) -> NDArray[np.uint8]:
        """Return the bin of each value, (applications, fields). Each logged decision stores its row."""
        values = values[:, : len(self.edges)]  # without a policy's inputs
        return _assign_bins(_convert_to_ages(values, self._birth_date_columns), self.edges, self.levels)


def _convert_to_ages(values: FloatArray, columns: list[int], days: FloatArray | None = None) -> FloatArray:
    """Return `values` with the dates of birth in `columns` as ages on each row's ordinal day, today by default."""
    if not columns:
        return values
    converted = values.copy()
    as_of_days = get_current_time().date().toordinal() if days is None else days[:, None]
    converted[:, columns] = convert_birth_dates_to_ages(values[:, columns], as_of_days)
    return converted


def _aggregate_outcomes(dataset: Dataset, log_odds: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    distinct, inverse = np.unique(log_odds.round(_LOG_ODDS_DECIMALS), return_inverse=True)
    good, bad = (
        np.bincount(inverse, dataset.weight * is_outcome).astype(np.float64)
        for is_outcome in (~dataset.bad, dataset.bad)
    )
    return distinct, good, bad


def _assign_bins(values: FloatArray, edges: FloatArray, levels: FloatArray) -> NDArray[np.uint8]:
    bins: NDArray[np.uint8] = np.add.reduce(values >= edges.T[:, None, :], dtype=np.uint8)
    bins[np.isnan(values)] = MISSING_BIN
    bins[(values >= levels) | ((values < 0) & (levels >= 0))] = UNSEEN_BIN
    return bins

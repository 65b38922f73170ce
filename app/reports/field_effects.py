"""Partial dependence: a model's mean points as one field is set to each of several values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.anonymity import anonymise_quantiles, anonymise_range, flag_rare_values
from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.schema.fields import Field
from app.scoring.model import Model
from app.statistics.scale import Scale

_MAX_LEVELS = 12
_MAX_DISTINCT_VALUES = 20
_QUANTILES = np.linspace(0.01, 0.99, 12)
_EVEN_STEP_COUNT = 8
_SCORED_ROW_BUDGET = 12_000  # over all fields; bounds the time added to training
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 20, 100


@dataclass(frozen=True)
class FieldEffect:
    """Points are relative to the sampled applicants' mean score with their own values."""

    field: Field
    values: FloatArray  # ascending amounts, or level codes
    points: FloatArray  # one for each of `values`
    unordered_points: dict[str, float]  # of a blank and of each special code, if training has them

    @property
    def point_range(self) -> float:
        return float(np.ptp([*self.points, *self.unordered_points.values()]))


def compute_field_effects(
    model: Model, dataset: Dataset, scale: Scale, columns: Sequence[int]
) -> list[FieldEffect]:
    """Return the effect of each of `columns`, averaged over one weighted, seeded sample of loans."""
    fields = dataset.schema.fields
    grids = [_choose_values(fields[column], dataset.values[:, column]) for column in columns]
    value_count = sum(len(ordered) + len(unordered) for ordered, unordered in grids)
    sample_size = min(max(_SCORED_ROW_BUDGET // max(value_count, 1), _MIN_SAMPLE_SIZE), _MAX_SAMPLE_SIZE)
    probabilities = dataset.weight / dataset.weight.sum()
    sample = dataset.values[np.random.default_rng(0).choice(len(probabilities), sample_size, p=probabilities)]
    mean_log_odds = model.predict_log_odds(sample).mean()
    effects = []
    for column, (ordered, unordered) in zip(columns, grids, strict=True):
        values = np.append(ordered, list(unordered.values()))
        rows = np.tile(sample, (len(values), 1))
        rows[:, column] = np.repeat(values, sample_size)
        log_odds = model.predict_log_odds(rows).reshape(len(values), sample_size).mean(axis=1)
        points, unordered_points = np.split(
            (mean_log_odds - log_odds) * scale.points_per_log_odds, [len(ordered)]
        )
        named_points = dict(zip(unordered, unordered_points.tolist(), strict=True))
        effects.append(FieldEffect(fields[column], ordered, points, named_points))
    return effects


def _choose_values(field: Field, training_values: FloatArray) -> tuple[FloatArray, dict[str, float]]:
    """Return the values to plot, and by name the blank and special codes that occur in training."""
    is_blank = np.isnan(training_values)
    unordered = {"Blank": np.nan} if is_blank.any() else {}
    if field.type == "category":
        return np.arange(min(len(field.levels), _MAX_LEVELS), dtype=np.float64), unordered
    unordered |= {f"Code {code:.15g}": code for code in field.special if (training_values == code).any()}
    amounts = np.sort(training_values[~is_blank & ~np.isin(training_values, field.special)])
    distinct_values, first_indices = np.unique(amounts, return_index=True)
    if len(distinct_values) <= _MAX_DISTINCT_VALUES:
        shared_values = distinct_values[~flag_rare_values(distinct_values, amounts)]
        return np.union1d(shared_values, anonymise_range(amounts) if len(amounts) else ()), unordered
    indices = (_QUANTILES * len(amounts)).astype(np.intp)
    if amounts[indices[0]] == amounts[indices[-1]]:  # nearly every loan has the same value
        indices = first_indices[(_QUANTILES * len(first_indices)).astype(np.intp)]
    quantiles = anonymise_quantiles(indices, amounts)
    even_steps = np.linspace(quantiles.min(), quantiles.max(), _EVEN_STEP_COUNT)
    return np.union1d(quantiles, even_steps.round() if field.whole else even_steps), unordered

"""Reject inference by Bound and Collapse: from loans with known outcomes to a sample of all applicants."""

from dataclasses import dataclass, replace

import numpy as np

from app.errors import InvalidInput
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.fields import Schema
from app.scoring.model import Model
from app.statistics.scale import Scale, compute_pd
from app.training.options import TrainOptions
from app.training.reject_bands import RejectBand, build_reject_bands, serialize_reject_band
from app.training.run import TrainingRun, train_models
from app.training.schemas import (
    RejectInferenceRates,
    RejectInferenceShift,
    RejectInferenceSummary,
)
from app.training.single_model import fit_model
from app.training.splits import check_sample_size, select_test_set

# A field is assumed to be filled in at booking if its missing rate among rejects exceeds that among loans
# by more than this fraction of the loans' non-missing rate.
MAX_EXCESS_MISSING_RATE = 0.25
_DONOR_NEIGHBOUR_COUNT = 10  # on each side


@dataclass(frozen=True)
class RejectInference:
    known: Dataset
    inferred: Dataset  # each reject as a bad loan and as a good one, with weights that add up to 1
    reject_count: int
    bands: list[RejectBand]  # riskiest first
    notes: list[str]
    options: TrainOptions

    def summarise(self, run: TrainingRun, scale: Scale, cutoff: int) -> RejectInferenceSummary:
        """Refit the champion's family without the rejects, and report the bands and the score shift."""
        baseline = train_models(self.known, replace(self.options, families=(run.champion,))).models[0].model
        champion = next(trained.model for trained in run.models if trained.family == run.champion)
        return {
            "rejects": self.reject_count,
            "bands": [serialize_reject_band(band, scale) for band in self.bands],
            "moved": self._measure_score_shift(baseline, champion, scale, cutoff),
            "notes": self.notes,
        }

    def _measure_score_shift(
        self, baseline: Model, champion: Model, scale: Scale, cutoff: int
    ) -> RejectInferenceShift:
        weight = np.append(self.known.weight, self.inferred.weight)
        is_accepted = np.arange(len(weight)) < len(self.known.weight)

        def compute_mean(values: FloatArray | BoolArray, rows: BoolArray) -> float:
            return float(np.average(values[rows], weights=weight[rows]))

        def evaluate_model(model: Model) -> tuple[IntArray, RejectInferenceRates]:
            log_odds = np.append(
                model.predict_log_odds(self.known.values), model.predict_log_odds(self.inferred.values)
            )
            scores, pd = scale.compute_scores(log_odds), compute_pd(log_odds)
            return scores, {
                "pd_accepted": compute_mean(pd, is_accepted),
                "pd_rejected": compute_mean(pd, ~is_accepted),
                "approved_accepted": compute_mean(scores >= cutoff, is_accepted),
                "approved_rejected": compute_mean(scores >= cutoff, ~is_accepted),
            }

        baseline_scores, baseline_rates = evaluate_model(baseline)
        champion_scores, champion_rates = evaluate_model(champion)
        is_swapped = (baseline_scores >= cutoff) != (champion_scores >= cutoff)
        return {
            "without": baseline_rates,
            "with": champion_rates,
            "mean_points": float(np.average(np.abs(champion_scores - baseline_scores), weights=weight)),
            "swapped": float(np.average(is_swapped, weights=weight)),
        }


def infer_rejects(dataset: Dataset, reject_values: FloatArray, options: TrainOptions) -> RejectInference:
    """Infer weighted outcomes for `reject_values` (rejects, schema columns), normalised on the schema of `dataset`."""
    check_sample_size(dataset)
    reject_count = len(reject_values)
    if not reject_count:
        raise InvalidInput("There are no rejected applications to infer from.")
    # The run selects the same test set, whose outcomes and values must not leak into the inferred rows.
    is_development = ~select_test_set(dataset, options.seed, options.test_from)[0]
    development = dataset.take(is_development)
    is_booking_field, is_imputed = _find_absent_fields(dataset, reject_values)
    banding_model = fit_model(_ignore_fields(development, is_booking_field), "logit", seed=options.seed)
    known_risk = banding_model.predict_log_odds(dataset.values)
    reject_risk = banding_model.predict_log_odds(reject_values)
    bands, assumed_pd = build_reject_bands(dataset, is_development, known_risk, reject_risk)

    rng = np.random.default_rng(options.seed)
    imputed_copies = []
    for has_outcome in (development.bad, ~development.bad):
        donor_rows = np.flatnonzero(has_outcome & (development.weight > 0))
        sampled_donors = donor_rows[
            _sample_neighbours(known_risk[is_development][donor_rows], reject_risk, rng)
        ]
        imputed_copies.append(
            np.where(np.isnan(reject_values) & is_imputed, development.values[sampled_donors], reject_values)
        )
    weight = np.append(assumed_pd, 1 - assumed_pd)
    inferred = Dataset(
        dataset.schema,
        np.concatenate(imputed_copies),
        np.arange(2 * reject_count) < reject_count,
        weight,
        np.tile(np.arange(reject_count), 2),
    )
    notes = _build_notes(dataset, is_imputed, bands)
    return RejectInference(dataset, inferred.take(weight > 0), reject_count, bands, notes, options)


def _find_absent_fields(dataset: Dataset, reject_values: FloatArray) -> tuple[BoolArray, BoolArray]:
    """Return two masks (schema columns,): the fields filled in at booking, and the fields to impute.

    The second adds the fields that are missing for some reject but for no loan.
    """
    is_feature = np.array([field.role == "feature" for field in dataset.schema.fields])
    loan_missing_rates, reject_missing_rates = (
        np.isnan(values).mean(axis=0) for values in (dataset.values, reject_values)
    )
    excess_rates = reject_missing_rates - loan_missing_rates
    is_booking_field = is_feature & (excess_rates > MAX_EXCESS_MISSING_RATE * (1 - loan_missing_rates))
    if is_booking_field[is_feature].all():
        raise InvalidInput(
            "The rejected applications lack every field that is scored. Do the column names match?"
        )
    is_missing_only_in_rejects = is_feature & (loan_missing_rates == 0) & (reject_missing_rates > 0)
    return is_booking_field, is_booking_field | is_missing_only_in_rejects


def _ignore_fields(dataset: Dataset, ignored_mask: BoolArray) -> Dataset:
    fields = zip(dataset.schema.fields, ignored_mask, strict=True)
    updated_fields = tuple(
        field.model_copy(update={"role": "ignored"}) if is_ignored else field for field, is_ignored in fields
    )
    return replace(dataset, schema=Schema(fields=updated_fields))


def _sample_neighbours(risks: FloatArray, target_risks: FloatArray, rng: np.random.Generator) -> IntArray:
    """Return, for each of `target_risks`, the index of a random near neighbour in `risks`."""
    shuffled = rng.permutation(len(risks))
    order = shuffled[np.argsort(risks[shuffled], kind="stable")]
    first = np.maximum(risks[order].searchsorted(target_risks, "left") - _DONOR_NEIGHBOUR_COUNT, 0)
    last = np.minimum(risks[order].searchsorted(target_risks, "right") + _DONOR_NEIGHBOUR_COUNT, len(order))
    return order[rng.integers(first, last)]


def _build_notes(dataset: Dataset, is_imputed: BoolArray, bands: list[RejectBand]) -> list[str]:
    notes = []
    if names := [dataset.schema.fields[column].name for column in np.flatnonzero(is_imputed)]:
        notes.append(
            f"Rejects lack {', '.join(names)} far more often than loans do. So that this is no sign of"
            " rejection, the gaps were filled from loans of the same outcome and a similar score."
        )
    if np.ptp(dataset.weight) > 0:
        notes.append("The loans are weighted; each reject counts as one loan of average weight.")
    riskiest = bands[0]
    if riskiest.rejected and riskiest.assumed_bad_rate < (riskiest.accepted_bad_rate or 0):
        notes.append(
            f"In the riskiest band the straight line gives rejects a bad rate of {riskiest.assumed_bad_rate:.1%}, below"
            f" the {riskiest.accepted_bad_rate:.1%} of the loans granted there. The model may underestimate the risk of"
            " such applicants."
        )
    if empty_band_count := sum(band.accepted_bad_rate is None for band in bands):
        notes.append(
            f"No loan was granted in {empty_band_count} of the bands, so there the estimate is the assumption."
        )
    return notes

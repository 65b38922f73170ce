"""Estimating the share of applicants whose approval would be referred for a blank or an implausible value."""

import numpy as np

from app.intake.inference.plausible_range import compute_plausible_range
from app.schema.arrays import BoolArray, IntArray
from app.schema.dataset import Dataset
from app.schema.validation import format_name_list, sanitise_name
from app.scoring.model import Model
from app.services.training.schemas import FieldReferralShare, ReferralCause, ReferralEstimate

MAX_APPLICANTS = 5000
_CAUSE_LABELS = {"missing_value": "blank", "out_of_range": "implausible"}


def format_referral_note(estimate: ReferralEstimate) -> str:
    if not estimate["fields"]:
        return "No test applicant would be referred for a blank or an implausible value."
    fields = [
        f"{sanitise_name(entry['field'])} {_CAUSE_LABELS[entry['cause']]} ({entry['share']:.2%})"
        for entry in estimate["fields"]
    ]
    return (
        f"{estimate['share']:.2%} of applicants would be referred, since their approval would depend on a blank"
        f" or an implausible value: {format_name_list(fields)}."
    )


def estimate_referrals(
    model: Model, dataset: Dataset, test_rows: IntArray, passing_log_odds: float
) -> ReferralEstimate:
    """Apply the missing-value and range checks to the test applicants that `model` would pass."""
    test_sample = dataset.take(np.random.default_rng(0).permutation(test_rows)[:MAX_APPLICANTS])
    passes = model.predict_log_odds(test_sample.values) <= passing_log_odds
    values, weight = test_sample.values[passes], test_sample.weight[passes] / test_sample.weight.sum()
    depends_on_blank = np.zeros(values.shape, np.bool_)
    depends_on_blank[:, model.checked_columns] = model.flag_checked_blanks(values)
    rows = np.flatnonzero(depends_on_blank.any(axis=1))
    depends_on_blank[rows[model.compute_worst_log_odds(values[rows]) <= passing_log_odds]] = False
    is_implausible = _flag_implausible_values(dataset, test_rows, test_sample)[passes]

    flags_by_cause: dict[ReferralCause, BoolArray] = {
        "missing_value": depends_on_blank,
        "out_of_range": is_implausible,
    }
    fields = [
        FieldReferralShare(field=field.name, cause=cause, share=round(float(share), 6))
        for cause, flags in flags_by_cause.items()
        for field, share in zip(dataset.schema.fields, weight @ flags, strict=True)
        if share
    ]
    total_share = float(weight @ (depends_on_blank | is_implausible).any(axis=1))
    return {"share": round(total_share, 6), "fields": sorted(fields, key=lambda entry: -entry["share"])}


def _flag_implausible_values(dataset: Dataset, test_rows: IntArray, test_sample: Dataset) -> BoolArray:
    """Flag values outside ranges recomputed without `test_rows`, which the stored ranges include."""
    flags = np.zeros(test_sample.values.shape, np.bool_)
    for column in dataset.schema.feature_indices:
        field = dataset.schema.fields[column]
        amounts = np.delete(dataset.values[:, column], test_rows)
        amounts = np.sort(amounts[~np.isnan(amounts) & ~np.isin(amounts, field.special)])
        if field.type == "number" and len(amounts):
            low, high = compute_plausible_range(field, amounts)
            values = test_sample.values[:, column]
            flags[:, column] = ((values < low) | (values > high)) & ~np.isin(values, field.special)
    return flags

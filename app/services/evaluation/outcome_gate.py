"""The gate that fails if a candidate's definition of a bad loan differs from the live model's."""

from collections.abc import Sequence

import numpy as np

from app.errors import FieldError
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, normalise_level, normalise_name
from app.schema.spec import Spec
from app.schema.validation import format_name_list, sanitise_name
from app.services.evaluation.holdout import BaselinePredictions, HoldoutPredictions, LoanOverlap
from app.services.evaluation.performance_gates import has_enough_of_each_outcome
from app.statistics.histogram import OutcomeHistogram
from app.statistics.ranking import compute_auc_interval

MAX_RELABELLED_SHARE = 0.1  # of the matched loans that either run labels bad; allows for corrections
MIN_RELABELLED_COUNT = 5
MIN_MATCHED_BAD_COUNT = 20  # to show that other target values select the same loans
_SWAP_STANDARD_ERRORS = 3  # high, so that a live model that is merely useless can be replaced


def _normalise_values(values: Sequence[str]) -> set[str]:
    keys = (normalise_level(value) or value for value in values)
    return {"1" if key in TRUE_TOKENS else "0" if key in FALSE_TOKENS else key for key in keys}


def _format_values(values: Sequence[str]) -> str:
    return format_name_list([f"'{sanitise_name(value)}'" for value in values]) or "not set"


def _is_relabelled(overlap: LoanOverlap) -> bool:
    return (
        overlap.relabelled_count >= MIN_RELABELLED_COUNT
        and overlap.relabelled_count > MAX_RELABELLED_SHARE * overlap.matched_bad_count
    )


def _list_value_changes(spec: Spec, live_spec: Spec, overlap: LoanOverlap | None) -> list[str]:
    """Values that were renamed one for one, and that label the matched loans as before, are no change."""
    labels_agree = (
        overlap is not None
        and overlap.matched_bad_count >= MIN_MATCHED_BAD_COUNT
        and not overlap.relabelled_count
    )
    changes = []
    for key, values, live_values in (("bad", spec.bad, live_spec.bad), ("good", spec.good, live_spec.good)):
        keys, live_keys = _normalise_values(values), _normalise_values(live_values)
        if keys != live_keys and not (labels_agree and len(keys) == len(live_keys)):
            changes.append(f"{key} is {_format_values(values)} instead of {_format_values(live_values)}")
    return changes


def _get_outcome_column(spec: Spec) -> tuple[str, str]:
    """Return the spec key that names the outcome column, and the column's name."""
    if spec.days_past_due:
        return "days_past_due.column", spec.days_past_due.column
    return "target", spec.target or ""


def _list_spec_changes(spec: Spec, live_spec: Spec, overlap: LoanOverlap | None) -> list[str]:
    (key, column), (live_key, live_column) = _get_outcome_column(spec), _get_outcome_column(live_spec)
    changes: list[str] = []
    if not (column and live_column):  # a points card that was imported without past loans
        return changes
    if (key, normalise_name(column)) != (live_key, normalise_name(live_column)):
        changes.append(
            f"the outcome is {key} '{sanitise_name(column)}' instead of {live_key} '{sanitise_name(live_column)}'"
        )
    settings = [("window_months", spec.window_months, live_spec.window_months)]
    if (rule := spec.days_past_due) and (live_rule := live_spec.days_past_due):
        settings += [
            ("days_past_due.bad_above", rule.bad_above, live_rule.bad_above),
            ("days_past_due.good_up_to", rule.good_up_to, live_rule.good_up_to),
        ]
    elif key == live_key:
        changes += _list_value_changes(spec, live_spec, overlap)
    return changes + [f"{name} is {new} instead of {old}" for name, new, old in settings if new != old]


def _list_label_changes(predictions: HoldoutPredictions, baseline: BaselinePredictions) -> list[str]:
    overlap = baseline.overlap
    if _is_relabelled(overlap):
        return [
            f"{overlap.relabelled_count:,} of the {overlap.matched_count:,} loans in both runs "
            "have the opposite label"
        ]
    # Swapped labels show even on loans that cannot be matched: the live model ranks them backwards.
    is_scored = ~np.isnan(baseline.stored_model)
    bad = predictions.bad[is_scored]
    if has_enough_of_each_outcome(bad):
        live_auc = compute_auc_interval(
            OutcomeHistogram.from_rows(bad, baseline.stored_model[is_scored], predictions.weight[is_scored])
        )
        if live_auc.auc + _SWAP_STANDARD_ERRORS * live_auc.standard_error < 0.5:
            return [
                f"good and bad seem swapped: the live model's AUC on its test loans is {live_auc.auc:.3f}"
            ]
    return []


def check_outcome_definition(
    spec: Spec, live_spec: Spec, predictions: HoldoutPredictions, baseline: BaselinePredictions | None
) -> list[FieldError]:
    """Return a gate failure if the specs or the labels show another outcome than the live model's."""
    changes = _list_spec_changes(spec, live_spec, baseline.overlap if baseline else None)
    if baseline:
        changes += _list_label_changes(predictions, baseline)
    detail = f"its outcome definition differs from the live model's ({'; '.join(changes)})"
    return [FieldError("outcome_changed", detail)] if changes else []

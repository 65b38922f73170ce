"""Detecting a champion whose accuracy is implausible and depends on columns that are suspected of leakage."""

import numpy as np

from app.intake.inference.leakage import SUSPICIOUS_AUC, find_leaks
from app.schema.validation import format_name_list, sanitise_name
from app.services.training.run_evaluation import EvaluatedRun
from app.statistics.ranking import compute_auc

_MIN_AUC_LOSS = 0.03
_MAX_SCORED_ROWS = 5_000


def describe_leak_dependence(evaluated: EvaluatedRun) -> str | None:
    """Return why the champion must not go live unasked, or None. A feature that the spec forces is exempt."""
    loans, run = evaluated.loans, evaluated.run
    dataset, test_auc = loans.dataset, evaluated.metrics[run.champion]["auc"]
    if test_auc is None or test_auc < SUSPICIOUS_AUC:
        return None
    feature_indices = {dataset.schema.fields[index].name: index for index in dataset.schema.feature_indices}
    findings = find_leaks([loans.columns[index] for index in feature_indices.values()], dataset.bad)
    suspect_names = [name for name in findings if loans.spec.fields[name].leak_check]
    if not suspect_names:
        return None

    rng = np.random.default_rng(0)
    # Sample each class separately, so that a rare class is present.
    row_indices = np.concatenate(
        [
            rng.permutation(np.flatnonzero(mask))[: _MAX_SCORED_ROWS // 2]
            for mask in (dataset.bad, ~dataset.bad)
        ]
    )
    sample = dataset.take(row_indices)
    suspect_indices = [feature_indices[name] for name in suspect_names]
    shuffled_values = sample.values.copy()
    donor_indices = rng.integers(len(dataset.bad), size=len(row_indices))
    shuffled_values[:, suspect_indices] = dataset.values[np.ix_(donor_indices, suspect_indices)]
    model = next(trained.model for trained in run.models if trained.family == run.champion)
    auc, shuffled_auc = (
        compute_auc(sample.bad, model.predict_log_odds(values), sample.weight)
        for values in (sample.values, shuffled_values)
    )
    if auc - shuffled_auc < _MIN_AUC_LOSS:
        return None
    name_list = format_name_list(list(map(sanitise_name, suspect_names)))
    return (
        f"its test AUC of {test_auc:.3f} is implausibly high, and falls by {auc - shuffled_auc:.3f} when the "
        f"suspected leaks are shuffled: {name_list}. In a spec, give each "
        'role = "ignored" or, if it is known at application, role = "feature" without leak_check'
    )

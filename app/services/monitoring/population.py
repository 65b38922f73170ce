"""Current applicants compared with the training sample. These metrics need no outcomes."""

import math
from typing import cast

import numpy as np

from app.reports.formatting import format_percent
from app.schema.arrays import FloatArray
from app.scoring.baseline import BIN_COUNT, MISSING_BIN, RISK_EDGES, UNSEEN_BIN
from app.scoring.decision_engine import DecisionEngine
from app.services.monitoring.alerts import FALSE_ALARM_RATES
from app.services.monitoring.bin_labels import build_bin_labels, format_ranges, list_monitored_fields
from app.services.monitoring.daily_aggregates import DecisionAggregate
from app.services.monitoring.schemas import (
    DriftSummary,
    FieldDrift,
    FirstReasonShare,
    GroupApprovalRate,
    MonitoringAlert,
    PopulationReport,
    ProtectedFieldApprovals,
)
from app.statistics.drift import Drift, compute_drift
from app.statistics.fairness import compute_approval_rates, is_birth_date
from app.statistics.histogram import assign_equal_weight_bands

SCORE_BANDS = 10
MIN_DECISIONS = 50


def _scale_to_effective_size(counts: FloatArray, engine: DecisionEngine) -> FloatArray:
    """Rescale weighted `counts` to sum to the effective sample size."""
    sample: FloatArray = counts / counts.sum() * engine.baseline.effective_rows
    return sample


def compute_score_drift(
    engine: DecisionEngine, aggregate: DecisionAggregate, significance_level: float
) -> Drift:
    """Return the smaller drift from the two training score distributions, since each is biased.

    Hold-out scores come from other fits than the stored one, and in-sample scores are optimistic.
    """
    histograms = (
        _scale_to_effective_size(histogram, engine) for histogram in engine.baseline.risk_histograms
    )
    return min(
        (_compute_band_drift(engine, histogram, aggregate, significance_level) for histogram in histograms),
        key=lambda drift: drift.psi / drift.limit,
    )


def _compute_band_drift(
    engine: DecisionEngine, training: FloatArray, aggregate: DecisionAggregate, significance_level: float
) -> Drift:
    """Return the drift over approximate deciles of the training sample, lowest scores first."""
    nonempty_bins = np.flatnonzero(training)
    band_starts = nonempty_bins[1:][
        np.diff(assign_equal_weight_bands(training[nonempty_bins], SCORE_BANDS)) > 0
    ]
    edges = engine.policy.scale.compute_scores(RISK_EDGES[band_starts - 1])[::-1]
    training_counts, live_counts = (
        np.add.reduceat(histogram, [0, *band_starts])[::-1]
        for histogram in (training, aggregate.risk_histogram)
    )
    return compute_drift(
        format_ranges([str(edge) for edge in edges]), training_counts, live_counts, significance_level
    )


def compute_field_drifts(
    engine: DecisionEngine, aggregate: DecisionAggregate, significance_level: float
) -> dict[int, Drift]:
    """Return drift by field index. An unscored field is optional, so its missing values are not compared."""
    drifts = {}
    has_loan_dates = any(field.role == "date" for field in engine.model.schema.fields)
    for field_index, field in list_monitored_fields(engine.model.schema):
        if is_birth_date(field) and not has_loan_dates:
            continue  # the training sample's ages at application are unknown
        is_compared = (np.arange(BIN_COUNT) != MISSING_BIN) | (field.role == "feature")
        training, live = (
            _scale_to_effective_size(engine.baseline.counts[field_index], engine) * is_compared,
            aggregate.bins[field_index] * is_compared,
        )
        if training.any() and live.any():
            drifts[field_index] = compute_drift(
                build_bin_labels(field, engine.baseline.edges[field_index]),
                training,
                live,
                significance_level,
            )
    return drifts


def build_drift_alert(name: str, subject: str, drift: Drift) -> MonitoringAlert:
    largest_increase = drift.largest_increase
    text = (
        f'{subject} has moved: "{largest_increase.label}" is {format_percent(largest_increase.live)} of '
        f"applications, against {format_percent(largest_increase.training)} in training "
        f"(PSI {drift.psi:.2f}, where the limit is {drift.limit:.2f})."
    )
    return {"field": name, "kind": "drift", "text": text}


def serialize_drift(drift: Drift | None) -> DriftSummary:
    if drift is None:
        return {"psi": None, "limit": None, "alert": False, "bins": []}
    return {
        "psi": drift.psi,
        "limit": drift.limit if math.isfinite(drift.limit) else None,
        "alert": drift.exceeds_limit,
        "bins": [
            {"label": share.label, "training": share.training, "live": share.live} for share in drift.bins
        ],
    }


def build_field_table(
    engine: DecisionEngine, aggregate: DecisionAggregate, drifts: dict[int, Drift]
) -> list[FieldDrift]:
    """Return the monitored fields in descending order of PSI."""
    total, training = float(aggregate.decisions.sum()), engine.baseline.counts
    table: list[FieldDrift] = [
        {
            "field": field.name,
            "label": field.title,
            "scored": field.role == "feature",
            "missing": float(aggregate.bins[field_index, MISSING_BIN]) / total,
            "training_missing": float(training[field_index, MISSING_BIN] / training[field_index].sum())
            if engine.baseline.has_loans
            else None,
            "unseen": float(aggregate.bins[field_index, UNSEEN_BIN]) / total,
            **serialize_drift(drifts.get(field_index)),
        }
        for field_index, field in (list_monitored_fields(engine.model.schema) if total else ())
    ]
    return sorted(table, key=lambda row: -(row["psi"] or 0))


def build_group_table(engine: DecisionEngine, aggregate: DecisionAggregate) -> list[ProtectedFieldApprovals]:
    """Return automatic approval rates by each protected field, scored or not."""
    table: list[ProtectedFieldApprovals] = []
    for field_index, field in list_monitored_fields(engine.model.schema):
        if (field.role == "protected" or field.protected_as) and aggregate.bins[field_index].any():
            labels = build_bin_labels(field, engine.baseline.edges[field_index])
            rates = compute_approval_rates(
                labels, aggregate.bins[field_index].astype(np.int64), aggregate.approved[field_index]
            )
            groups = [cast(GroupApprovalRate, rate._asdict()) for rate in rates]
            table.append({"field": field.name, "label": field.title, "groups": groups})
    return table


def build_reason_table(engine: DecisionEngine, aggregate: DecisionAggregate) -> list[FirstReasonShare]:
    """Count the first reasons of referrals and rejections, most frequent first, with their current text."""
    texts = {reason.code: reason.text for reason in reversed(engine.reasons)}
    texts["out_of_range"] = "A value far outside the range we have lent on"
    return [
        {
            "code": code,
            "text": texts.get(code, code),
            "decisions": count,
            "share": count / aggregate.reasons.total(),
        }
        for code, count in aggregate.reasons.most_common()
    ]


def compute_training_approval_rate(engine: DecisionEngine) -> float | None:
    """Return the share of hold-out training loans that the score alone would approve, or None if there are none."""
    baseline, policy = engine.baseline, engine.policy
    if not baseline.has_loans:
        return None
    approved = policy.scale.compute_scores(baseline.log_odds) >= engine.cutoff + policy.review.above
    return float(np.average(approved, weights=baseline.good + baseline.bad))


def build_population_report(
    engine: DecisionEngine, aggregate: DecisionAggregate, *, is_segment: bool = False
) -> tuple[PopulationReport, list[MonitoringAlert]]:
    """Compare one model version's applicants with its training sample.

    A segment differs from the whole sample by construction, so its PSIs have no limit.
    """
    schema = engine.model.schema
    significance_level = FALSE_ALARM_RATES["drift"] / (len(list_monitored_fields(schema)) + 1)
    score_drift, field_drifts, alerts = None, {}, []
    if engine.baseline.has_loans and aggregate.decisions.sum() >= MIN_DECISIONS:
        score_drift = compute_score_drift(engine, aggregate, significance_level)
        field_drifts = compute_field_drifts(engine, aggregate, significance_level)
        if is_segment:
            score_drift = score_drift._replace(limit=math.inf)
            field_drifts = {index: drift._replace(limit=math.inf) for index, drift in field_drifts.items()}
        named_drifts = [
            (schema.fields[index].name, schema.fields[index].title, drift)
            for index, drift in field_drifts.items()
        ]
        named_drifts.sort(key=lambda entry: -entry[2].psi)
        alerts = [
            build_drift_alert(name, subject, drift)
            for name, subject, drift in [*named_drifts, ("score", "The score", score_drift)]
            if drift.exceeds_limit
        ]
    return {
        "score_psi": score_drift.psi if score_drift else None,
        "score": serialize_drift(score_drift) if score_drift else None,
        "fields": build_field_table(engine, aggregate, field_drifts),
        "reasons": build_reason_table(engine, aggregate),
        "groups": build_group_table(engine, aggregate),
    }, alerts

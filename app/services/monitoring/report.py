"""A product's monitoring report: decision volume, population drift, policy in practice and performance."""

from collections import defaultdict
from contextlib import suppress
from copy import deepcopy
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from app.clock import get_current_time
from app.errors import InvalidInput
from app.policy.schemas import Policy
from app.schema.arrays import FloatArray
from app.scoring.decision_engine import DECISIONS, DecisionEngine
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.monitoring import population
from app.services.monitoring.alerts import add_evidence_links
from app.services.monitoring.bin_labels import build_bin_labels, list_monitored_fields
from app.services.monitoring.daily_aggregates import (
    DayAggregates,
    DecisionAggregate,
    PolicyCounts,
    get_daily_aggregates,
)
from app.services.monitoring.logged_decisions import (
    DecisionLogReader,
    list_segment_fields,
    resolve_segment_field,
)
from app.services.monitoring.outcome_metrics import (
    OutcomeMetrics,
    OutcomeScope,
    compute_outcome_metrics,
    get_outcome_metrics,
    load_outcomes,
)
from app.services.monitoring.overrides import build_override_report
from app.services.monitoring.population import MIN_DECISIONS
from app.services.monitoring.rules import build_offer_summary, build_rule_table
from app.services.monitoring.schemas import (
    DecisionVolume,
    MonitoringPeriod,
    MonitoringReport,
    MonitoringStatus,
    OverrideReport,
    ReportBody,
    SegmentReport,
)
from app.services.registry.deployments import Deployment, select_deployment
from app.services.registry.loading import load_decision_engine
from app.services.subprocesses import run_decision_log_task
from app.storage import overrides, registry
from app.storage.overrides import OverrideRow

DEFAULT_DAYS = 30


class _ReportScope(NamedTuple):
    outcomes: OutcomeScope
    since: date  # of the decisions
    until: date
    deployment: Deployment


def load_monitored_engine(context: Context, product: str, deployment: Deployment) -> DecisionEngine:
    """Load the model with the latest policy that fits it: a newer one may name a field that the model lacks."""
    for policy_version in range(deployment.policy_version, 0, -1):
        with suppress(InvalidInput):
            return load_decision_engine(context, product, deployment.model_version, policy_version)
    return load_decision_engine(context, product, deployment.model_version, Policy())


def get_segment_fields(context: Context, product: str, version: int | None) -> dict[str, str]:
    """Return the label of each field that can segment the report on model `version`, by name."""
    with context.database.read() as connection:
        deployment = select_deployment(registry.get_product(connection, product), version)
    return list_segment_fields(load_monitored_engine(context, product, deployment))


def _summarise_volume(decision_counts: FloatArray) -> DecisionVolume:
    approved, referred, rejected = map(int, decision_counts)
    total = approved + referred + rejected
    return {
        "decisions": total,
        "approved": approved,
        "referred": referred,
        "rejected": rejected,
        "approval_rate": approved / total if total else None,
    }


def _build_notes(body: ReportBody, version: int, has_baseline: bool) -> list[str]:
    notes, compared_count, counts = [], body["compared"], body["outcomes"]
    if not has_baseline:
        notes.append(
            f"Version {version} was imported without past loans, so drift and the expected AUC cannot be "
            "measured. Import it again with --data to get them."
        )
    elif compared_count < MIN_DECISIONS:
        notes.append(
            f"Too few decisions to look for drift: version {version} made {compared_count:,} in this period, "
            f"and it takes {MIN_DECISIONS}."
        )
    if compared_count < body["decisions"]:
        notes.append(
            f"Other model versions made {body['decisions'] - compared_count:,} of these decisions. They count in "
            "the volume, approval rate, rules and overrides only; name a version to see its own figures."
        )
    if counts["mature"] and not body["field_bad_rates"]:
        notes.append(
            f"Version {version} has no mature loans, so its ranking and calibration were not tested."
        )
    if (immature_count := counts["good"] + counts["bad"] - counts["mature"]) > 0:
        notes.append(
            f"{immature_count:,} good or bad outcomes are left out of the AUC and the bad rates until their whole "
            "outcome window has passed."
        )
    return notes


def _build_body(
    scope: _ReportScope,
    engine: DecisionEngine,
    aggregates_by_day: dict[date, DayAggregates],
    metrics: OutcomeMetrics,
    override_report: OverrideReport,
    **segment_query: str,
) -> ReportBody:
    """`segment_query` is the `by` and the `segment` of a segment's report."""
    product, period, version, _ = scope.outcomes
    zero_counts = np.zeros(len(DECISIONS))
    counts_by_day = {
        day: sum((aggregate.decisions for aggregate in aggregates.values()), zero_counts)
        for day, aggregates in aggregates_by_day.items()
    }
    entries = [entry for aggregates in aggregates_by_day.values() for entry in aggregates.items()]
    version_aggregate = sum(
        (aggregate for key, aggregate in entries if key.version == version),
        DecisionAggregate.create_empty(len(engine.model.schema.fields)),
    )
    policy_counts = sum((aggregate.policy for _, aggregate in entries), PolicyCounts())
    volume = _summarise_volume(sum(counts_by_day.values(), zero_counts))
    compared_count, has_baseline = int(version_aggregate.decisions.sum()), engine.baseline.has_loans
    population_report, drift_alerts = population.build_population_report(
        engine, version_aggregate, is_segment=bool(segment_query)
    )
    alerts = add_evidence_links(metrics.alerts + drift_alerts, product, period, **segment_query)
    status: MonitoringStatus = (
        "no_baseline" if not has_baseline else "too_few" if compared_count < MIN_DECISIONS else "ok"
    )
    body: ReportBody = {
        "status": "alert" if alerts else status,
        "notes": [],
        "alerts": alerts,
        **volume,
        **population_report,  # type: ignore[typeddict-item]  # mypy expects the optional keys here
        "compared": compared_count,
        "daily": [
            {"day": day.isoformat(), **_summarise_volume(counts)}
            for day, counts in counts_by_day.items()
            if counts.any()
        ],
        "rules": build_rule_table(engine.policy, policy_counts, volume["decisions"]),
        "overrides": override_report,
        "outcomes": metrics.counts,
        "performance": metrics.performance,
        "field_bad_rates": metrics.field_bad_rates,
        "vintages": metrics.cohorts,
    }
    if offers := build_offer_summary(engine.policy, policy_counts, volume["rejected"]):
        body["offers"] = offers
    body["notes"] = _build_notes(body, version, has_baseline)
    return body


def _list_period_overrides(context: Context, scope: _ReportScope) -> list[OverrideRow]:
    with context.database.read() as connection:
        return overrides.list_overrides(
            connection,
            scope.outcomes.product,
            scope.outcomes.today,
            scope.since,
            scope.until,
            loans_only=False,
        )


def _sort_segments(segments: set[str], engine: DecisionEngine, field_name: str) -> list[str]:
    """Order `segments` as the field's bins, and then by name."""
    ranks = {
        label: rank
        for column, field in list_monitored_fields(engine.model.schema)
        if field.name == field_name
        for rank, label in enumerate(build_bin_labels(field, engine.baseline.edges[column]))
    }
    return sorted(segments, key=lambda segment: (ranks.get(segment, len(ranks)), segment))


def _build_segment_reports(
    context: Context,
    product: str,
    scope: _ReportScope,
    field_name: str,
    aggregates_by_day: dict[date, DayAggregates],
) -> list[SegmentReport]:
    engine = load_monitored_engine(context, product, scope.deployment)
    reader = DecisionLogReader(context, product, field_name)
    arrays, override_loans = load_outcomes(context, scope.outcomes, with_ids=True)
    outcome_labels = reader.label_outcomes(arrays)
    loan_labels = dict(zip(arrays.decision_id.tolist(), outcome_labels, strict=True))
    decisions_by_segment, loans_by_segment = defaultdict(list), defaultdict(list)
    override_decisions = _list_period_overrides(context, scope)
    decision_labels = reader.label_decisions([row.decision_id for row in override_decisions])
    for row, label in zip(override_decisions, decision_labels, strict=True):
        decisions_by_segment[label].append(row)
    for row in override_loans:
        loans_by_segment[loan_labels.get(row.decision_id)].append(row)
    segments = {key.segment for aggregates in aggregates_by_day.values() for key in aggregates}
    segments.update(outcome_labels)
    reports: list[SegmentReport] = []
    for segment in _sort_segments(segments, engine, field_name):
        segment_aggregates = {
            day: {key: aggregate for key, aggregate in aggregates.items() if key.segment == segment}
            for day, aggregates in aggregates_by_day.items()
        }
        metrics = compute_outcome_metrics(
            arrays.select(outcome_labels == segment),
            scope.outcomes,
            engine.model.schema,
            engine.baseline,
            len(segments),
        )
        override_report = build_override_report(decisions_by_segment[segment], loans_by_segment[segment])
        body = _build_body(
            scope, engine, segment_aggregates, metrics, override_report, by=field_name, segment=segment
        )
        reports.append({"segment": segment, **body})
    return reports


def build_monitoring_report(
    context: Context, product: str, period: MonitoringPeriod | None = None
) -> MonitoringReport:
    product, period = parse_product_name(product), period or MonitoringPeriod()
    today = get_current_time().date()
    until = period.until or max(today, period.since or today)
    since = period.since or until - timedelta(days=DEFAULT_DAYS - 1)
    with context.database.read() as connection:
        deployment = select_deployment(registry.get_product(connection, product), period.version)
    engine = load_monitored_engine(context, product, deployment)
    field_name = resolve_segment_field(engine, period.by) if period.by else None
    outcome_scope = OutcomeScope(
        product, period.model_copy(update={"by": None}), deployment.model_version, today
    )
    scope = _ReportScope(outcome_scope, since, until, deployment)

    metrics, override_loans = get_outcome_metrics(context, outcome_scope)
    override_report = build_override_report(_list_period_overrides(context, scope), override_loans)
    aggregates_by_day = get_daily_aggregates(context, product, since, until, field_name or "")
    report: MonitoringReport = {
        "product": product,
        "version": deployment.model_version,
        "since": since.isoformat(),
        "until": until.isoformat(),
        "outcome_period": {"since": since.isoformat() if period.since else None, "until": until.isoformat()},
        "training_approval_rate": population.compute_training_approval_rate(engine),
        **_build_body(scope, engine, aggregates_by_day, deepcopy(metrics), override_report),  # type: ignore[typeddict-item]
    }
    if field_name:
        report["by"] = field_name
        report["segments"] = run_decision_log_task(
            context, _build_segment_reports, product, scope, field_name, aggregates_by_day
        )
    return report

"""The parts of a report that come from outcomes. Each process caches them until an outcome or a review changes."""

from datetime import date
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from app.policy.loan_status import STATUSES
from app.schema.fields import Schema
from app.scoring.baseline import Baseline
from app.services.context import Context
from app.services.monitoring.field_performance import build_field_bad_rates
from app.services.monitoring.performance import build_performance_report
from app.services.monitoring.schemas import (
    FieldBadRates,
    MonitoringAlert,
    MonitoringPeriod,
    OutcomeCounts,
    PerformanceReport,
    VintageCohort,
)
from app.services.monitoring.vintages import build_vintage_alerts, compute_cohort_curves, serialize_cohorts
from app.services.registry.loading import load_model
from app.storage import outcomes, overrides
from app.storage.loan_arrays import IMMATURE, OutcomeArrays, load_outcome_arrays
from app.storage.overrides import OverrideRow


class OutcomeScope(NamedTuple):
    product: str
    period: MonitoringPeriod
    version: int  # the version that alerts and bins concern
    today: date


class OutcomeMetrics(NamedTuple):
    counts: OutcomeCounts
    performance: PerformanceReport | None
    field_bad_rates: list[FieldBadRates]
    cohorts: list[VintageCohort]
    alerts: list[MonitoringAlert]


def compute_outcome_metrics(
    arrays: OutcomeArrays, scope: OutcomeScope, schema: Schema, baseline: Baseline, segment_count: int = 1
) -> OutcomeMetrics:
    """The report's `segment_count` segments share one false alarm budget."""
    is_mature, is_of_version = arrays.label != IMMATURE, arrays.version == scope.version
    status_counts = dict(
        zip(STATUSES, np.bincount(arrays.status, minlength=len(STATUSES)).tolist(), strict=True)
    )
    counts = cast(OutcomeCounts, status_counts | {"mature": int(is_mature.sum())})
    field_bad_rates = build_field_bad_rates(arrays.select(is_mature & is_of_version), schema, baseline)
    if scope.period.version is not None:
        arrays = arrays.select(is_of_version)
    performance, alerts = build_performance_report(
        arrays.select(arrays.label != IMMATURE), scope.version, baseline, segment_count
    )
    curves = compute_cohort_curves(arrays, scope.today)
    alerts += build_vintage_alerts(curves, segment_count)
    return OutcomeMetrics(counts, performance, field_bad_rates, serialize_cohorts(curves), alerts)


def load_outcomes(
    context: Context, scope: OutcomeScope, *, with_ids: bool = False
) -> tuple[OutcomeArrays, list[OverrideRow]]:
    """Return the outcomes of the period, and those of its loans whose decision was overridden or settled."""
    arguments = scope.product, scope.today, scope.period.since, scope.period.until
    with context.database.read() as connection:
        return (
            load_outcome_arrays(connection, *arguments, with_bins=True, with_ids=with_ids),
            overrides.list_overrides(connection, *arguments, loans_only=True),
        )


@lru_cache(maxsize=8)
def _compute_cached_metrics(
    context: Context, scope: OutcomeScope, _revisions: tuple[int, int]
) -> tuple[OutcomeMetrics, list[OverrideRow]]:
    arrays, override_loans = load_outcomes(context, scope)
    artifact = load_model(context, scope.product, scope.version)
    return compute_outcome_metrics(arrays, scope, artifact.model.schema, artifact.baseline), override_loans


def get_outcome_metrics(context: Context, scope: OutcomeScope) -> tuple[OutcomeMetrics, list[OverrideRow]]:
    """The result is cached and shared: copy it before changing it."""
    with context.database.read() as connection:
        revisions = outcomes.get_revision(connection, scope.product), overrides.get_last_review_id(connection)
    return _compute_cached_metrics(context, scope, revisions)

"""A product's decisions aggregated by day, model version and, on request, segment.

A stored aggregate is valid only while the log has exactly its number of decisions up to its `last_id`.
A decision that is committed late, backdated or erased therefore causes its day to be recomputed.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import NamedTuple

import msgspec
import numpy as np

from app.clock import get_current_time
from app.errors import Unavailable
from app.schema.arrays import FloatArray, IntArray
from app.scoring.baseline import BIN_COUNT, RISK_BIN_COUNT, compute_risk_histogram
from app.scoring.decision_engine import APPROVE, DECISIONS
from app.services.context import Context
from app.services.monitoring.logged_decisions import DecisionLogReader, group_by_deployment, stack_bins
from app.services.subprocesses import MAX_IN_PROCESS_DECISIONS, run_in_subprocess
from app.storage import daily_counts, registry
from app.storage.daily_counts import (
    DailyAggregateRow,
    MonitoredDecisionRow,
    compute_day_start_id,
    get_decision_day,
)
from app.storage.decisions import compute_min_id_at

# Replicas commit out of order. Stored aggregates lag by this much, so that they rarely need recomputing.
_COMMIT_GRACE_PERIOD = timedelta(seconds=10)
_DECISION_BATCH_SIZE = 10_000


@dataclass
class PolicyCounts:
    """The counts that do not depend on a model version's bins."""

    fired: Counter[str] = field(default_factory=Counter)  # by rule code
    missing: Counter[str] = field(default_factory=Counter)  # a rule that applied its `if_missing`
    offers: int = 0

    def __add__(self, other: PolicyCounts) -> PolicyCounts:
        return PolicyCounts(
            self.fired + other.fired, self.missing + other.missing, self.offers + other.offers
        )


@dataclass
class DecisionAggregate:
    decisions: FloatArray  # in the order of DECISIONS
    risk_histogram: FloatArray  # (RISK_BIN_COUNT,)
    bins: FloatArray  # (field_count, BIN_COUNT), binned by the model version's Baseline
    approved: FloatArray  # (field_count, BIN_COUNT)
    reasons: Counter[str] = field(default_factory=Counter)  # by the first reason's code
    policy: PolicyCounts = field(default_factory=PolicyCounts)

    @classmethod
    def create_empty(cls, field_count: int) -> DecisionAggregate:
        return cls(
            np.zeros(len(DECISIONS)),
            np.zeros(RISK_BIN_COUNT),
            np.zeros((field_count, BIN_COUNT)),
            np.zeros((field_count, BIN_COUNT)),
        )

    @classmethod
    def from_rows(cls, rows: Sequence[MonitoredDecisionRow], reader: DecisionLogReader) -> DecisionAggregate:
        """Aggregate `rows`, which share a deployment."""
        bins = stack_bins(rows)
        flat_indices = bins + BIN_COUNT * np.arange(bins.shape[1])

        def count_bins(indices: IntArray) -> FloatArray:
            counts = np.bincount(indices.ravel(), minlength=BIN_COUNT * bins.shape[1])
            return counts.reshape(-1, BIN_COUNT).astype(np.float64)

        decisions = np.array([DECISIONS.index(row.decision) for row in rows])
        pd = np.clip([row.pd for row in rows], 1e-12, 1 - 1e-12)
        return cls(
            np.bincount(decisions, minlength=len(DECISIONS)).astype(np.float64),
            compute_risk_histogram(np.log(pd / (1 - pd))),
            count_bins(flat_indices),
            count_bins(flat_indices[decisions == APPROVE]),
            Counter([row.reason for row in rows if row.reason]),
            PolicyCounts(*reader.count_rule_hits(rows), sum([bool(row.has_offer) for row in rows])),
        )

    def __add__(self, other: DecisionAggregate) -> DecisionAggregate:
        return DecisionAggregate(*(value + vars(other)[name] for name, value in vars(self).items()))


class AggregateKey(NamedTuple):
    segment: str  # empty unless there is a segment field
    version: int


type DayAggregates = dict[AggregateKey, DecisionAggregate]


class _DayState(NamedTuple):
    day: int
    stored_row: DailyAggregateRow | None  # None if there is no valid stored aggregate
    pending_count: int  # the decisions that `stored_row` lacks


def _serialize_aggregates(aggregates: DayAggregates) -> str:
    serialized = [
        (
            *key,
            [
                array.astype(np.int64).tolist()
                for array in (
                    aggregate.decisions,
                    aggregate.risk_histogram,
                    aggregate.bins,
                    aggregate.approved,
                )
            ],
            [
                dict(counts)
                for counts in (aggregate.reasons, aggregate.policy.fired, aggregate.policy.missing)
            ],
            aggregate.policy.offers,
        )
        for key, aggregate in aggregates.items()
    ]
    return msgspec.json.encode(serialized).decode()


def _deserialize_aggregates(row: DailyAggregateRow | None) -> DayAggregates:
    aggregates = {}
    for segment, version, arrays, counters, offers in msgspec.json.decode(row.counts if row else "[]"):
        decisions, risk_histogram, bins, approved = (np.array(array, np.float64) for array in arrays)
        reasons, fired, missing = map(Counter[str], counters)
        aggregates[AggregateKey(segment, version)] = DecisionAggregate(
            decisions, risk_histogram, bins, approved, reasons, PolicyCounts(fired, missing, offers)
        )
    return aggregates


class _Aggregator:
    def __init__(self, context: Context, product: str, segment_field: str) -> None:
        self._database, self._product, self._segment_field = context.database, product, segment_field
        self._reader = DecisionLogReader(context, product, segment_field)

    def _add_rows(self, aggregates: DayAggregates, rows: Sequence[MonitoredDecisionRow]) -> None:
        rows_by_segment = defaultdict(list)
        for row, segment in zip(rows, self._reader.label_rows(rows), strict=True):
            rows_by_segment[segment].append(row)
        for segment, segment_rows in rows_by_segment.items():
            key = AggregateKey(segment, rows[0].model_version)
            aggregate = DecisionAggregate.from_rows(segment_rows, self._reader)
            aggregates[key] = aggregates[key] + aggregate if key in aggregates else aggregate

    def _accumulate_decisions(
        self, aggregates: DayAggregates, after_id: str, last_id: str
    ) -> tuple[int, str]:
        """Add the decisions with `after_id` < id <= `last_id` to `aggregates`.

        Return the number read, test decisions included, and the last id read.
        """
        total_count = 0
        while True:
            with self._database.read() as connection:
                batch = daily_counts.list_decisions_in_range(
                    connection,
                    self._product,
                    after_id,
                    last_id,
                    _DECISION_BATCH_SIZE,
                    with_applications=bool(self._segment_field),
                )
            for rows in group_by_deployment([row for row in batch if not row.test]):
                self._add_rows(aggregates, rows)
            total_count += len(batch)
            after_id = batch[-1].id if batch else after_id
            if len(batch) < _DECISION_BATCH_SIZE:
                return total_count, after_id

    def update_day(
        self, day: int, stored_row: DailyAggregateRow | None, include_recent: bool
    ) -> DayAggregates:
        """Extend and store the aggregate of `day`. `include_recent` adds the grace period to the result only."""
        aggregates = _deserialize_aggregates(stored_row)
        stored_count, last_id = (
            (stored_row.decisions, stored_row.last_id) if stored_row else (0, compute_day_start_id(day))
        )
        day_end_id = compute_day_start_id(day + 1)
        watermark_id = min(day_end_id, compute_min_id_at(get_current_time() - _COMMIT_GRACE_PERIOD))
        new_count, last_id = self._accumulate_decisions(aggregates, last_id, watermark_id)
        if new_count:
            counts = _serialize_aggregates(aggregates)
            row = DailyAggregateRow(
                self._product, self._segment_field, day, last_id, stored_count + new_count, counts
            )
            # Monitoring must still work when the disk is full.
            with suppress(Unavailable), self._database.write() as connection:
                daily_counts.save_aggregate(connection, row)
        if include_recent and watermark_id < day_end_id:
            self._accumulate_decisions(aggregates, last_id, day_end_id)
        return aggregates


def _update_days(
    context: Context, product: str, segment_field: str, states: Sequence[_DayState], include_recent: bool
) -> dict[int, DayAggregates]:
    aggregator = _Aggregator(context, product, segment_field)
    return {day: aggregator.update_day(day, stored_row, include_recent) for day, stored_row, _ in states}


def _update_pending_days(
    context: Context, product: str, segment_field: str, states: Sequence[_DayState], *, include_recent: bool
) -> dict[int, DayAggregates]:
    """Read many decisions in a subprocess, so that scoring does not wait for the GIL."""
    arguments = product, segment_field, [state for state in states if state.pending_count], include_recent
    if sum(state.pending_count for state in states) > MAX_IN_PROCESS_DECISIONS:
        return run_in_subprocess(context, _update_days, *arguments)
    return _update_days(context, *arguments)


def _list_day_states(
    context: Context, product: str, segment_field: str, since: date, until: date
) -> list[_DayState]:
    """Return the state of each day that has decisions, and delete stored aggregates that are stale."""
    with context.database.read() as connection:
        stored_rows = {
            row.day: row
            for row in daily_counts.list_aggregates(
                connection, product, segment_field, since.toordinal(), until.toordinal()
            )
        }
        days = set(stored_rows)
        if id_range := daily_counts.get_id_range(connection, product):
            first_day, last_day = map(get_decision_day, id_range)
            days.update(range(max(first_day, since.toordinal()), min(last_day, until.toordinal()) + 1))
        id_ranges = []
        for day in sorted(days):
            last_id = stored_rows[day].last_id if day in stored_rows else compute_day_start_id(day)
            id_ranges += [(compute_day_start_id(day), last_id), (last_id, compute_day_start_id(day + 1))]
        counts = daily_counts.count_decisions_in_ranges(connection, product, id_ranges)
    states = []
    for day, aggregated_count, pending_count in zip(sorted(days), counts[::2], counts[1::2], strict=True):
        row = stored_rows.get(day)
        if row and row.decisions != aggregated_count:
            row = None
            with suppress(Unavailable), context.database.write() as connection:
                daily_counts.delete_aggregate(connection, product, day)
        if aggregated_count or pending_count:
            states.append(_DayState(day, row, pending_count + (0 if row else aggregated_count)))
    return states


def get_daily_aggregates(
    context: Context, product: str, since: date, until: date, segment_field: str = ""
) -> dict[date, DayAggregates]:
    """Return each day's aggregates up to the last committed decision, excluding test decisions."""
    states = _list_day_states(context, product, segment_field, since, until)
    updated = _update_pending_days(context, product, segment_field, states, include_recent=True)
    return {
        date.fromordinal(day): updated[day] if day in updated else _deserialize_aggregates(stored_row)
        for day, stored_row, _ in states
    }


def update_daily_aggregates(context: Context, days: int | None = None) -> None:
    """Update every product's stored aggregates for the last `days` days.

    If `days` is None, update all days, and also the segment fields that reports have asked for.
    """
    with context.database.read() as connection:
        scopes = [
            (product.name, segment_field)
            for product in registry.list_products(connection)
            for segment_field in (
                "",
                *(() if days else daily_counts.list_segment_fields(connection, product.name)),
            )
        ]
    today = get_current_time().date()
    since = date.min if days is None else today - timedelta(days=days - 1)
    for scope in scopes:
        states = _list_day_states(context, *scope, since, today)
        _update_pending_days(context, *scope, states, include_recent=False)

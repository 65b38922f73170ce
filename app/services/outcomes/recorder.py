"""Merging new reports into stored outcomes, and attributing each outcome to a decision."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache
from operator import attrgetter
from typing import Literal, NamedTuple

import msgspec

from app.clock import format_timestamp, get_current_time
from app.policy.arrears_history import HistoryEntry, summarise_arrears
from app.policy.loan_status import (
    NOT_TAKEN_UP,
    UNDATED,
    DefaultDefinition,
    OutcomeReport,
    ReportsByApplication,
    select_effective_reports,
)
from app.services.context import Context
from app.storage import outcomes, overrides
from app.storage.daily_counts import get_decision_day
from app.storage.outcomes import ApplicationDecisionRow, OutcomeRow

_CACHE_SIZE = 1 << 14

type Effect = Literal["recorded", "updated", "unchanged", "outdated", "unknown", "dated_before_decision"]


class OutcomeChange(NamedTuple):
    application_id: str
    effect: Effect
    previous_row: OutcomeRow | None = None
    row: OutcomeRow | None = None  # None unless the effect is "recorded" or "updated"
    is_rejected: bool = False  # the row is a new loan on an application whose final decision is a rejection


class _MergedReports(NamedTuple):
    effective_reports: tuple[OutcomeReport, ...]
    history: tuple[HistoryEntry, ...]
    history_json: str


class _AttributedDecision(NamedTuple):
    """The columns of `OutcomeRow` that are copied from a decision."""

    decision_id: str
    borrower_id: str | None
    decided_on: int
    model_version: int
    risk: int
    decision: str
    bins: str


def _find_last_decision(decisions: list[ApplicationDecisionRow], max_day: int) -> _AttributedDecision | None:
    """Return the last decision up to `max_day`: an application scored several times counts once."""
    last_decision = borrower_id = None
    for decision in sorted(decisions, key=attrgetter("id")):
        borrower_id = decision.borrower_id or borrower_id
        if (day := get_decision_day(decision.id)) <= max_day:
            last_decision, decided_on = decision, day
    if last_decision is None:
        return None
    pd = last_decision.pd
    risk = max(round(math.log(pd / max(1 - pd, 1e-9)) * outcomes.RISK_UNITS), -outcomes.MAX_RISK)
    return _AttributedDecision(
        last_decision.id,
        borrower_id,
        decided_on,
        last_decision.model_version,
        risk,
        last_decision.decision,
        last_decision.bins.hex(),
    )


class OutcomeRecorder:
    def __init__(self, product: str, definition: DefaultDefinition, actor: str, restore: bool) -> None:
        self._restore = restore
        self._product, self._actor_and_timestamp = product, (actor, format_timestamp(get_current_time()))
        # Most applications have identical reports, so these caches have a high hit rate.
        self._merge_reports_cached = lru_cache(_CACHE_SIZE)(self._merge_reports)
        self._compute_status_cached = lru_cache(_CACHE_SIZE)(definition.compute_loan_status)
        self._summarise_arrears_cached = lru_cache(_CACHE_SIZE)(summarise_arrears)

    def _merge_reports(
        self, history_json: str, new_reports: tuple[OutcomeReport, ...]
    ) -> _MergedReports | Literal["unchanged", "outdated"]:
        """Append only the reports that the history lacks, so that an old file cannot undo a correction."""
        history: list[HistoryEntry] = list(map(tuple, msgspec.json.decode(history_json)))
        known_reports = [OutcomeReport(*entry[:3]) for entry in history]
        previous_reports = select_effective_reports(known_reports)
        added_reports = [
            report
            for report in new_reports
            if (self._restore and (report not in previous_reports or not report.as_of))
            or report not in known_reports
        ]
        effective_reports = select_effective_reports([*previous_reports, *added_reports])
        if effective_reports == previous_reports:
            is_current = select_effective_reports([*previous_reports, *new_reports]) == previous_reports
            return "unchanged" if is_current else "outdated"
        history += [(*report, *self._actor_and_timestamp) for report in added_reports]
        return _MergedReports(tuple(effective_reports), tuple(history), msgspec.json.encode(history).decode())

    def _compute_change(
        self,
        application_id: str,
        new_reports: list[OutcomeReport],
        stored_row: OutcomeRow | None,
        decisions: list[ApplicationDecisionRow],
        reviewed_decisions: dict[str, str],
    ) -> OutcomeChange:
        merged = self._merge_reports_cached(stored_row.reports if stored_row else "[]", tuple(new_reports))
        if isinstance(merged, str):
            return OutcomeChange(application_id, merged)
        report_days = [report.as_of for report in new_reports if report.as_of != UNDATED]
        max_day = min(report_days, default=date.max.toordinal()) + 1  # one day of tolerance, for time zones
        decision: _AttributedDecision | None
        if stored_row and (stored_row.status != NOT_TAKEN_UP or not decisions):
            decision = _AttributedDecision._make(
                getattr(stored_row, name) for name in _AttributedDecision._fields
            )
        elif not decisions:
            return OutcomeChange(application_id, "unknown")
        else:
            decision = _find_last_decision(decisions, max_day)
        if decision is None or decision.decided_on > max_day:
            return OutcomeChange(application_id, "dated_before_decision")
        loan_status = self._compute_status_cached(merged.effective_reports, decision.decided_on)
        row = OutcomeRow._make(
            (
                self._product,
                application_id,
                *decision[:-2],
                *loan_status,
                stored_row.revision + 1 if stored_row else 1,
                merged.history_json,
                decision.decision,
                decision.bins,
                *self._summarise_arrears_cached(merged.history, decision.decided_on, bool(loan_status.bad)),
            )
        )
        is_new_loan = bool(decisions) and loan_status.status != NOT_TAKEN_UP
        is_rejected = is_new_loan and reviewed_decisions.get(row.decision_id, row.decision) == "reject"
        return OutcomeChange(
            application_id, "updated" if stored_row else "recorded", stored_row, row, is_rejected
        )

    def record_batch(
        self, context: Context, application_ids: Sequence[str], reports: ReportsByApplication
    ) -> list[OutcomeChange]:
        """Read, then write in a short transaction. Retry if a concurrent writer changed a row in between."""
        while True:
            decisions: dict[str, list[ApplicationDecisionRow]] = {}
            with context.database.read() as connection:
                stored_rows = {
                    row.application_id: row
                    for row in outcomes.list_outcomes(connection, self._product, application_ids)
                }
                unattributed_ids = [
                    application_id
                    for application_id in application_ids
                    if application_id not in stored_rows or stored_rows[application_id].status == NOT_TAKEN_UP
                ]
                for decision in outcomes.list_application_decisions(
                    connection, self._product, unattributed_ids
                ):
                    decisions.setdefault(decision.application_id, []).append(decision)
                reviewed_decisions = overrides.list_reviewed_decisions(
                    connection, [decision.id for rows in decisions.values() for decision in rows]
                )
            changes = [
                self._compute_change(
                    application_id,
                    reports[application_id],
                    stored_rows.get(application_id),
                    decisions.get(application_id, []),
                    reviewed_decisions,
                )
                for application_id in application_ids
            ]
            with suppress(outcomes.StaleOutcomeError):
                if rows := [change.row for change in changes if change.row]:
                    with context.database.write() as connection:
                        outcomes.save_outcomes(connection, self._product, rows)
                return changes

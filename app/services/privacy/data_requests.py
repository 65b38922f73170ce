"""Exporting and erasing a data subject's records, and purging old ones. No other code deletes a record."""

import calendar
import re
import time
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, cast

from app.clock import format_timestamp, get_current_time
from app.errors import Conflict, FieldError, InvalidInput
from app.services.context import Context
from app.services.decision_log.search import serialize_decision_rows
from app.services.jobs.job_queue import remove_stale_uploads
from app.services.privacy.schemas import (
    DataSubject,
    DataSubjectExport,
    DeletionResult,
    DeletionSummary,
    ExportPreview,
    PrivacyRequestOptions,
    RecordSummary,
)
from app.services.privacy.subject_records import DataSubjectRecords, find_subject_records
from app.services.privacy.training_data import (
    StoredLoans,
    list_models_holding_rows,
    list_models_holding_values,
    save_without_loans,
)
from app.storage import audit, files, jobs, privacy
from app.storage.database import Connection
from app.storage.decisions import DecisionKeyRow
from app.storage.privacy import RecordCounts
from app.storage.registry import RunRow

_PURGE_BATCH_SIZE = 1000
RunLoanIndices = Sequence[tuple[RunRow, Collection[int]]]  # training runs, with row indices of their loans


class DeletionPlan(NamedTuple):
    searched_run_count: int
    training_loans: RunLoanIndices
    decision_keys: Sequence[DecisionKeyRow] = ()
    reassigned_outcome_keys: Sequence[DecisionKeyRow] = ()
    older_than: datetime | None = None


def subtract_months_from_today(months: int) -> datetime:
    """Return midnight UTC on the day `months` months before today."""
    today = get_current_time()
    year, month = divmod(max(today.year * 12 + today.month - 1 - months, 1970 * 12), 12)
    return datetime(year, month + 1, min(today.day, calendar.monthrange(year, month + 1)[1]), tzinfo=UTC)


def _build_summary(
    connection: Connection, counts: RecordCounts, training_loans: RunLoanIndices
) -> RecordSummary:
    return {
        **counts,
        "training_rows": sum(len(indices) for _, indices in training_loans),
        "models_holding_rows": list_models_holding_rows(connection, [run for run, _ in training_loans]),
    }


def _summarise_records(connection: Connection, records: DataSubjectRecords) -> RecordSummary:
    counts = privacy.count_records(connection, [row.id for row in records.decisions])
    counts["outcomes"] += len(records.reassigned_outcome_keys)
    return _build_summary(connection, counts, records.training_loans)


def _redact_ids(
    options: PrivacyRequestOptions, subject: DataSubject, records: DataSubjectRecords
) -> PrivacyRequestOptions:
    """Remove the subject's ids from `reason`. The audit trail is permanent, and a hashed id is guessable."""
    ids = {subject.borrower_id, *subject.application_ids, *(row.application_id for row in records.decisions)}
    reason = options.reason or ""
    quoted_ids = [text for text in ids if text and text.casefold() in reason.casefold()]
    if not quoted_ids:
        return options
    pattern = "|".join(map(re.escape, sorted(quoted_ids, key=len, reverse=True)))
    return options._replace(reason=re.sub(rf"(?i)(?<![^\W_])({pattern})(?![^\W_])", "[id]", reason))


def export_records(
    context: Context, subject: DataSubject, options: PrivacyRequestOptions
) -> DataSubjectExport | ExportPreview:
    """Return all of the subject's records, or only their counts in a dry run."""
    records = find_subject_records(context, subject)
    with context.database.read() as connection:
        summary = _summarise_records(connection, records)
        decisions = serialize_decision_rows(connection, records.decisions)
    if options.dry_run:
        return ExportPreview(**summary, dry_run=True)
    with context.database.write() as connection:
        reason = _redact_ids(options, subject, records).reason
        audit.record_event(connection, options.actor, "records.export", reason=reason, **summary)
    return DataSubjectExport(
        borrower_id=subject.borrower_id,
        exported_at=format_timestamp(get_current_time()),
        decisions=[
            {**decision, "idempotency_key": row.idempotency_key}
            for decision, row in zip(decisions, records.decisions, strict=True)
        ],
        training_rows=[
            {"product": run.product, "run": run.id, "stored_at": format_timestamp(run.created_at), **loan}
            for run, loans in records.training_loans
            for loan in loans.values()
        ],
        models_holding_rows=summary["models_holding_rows"],
    )


def erase_records(context: Context, subject: DataSubject, options: PrivacyRequestOptions) -> DeletionResult:
    """Delete all of the subject's records in one transaction."""
    records = find_subject_records(context, subject)
    retention_start = subtract_months_from_today(context.settings.retention_months)
    with context.database.read() as connection:
        summary = _summarise_records(connection, records)
        retained_count = privacy.count_newer_decisions(
            connection, retention_start, [row.id for row in records.decisions]
        )
        models = [
            model
            for run, loans in records.training_loans
            for model in list_models_holding_values(connection, run, loans)
        ]
    for run, loans in records.training_loans:
        expired_indices = StoredLoans.from_run(context, run).find_older_than(context, retention_start.date())
        retained_count += len(loans.keys() - expired_indices)
    inside_retention = retained_count if context.settings.retention_months else 0
    decision_keys = [DecisionKeyRow(row.id, row.product, row.application_id) for row in records.decisions]
    return _execute_deletion(
        context,
        privacy.ERASE_ACTION,
        _redact_ids(options, subject, records),
        cast(
            DeletionSummary,
            {**summary, "inside_retention": inside_retention, "models_holding_values": models},
        ),
        DeletionPlan(
            records.searched_run_count, records.training_loans, decision_keys, records.reassigned_outcome_keys
        ),
    )


def purge_records(context: Context, months: int, options: PrivacyRequestOptions) -> DeletionResult:
    """Delete stored loans and decisions older than `months`, except decisions with a newer review or outcome."""
    threshold = subtract_months_from_today(months)
    with context.database.read() as connection:
        runs = privacy.list_runs(connection)
    training_loans = [
        (run, indices)
        for run in runs
        if (indices := StoredLoans.from_run(context, run).find_older_than(context, threshold.date()))
    ]
    with context.database.read() as connection:
        summary = _build_summary(
            connection, privacy.count_older_records(connection, threshold), training_loans
        )
    retention_start = subtract_months_from_today(context.settings.retention_months)
    retained_count = 0
    if threshold > retention_start:
        with context.database.read() as connection:
            expired_counts = privacy.count_older_records(connection, retention_start)
        retained_count = summary["decisions"] - expired_counts["decisions"]
        for run, indices in training_loans:
            expired_indices = StoredLoans.from_run(context, run).find_older_than(
                context, retention_start.date()
            )
            retained_count += len(indices) - len(expired_indices)
    return _execute_deletion(
        context,
        privacy.PURGE_ACTION,
        options,
        cast(
            DeletionSummary,
            {**summary, "inside_retention": retained_count, "before": threshold.date().isoformat()},
        ),
        DeletionPlan(len(runs), training_loans, older_than=threshold),
    )


def _check_retention(context: Context, options: PrivacyRequestOptions, retained_count: int) -> None:
    if options.override_retention and not (options.reason or "").strip():
        raise InvalidInput.from_field_errors(
            FieldError("--reason", "is required to override the retention period")
        )
    if retained_count and not options.override_retention:
        raise Conflict(
            f"Nothing was deleted: {retained_count:,} of these records are inside the retention period of "
            f"{context.settings.retention_months} months. To delete them, add --override-retention and --reason.",
            code="inside_retention",
        )


def _check_no_training(connection: Connection, searched_run_count: int) -> None:
    if jobs.list_unfinished_jobs(connection) or len(privacy.list_runs(connection)) != searched_run_count:
        raise Conflict(
            "Nothing was deleted: a training job is queued, running or has just ended, and could store these "
            "records again. Let it finish or cancel it, then repeat this command.",
            code="job_unfinished",
        )


def _execute_deletion(
    context: Context,
    action: str,
    options: PrivacyRequestOptions,
    summary: DeletionSummary,
    plan: DeletionPlan,
) -> DeletionResult:
    database = context.database
    # Raw uploads have arbitrary formats and cannot be searched, so all of them are deleted.
    with database.read() as connection:
        upload_count = len(files.list_temporary_files(connection, get_current_time()))
    if options.dry_run:
        return cast(DeletionResult, {**summary, "uploads": upload_count, "dry_run": True})
    _check_retention(context, options, summary["inside_retention"])
    replacements = [(run, *save_without_loans(context, run, indices)) for run, indices in plan.training_loans]
    with database.write() as connection:
        _check_no_training(connection, plan.searched_run_count)
        for run, data_file, evidence_file in replacements:
            privacy.replace_run_files(connection, run, data_file, evidence_file)
        privacy.delete_decisions(connection, plan.decision_keys)
        privacy.delete_decision_outcomes(connection, plan.reassigned_outcome_keys)
        audit.record_event(
            connection, options.actor, action, reason=options.reason, **summary, uploads=upload_count
        )
    if plan.older_than:
        _delete_older_decisions(context, plan.older_than)
    remove_stale_uploads(context, timedelta(0))
    journal_cleared = privacy.clear_journal(database)
    return DeletionResult(**summary, uploads=upload_count, dry_run=False, journal_cleared=journal_cleared)


def _delete_older_decisions(context: Context, threshold: datetime) -> None:
    after_id = ""
    while True:
        with context.database.read() as connection:
            decision_keys = privacy.list_older_decisions(connection, threshold, after_id, _PURGE_BATCH_SIZE)
        if not decision_keys:
            return
        started_at = time.monotonic()
        with context.database.write() as connection:
            privacy.delete_decisions(connection, decision_keys)
        after_id = decision_keys[-1].id
        if context.database.is_sqlite:  # its write lock has no queue: release it for half of the time
            time.sleep(time.monotonic() - started_at)

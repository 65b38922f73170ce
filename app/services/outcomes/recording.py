"""Recording and reading the outcomes of applications."""

import io
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import date
from itertools import batched
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from app.errors import FieldError, InvalidInput
from app.policy.loan_status import (
    BAD,
    DefaultDefinition,
    ReportsByApplication,
    add_report,
    build_report,
)
from app.schema.json_parsing import parse_json
from app.schema.json_size import count_max_values, measure_json_list
from app.schema.spec import ReadOptions, Spec
from app.schema.validation import validate_model
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.outcomes.recorder import Effect, OutcomeRecorder
from app.services.outcomes.schemas import (
    MAX_OUTCOMES_PER_REQUEST,
    Outcome,
    OutcomeList,
    OutcomeRecordingResult,
    RecordedOutcome,
    StatusChange,
)
from app.services.registry.loading import get_version_run
from app.services.subprocesses import run_in_subprocess
from app.storage import audit, outcomes
from app.storage.database import Connection
from app.storage.outcomes import OutcomeRow
lazy from app.services.outcomes.files import read_reports  # loads polars

# Larger inputs are recorded in a subprocess.
_MAX_IN_PROCESS_REPORTS = 10_000
_MAX_IN_PROCESS_VALUES = 50_000
_MAX_OUTCOME_VALUES = 20  # an outcome has five keys
# Scoring waits for each transaction on SQLite, and competes with it for CPU on PostgreSQL.
_SQLITE_BATCH_SIZE, _POSTGRESQL_BATCH_SIZE = 400, 1000


def _build_reports(submitted_outcomes: Sequence[Outcome]) -> ReportsByApplication:
    reports: ReportsByApplication = {}
    for index, outcome in enumerate(submitted_outcomes):
        try:
            report = build_report(outcome.bad, outcome.days_past_due, outcome.as_of, outcome.taken_up)
            add_report(reports, outcome.application_id, report)
        except ValueError as error:
            raise InvalidInput.from_field_errors(FieldError(f"outcomes.{index}", str(error))) from None
    return reports


class ParsedOutcomeList(NamedTuple):
    product: str | None
    reports: ReportsByApplication
    restore: bool


def _parse_outcome_list(_: Context, body: bytes | bytearray) -> ParsedOutcomeList:
    outcome_list = validate_model(OutcomeList, parse_json(body), "body")
    return ParsedOutcomeList(
        outcome_list.product, _build_reports(outcome_list.outcomes), outcome_list.restore
    )


def parse_outcome_list(context: Context, body: bytearray) -> ParsedOutcomeList:
    """Parse a JSON `OutcomeList`, using bounded memory in this process."""
    if count_max_values(body) <= _MAX_IN_PROCESS_VALUES:
        return _parse_outcome_list(context, body)
    max_item_count = MAX_OUTCOMES_PER_REQUEST + 2  # `product` and `restore` count as items
    size = measure_json_list(body, max_item_count)
    if size.item_count > max_item_count or size.max_item_values > _MAX_OUTCOME_VALUES:
        detail = f"must be a list of at most {MAX_OUTCOMES_PER_REQUEST:,} outcomes, with no nested values"
        raise InvalidInput.from_field_errors(FieldError("outcomes", detail))
    return run_in_subprocess(context, _parse_outcome_list, io.BytesIO(body))


def record_outcomes(
    context: Context, product: str, submitted_outcomes: Sequence[Outcome], actor: str
) -> OutcomeRecordingResult:
    return record_reports(context, product, _build_reports(submitted_outcomes), actor)


def record_reports(
    context: Context, product: str, reports: ReportsByApplication, actor: str, restore: bool = False
) -> OutcomeRecordingResult:
    """Record `reports`. `restore` also applies those that were recorded before and corrected since."""
    product = parse_product_name(product)
    spec = _load_spec(context, product)
    if len(reports) > _MAX_IN_PROCESS_REPORTS:
        return run_in_subprocess(context, _record_reports, product, spec, reports, actor, restore)
    return _record_reports(context, product, spec, reports, actor, restore)


def record_outcome_upload(
    context: Context, product: str, file: IO[bytes], options: ReadOptions, actor: str, restore: bool = False
) -> OutcomeRecordingResult:
    """Run `record_outcome_file` for a serving process, which parses no file itself."""
    return run_in_subprocess(context, record_outcome_file, product, file, options, actor, restore)


def record_outcome_file(
    context: Context,
    product: str,
    source: bytes | Path,
    options: ReadOptions,
    actor: str,
    restore: bool = False,
) -> OutcomeRecordingResult:
    """Validate the whole file, then record it."""
    product = parse_product_name(product)
    spec = _load_spec(context, product)
    reports, notes = read_reports(source, options, spec)
    result = _record_reports(context, product, spec, reports, actor, restore)
    return {**result, "notes": notes + result["notes"]}


def _load_spec(context: Context, product: str) -> Spec:
    with context.database.read() as connection:
        return Spec.model_validate(get_version_run(connection, product).spec)


def _build_notes(result: OutcomeRecordingResult) -> list[str]:
    late_default_count = sum(
        change["status"] == BAD and change["bad_in_window"] is False for change in result["status_changes"]
    )
    notes = (
        (
            len(result["outdated"]),
            "Reports that were corrected since, and not applied again: {:,}. To undo a correction, use restore.",
        ),
        (
            late_default_count,
            "Loans that were good at the end of their outcome window and are now bad: {:,}. Each is a recorded "
            "default, but stays good in performance and retraining. To correct the earlier report, send its "
            "date or no date.",
        ),
        (len(result["rejected"]), "Loans recorded although their final decision is a rejection: {:,}."),
    )
    return [text.format(count) for count, text in notes if count]


def _record_reports(
    context: Context, product: str, spec: Spec, reports: ReportsByApplication, actor: str, restore: bool
) -> OutcomeRecordingResult:
    recorder = OutcomeRecorder(product, DefaultDefinition.from_spec(spec), actor, restore)
    batch_size = _SQLITE_BATCH_SIZE if context.database.is_sqlite else _POSTGRESQL_BATCH_SIZE
    ids_by_effect: defaultdict[Effect, list[str]] = defaultdict(list)
    rejected_ids: list[str] = []
    status_changes: list[StatusChange] = []
    try:
        for batch_ids in batched(sorted(reports), batch_size, strict=False):
            for application_id, effect, previous, row, is_rejected in recorder.record_batch(
                context, batch_ids, reports
            ):
                ids_by_effect[effect].append(application_id)
                if is_rejected:
                    rejected_ids.append(application_id)
                if (
                    previous
                    and row
                    and (previous.status, bool(previous.label)) != (row.status, bool(row.label))
                ):
                    status_changes.append(
                        {
                            "application_id": application_id,
                            "previous_status": previous.status,
                            "status": row.status,
                            "bad_in_window": row.label,
                        }
                    )
    finally:
        recorded, updated = len(ids_by_effect["recorded"]), len(ids_by_effect["updated"])
        if recorded or updated:
            with context.database.write() as connection:
                audit.record_event(
                    connection, actor, "outcomes.record", product, recorded=recorded, updated=updated
                )
    result: OutcomeRecordingResult = {
        "product": product,
        "received": len(reports),
        "recorded": recorded,
        "updated": updated,
        "unchanged": len(ids_by_effect["unchanged"]) + len(ids_by_effect["outdated"]),
        "unknown": ids_by_effect["unknown"],
        "dated_before_decision": ids_by_effect["dated_before_decision"],
        "outdated": ids_by_effect["outdated"],
        "rejected": rejected_ids,
        "status_changes": status_changes,
        "notes": [],
    }
    return {**result, "notes": _build_notes(result)}


def _format_date(day: int | None) -> str | None:
    return date.fromordinal(day).isoformat() if day else None


def _serialize_outcome(row: OutcomeRow) -> RecordedOutcome:
    return {
        "status": row.status,
        "bad": row.bad,
        "days_past_due": row.days_past_due,
        "as_of": _format_date(row.as_of),
        "history": [
            {
                "status": status,
                "days_past_due": days_past_due,
                "as_of": _format_date(as_of),
                "recorded_by": recorded_by,
                "recorded_at": recorded_at,
            }
            for status, days_past_due, as_of, recorded_by, recorded_at in msgspec.json.decode(row.reports)
        ],
    }


def get_outcomes(
    connection: Connection, product: str, application_ids: Collection[str]
) -> dict[str, RecordedOutcome]:
    """Return outcomes by application id, omitting applications that have none."""
    rows = outcomes.list_outcomes(connection, product, application_ids)
    return {row.application_id: _serialize_outcome(row) for row in rows}

"""Previewing how training would read an uploaded file, with an analyst's corrections to the spec."""

from dataclasses import dataclass, field

import numpy as np

from app.child_processes import ChildTerminated
from app.errors import InvalidInput, LendscoreError, TooLarge
from app.intake.datasets.schemas import InspectionSummary
from app.schema.spec import Spec, parse_read_options
from app.services.context import Context
from app.services.subprocesses import run_in_subprocess
from app.services.training.corrections import UploadChoices, format_spec
from app.services.training.drafts import get_upload_name
from app.services.training.schemas import TrainingOrder
from app.services.training.stored_counts import save_counts
from app.storage import files
lazy from app.intake.datasets.loan_dataset import LoanDataset
lazy from app.intake.datasets.loans import (
    load_loans,  # loads polars, so only the child process imports it
)
lazy from app.intake.formats.tables import Table, read_table
lazy from app.intake.inference.columns import extract_levels
lazy from app.services.training.inspection import inspect_loans
lazy from app.training.options import TrainOptions
lazy from app.training.single_model import iter_value_counts
lazy from app.training.splits import check_sample_size

_PREVIEW_ROWS = 5
_MAX_TARGET_VALUES = 40


@dataclass
class UploadPreview:
    """Attributes keep their defaults from the first step that fails or lacks a required option."""

    file_name: str
    row_count: int = 0
    columns: list[str] = field(default_factory=list)
    first_rows: list[tuple[str | None, ...]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    target: str | None = None
    target_values: list[tuple[str, int]] = field(default_factory=list)  # (value, count), most frequent first
    spec: Spec | None = None
    summary: InspectionSummary | None = None
    direction_notes: dict[str, str] = field(default_factory=dict)  # by field name
    order: TrainingOrder | None = None  # set once the options are sufficient to train
    error: LendscoreError | None = None


def _count_values(table: Table, column: str) -> list[tuple[str, int]]:
    levels = extract_levels(table.frame[column])
    if len(levels.names) < 2:  # the other outcome may be spelled like a missing value, as in + and -
        levels = extract_levels(table.frame[column], frozenset({""}))
    counts = np.bincount(levels.codes[~np.isnan(levels.codes)].astype(np.int64))
    return list(zip(levels.names[:_MAX_TARGET_VALUES], counts.tolist(), strict=False))


def _fill_preview(preview: UploadPreview, content: bytes, order: TrainingOrder) -> LoanDataset | None:
    spec, target = preview.spec, order.options.get("target")
    if spec:
        target = spec.days_past_due.column if spec.days_past_due else spec.target
    read_options = spec.reading if spec else parse_read_options(order.options)
    expected_columns = [target] if target else []
    table = read_table(content, read_options, expected_columns).select_header(expected_columns)
    preview.row_count, preview.columns, preview.notes = len(table), table.frame.columns, table.notes
    preview.first_rows = table.frame.head(_PREVIEW_ROWS).rows()
    preview.target = table.find_column(target or "")
    has_target_values = preview.target is not None and not (spec and spec.days_past_due)
    if preview.target and has_target_values:
        preview.target_values = _count_values(table, preview.target)
    if spec is None or (has_target_values and not spec.bad):  # the bad value is never inferred
        return None
    loans = load_loans(table, spec)
    inspection = inspect_loans(loans)
    preview.summary, preview.direction_notes = inspection.summary, inspection.direction_notes
    preview.notes, preview.spec = loans.notes, loans.spec
    preview.order = order.model_copy(update={"spec": format_spec(spec), "options": {}})
    return loans


def _build_preview(context: Context, upload_id: str, choices: UploadChoices) -> UploadPreview:
    preview, order = UploadPreview(get_upload_name(context, upload_id)), choices.order
    with context.database.read() as connection:
        content = files.load_file(connection, upload_id)
    try:
        preview.spec = choices.build_spec(context)
    except InvalidInput as error:
        # A missing target is not an error until the analyst has chosen one.
        if order.options.get("target") or [field_error.field for field_error in error.errors] != ["target"]:
            preview.error = error
    try:
        if loans := _fill_preview(preview, content, order):
            check_sample_size(loans.dataset)
            options = TrainOptions(test_from=loans.spec.test_from, refit=loans.spec.refit)
            counts = iter_value_counts(loans.dataset, options)
            save_counts(context, upload_id, choices.compute_fingerprint(context), counts)
    except (InvalidInput, TooLarge) as error:
        preview.error = preview.error or error
    return preview


def preview_upload(context: Context, upload_id: str, choices: UploadChoices) -> UploadPreview:
    """Preview an upload under `choices`, and store its value counts if it can be trained on."""
    file_name = get_upload_name(context, upload_id)
    try:
        return run_in_subprocess(context, _build_preview, upload_id, choices)
    except (TooLarge, ChildTerminated) as error:
        return UploadPreview(file_name, error=error)

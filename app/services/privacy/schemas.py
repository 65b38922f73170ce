"""Requests to export or delete a data subject's records, and their results."""

from typing import NamedTuple, NotRequired, TypedDict

from pydantic import JsonValue

from app.schema.validation import StrictModel
from app.services.decision_log.schemas import LoggedDecision
from app.services.identifiers import Id
from app.storage.privacy import RecordCounts


class DataSubject(StrictModel):
    borrower_id: Id | None = None
    product: str | None = None  # the product of `application_ids`
    application_ids: tuple[Id, ...] = ()  # applications that were sent without a borrower id


class PrivacyRequestOptions(NamedTuple):
    actor: str
    reason: str | None = None
    override_retention: bool = False
    dry_run: bool = False


class ModelHoldingRows(TypedDict):
    """A model version that may store applicants' values, as support vectors or prototypes."""

    product: str
    version: int
    family: str
    live: bool


class ModelHoldingValues(ModelHoldingRows):
    """A model version whose file holds a rare value of the subject, as a level, an extreme, a median or an edge."""

    fields: list[str]


class RecordSummary(RecordCounts):
    training_rows: int
    models_holding_rows: list[ModelHoldingRows]


class ExportPreview(RecordSummary):
    dry_run: bool


class ExportedDecision(LoggedDecision):
    idempotency_key: str | None


class StoredLoan(TypedDict):
    bad: bool | None
    logged: bool
    application_id: str | None
    borrower_id: str | None
    application: dict[str, JsonValue]


class ExportedTrainingRow(StoredLoan):
    product: str
    run: int
    stored_at: str


class DataSubjectExport(TypedDict):
    borrower_id: str | None
    exported_at: str
    decisions: list[ExportedDecision]
    training_rows: list[ExportedTrainingRow]
    models_holding_rows: list[ModelHoldingRows]


class DeletionSummary(RecordSummary):
    inside_retention: int
    models_holding_values: NotRequired[list[ModelHoldingValues]]  # erasures only
    before: NotRequired[str]  # purges only: the threshold date


class DeletionResult(DeletionSummary):
    uploads: int
    dry_run: bool
    journal_cleared: NotRequired[bool]  # absent in a dry run

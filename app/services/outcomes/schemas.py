"""Requests to record outcomes, and the recorded results."""

from datetime import date
from typing import Annotated, Self, TypedDict

from pydantic import ConfigDict, Field, model_validator

from app.policy.loan_status import MAX_DAYS_PAST_DUE
from app.schema.validation import StrictModel
from app.services.identifiers import Id

MAX_OUTCOMES_PER_REQUEST = 100_000


class Outcome(StrictModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    application_id: Id = Field(min_length=1)
    bad: bool | None = None
    days_past_due: int | None = Field(default=None, ge=0, le=MAX_DAYS_PAST_DUE)
    as_of: date | None = Field(
        default=None, description="The observation date. Without it the outcome is final."
    )
    taken_up: bool = Field(default=True, description="False if no loan was made.")

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.taken_up and self.bad is None and self.days_past_due is None:
            raise ValueError("needs bad, days_past_due or taken_up")
        return self


Restore = Annotated[
    bool, Field(description="Apply a report even if it was recorded before and has been corrected since.")
]


class OutcomeList(StrictModel):
    product: Id | None = Field(default=None, description="Defaults to the default product.")
    outcomes: list[Outcome] = Field(max_length=MAX_OUTCOMES_PER_REQUEST)
    restore: Restore = False


class StatusChange(TypedDict):
    """`bad_in_window` is the label for performance and retraining. It is null until it is known."""

    application_id: str
    previous_status: str
    status: str
    bad_in_window: bool | None


class OutcomeRecordingResult(TypedDict):
    product: str
    received: Annotated[int, Field(description="The number of distinct applications.")]
    recorded: int
    updated: int
    unchanged: int
    unknown: Annotated[list[str], Field(description="Ids with no decision for this product. Not recorded.")]
    dated_before_decision: Annotated[
        list[str], Field(description="Ids whose `as_of` precedes their decision. Not recorded.")
    ]
    outdated: Annotated[
        list[str],
        Field(description="Ids whose report was corrected since it was recorded. Counted as unchanged."),
    ]
    rejected: Annotated[
        list[str], Field(description="Ids of new loans whose final decision is a rejection. Recorded.")
    ]
    status_changes: Annotated[
        list[StatusChange],
        Field(description="The updates that changed a status. The others only add a report."),
    ]
    notes: list[str]


class OutcomeHistoryEntry(TypedDict):
    """One report on a loan. `status` is null if the report gave only `days_past_due`."""

    status: str | None
    days_past_due: int | None
    as_of: str | None
    recorded_by: str
    recorded_at: str


class RecordedOutcome(TypedDict):
    """A loan's current status. `bad` is null if the loan is indeterminate or was not taken up."""

    status: str
    bad: bool | None
    days_past_due: int | None
    as_of: str | None
    history: list[OutcomeHistoryEntry]

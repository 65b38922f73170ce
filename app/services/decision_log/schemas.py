"""Requests and results of searching, reviewing and replaying logged decisions."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field, JsonValue, StringConstraints, ValidationInfo, field_validator

from app.policy.schemas import MAX_TERMS, Code, Value
from app.schema.date_range import DateRange
from app.schema.nesting import check_storable_json
from app.schema.validation import StrictModel
from app.scoring.results import Arm, Decision, DecisionResult, Terms
from app.services.identifiers import Id, parse_product_name
from app.services.outcomes.schemas import RecordedOutcome
from app.storage import decisions

_MAX_TERM_LENGTH = 200


class DecisionFilters(DateRange):
    product: Id | None = None
    decision: Decision | None = Field(default=None, description="The original decision, before any review.")
    application_id: Id | None = None
    borrower_id: Id | None = None
    test: bool | None = None
    unsettled: bool = Field(
        default=False, description="Only referrals that are neither reviewed nor replaced."
    )
    final_decision: Decision | None = Field(default=None, description="The decision after the latest review.")
    superseded: bool | None = Field(default=None, description="Whether a later decision has replaced it.")
    id: Id | None = Field(
        default=None, description="A decision, application or borrower id, in any letter case."
    )

    def to_query(self) -> decisions.DecisionQuery:
        return decisions.DecisionQuery(
            parse_product_name(self.product) if self.product else None,
            self.decision,
            self.application_id or None,
            self.borrower_id or None,
            self.start_time,
            self.end_time,
            self.test,
            self.unsettled,
            self.final_decision,
            self.superseded,
            self.id or None,
        )


ReasonText = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=2000, pattern=r"^[^\x00]*$")
]


NoteText = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000, pattern=r"^[^\x00]*$")]


class Review(StrictModel):
    decision: Literal["approve", "reject"]
    reason: ReasonText = Field(
        description="Written for the applicant: it is printed first on a rejection's notice."
    )
    note: NoteText | None = Field(
        default=None, description="Internal: never on a notice, nor shown to a scorer."
    )
    terms: dict[Code, Value] | None = Field(
        default=None,
        max_length=2 * MAX_TERMS,
        description="With an approval: the terms that differ from the policy's.",
    )

    @field_validator("terms")
    @classmethod
    def _check_terms(cls, terms: dict[str, Value] | None, info: ValidationInfo) -> dict[str, Value] | None:
        if terms and info.data.get("decision") == "reject":
            raise ValueError("can be given only with decision 'approve'")
        check_storable_json(terms)
        if any(isinstance(value, str) and len(value) > _MAX_TERM_LENGTH for value in (terms or {}).values()):
            raise ValueError(f"must not contain text of more than {_MAX_TERM_LENGTH} characters")
        return terms


class _DecisionIdentity(TypedDict):
    decision_id: str
    application_id: str
    product: str


class DecisionModelVersion(TypedDict):
    version: int
    family: str


class EarlierReview(TypedDict):
    """An officer's rejection of an earlier decision on the application. It prevents an automatic approval."""

    decision_id: str
    reason: str
    reviewed_at: str


class LoggedResponse(_DecisionIdentity, DecisionResult):
    """The response to a scoring request, as it was sent."""

    model: DecisionModelVersion
    policy_version: int
    decided_at: str
    arm: NotRequired[Arm]  # only during a challenge
    earlier_review: NotRequired[EarlierReview]


class LoggedBorrowerHistory(TypedDict):
    """The borrower's history at the time of the decision."""

    defaults: int | None
    recent_applications: int | None


class LoggedReview(TypedDict):
    decision: Literal["approve", "reject"]
    reason: str
    reviewer: str
    reviewed_at: str
    note: NotRequired[str]  # never for a scorer
    terms: NotRequired[Terms]  # those that the officer changed


class ReferralClaim(TypedDict):
    officer: str
    claimed_at: str


class LoggedDecision(LoggedResponse):
    """A response with its application, reviews and outcome."""

    application: dict[str, JsonValue]
    metadata: NotRequired[dict[str, JsonValue]]  # only if the request had it
    borrower_id: str | None
    history: LoggedBorrowerHistory | None
    caller: str
    test: bool
    reviews: list[LoggedReview]
    final_decision: Annotated[Decision, Field(description="The decision after the latest review.")]
    final_terms: NotRequired[Terms]  # of a final approval, with the officer's changes
    superseded_by: Annotated[str | None, Field(description="If replaced, the id of the standing decision.")]
    claim: NotRequired[ReferralClaim]  # while an officer has taken the referral
    outcome: RecordedOutcome | None


class ApplicationRecord(TypedDict):
    current: Annotated[
        LoggedDecision | None, Field(description="The standing decision; null if the caller may not read it.")
    ]
    decisions: Annotated[list[LoggedDecision], Field(description="The latest 100 at most, oldest first.")]


class DecisionPage(TypedDict):
    decisions: list[LoggedDecision]
    next_cursor: str | None


class ReplayFieldError(TypedDict):
    field: str
    detail: str


class ReplayFailure(TypedDict):
    """The validation errors of a logged application that is no longer valid."""

    errors: list[ReplayFieldError]


class ReplayResult(TypedDict):
    matches: bool
    differences: Annotated[
        list[str], Field(description="The keys of `replayed` that differ from `original`.")
    ]
    original: LoggedResponse
    replayed: DecisionResult | ReplayFailure

"""The error document and the query models that the API and the console share."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from app.schema.validation import StrictModel
from app.services.challenger.schemas import ChallengeRequest
from app.services.decision_log.schemas import DecisionFilters, ReasonText
from app.services.identifiers import Id


class ProblemFieldError(TypedDict):
    field: str
    detail: str


class Problem(TypedDict):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    code: Annotated[str, Field(description="Stable; match on this.")]
    detail: str
    errors: NotRequired[list[ProblemFieldError]]


class DecisionPageQuery(DecisionFilters):
    cursor: Id | None = Field(default=None, description="The `next_cursor` of the previous page.")
    limit: int = Field(default=50, ge=1, le=1000)
    format: Literal["json", "csv"] = Field(
        default="json", description="CSV returns all matches, without pagination."
    )


class Promotion(StrictModel):
    force: bool = Field(default=False, description="Promote even if a gate fails; requires `reason`.")
    reason: ReasonText | None = None

    @property
    def force_reason(self) -> str | None:
        return (self.reason or "") if self.force else None


class ChangeVerdict(StrictModel):
    note: ReasonText | None = Field(default=None, description="Stored with the change.")


class ChallengeStart(ChallengeRequest, Promotion):
    force: bool = Field(default=False, description="Start even if a gate fails; requires `reason`.")

    @property
    def request(self) -> ChallengeRequest:
        return ChallengeRequest(version=self.version, policy=self.policy, share=self.share)

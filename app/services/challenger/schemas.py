"""The request that starts a challenge, and the comparison of its arms."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

from app.schema.validation import StrictModel
from app.storage.challenges import EndReason

MAX_SHARE = 0.5  # a larger share would be a promotion that leaves no rollback

MetricName = Literal[
    "approval_rate",
    "ever_30_per_application",
    "ever_30_per_loan",
    "bads_per_application",
    "bad_rate",
    "profit",
]
Verdict = Literal["too_early", "different", "challenger_better", "champion_better"]


class ChallengeRequest(StrictModel):
    version: int | None = Field(default=None, description="The challenger's model. Default: the live one.")
    policy: str | None = Field(default=None, description="Its policy, as TOML. Default: the live one.")
    share: float = Field(gt=0, le=MAX_SHARE, description="The share of applicants that it decides.")


class ArmVersions(TypedDict):
    model_version: int
    policy_version: int


class Challenge(TypedDict):
    id: int
    product: str
    running: bool
    share: float
    champion: ArmVersions
    challenger: ArmVersions
    started_by: str
    started_at: str
    ended_by: str | None
    ended_at: str | None
    end_reason: EndReason | None


class StartedChallenge(Challenge):
    forced: bool
    warnings: list[str]


class ArmCounts(TypedDict):
    """`approved` is after review. `overridden` counts approvals and rejections that an officer reversed."""

    applicants: int
    applications: int
    approved: int
    open_referrals: int
    overridden: int
    loans: int


class ArmRate(TypedDict):
    value: float | None
    observed: Annotated[int, Field(description="The denominator: applications or loans.")]


class MetricComparison(TypedDict):
    """`difference` is the challenger's value minus the champion's. `low` and `high` are null with too few data."""

    metric: MetricName
    label: str
    months_on_book: int | None
    champion: ArmRate
    challenger: ArmRate
    difference: float | None
    low: float | None
    high: float | None
    finding: Literal["too_early", "higher", "lower"]


class ArmComparison(TypedDict):
    """Only profit makes an arm better. The intervals hold together at 95%, however often they are read."""

    verdict: Verdict
    summary: str
    champion: ArmCounts
    challenger: ArmCounts
    metrics: list[MetricComparison]
    notes: list[str]


class ChallengeReport(Challenge):
    comparison: ArmComparison

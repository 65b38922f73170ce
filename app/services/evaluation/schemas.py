"""Requests and results of gate assessments, promotions, backtests and shadow runs."""

from datetime import date
from typing import Literal, NotRequired, TypedDict

from pydantic import Field

from app.schema.validation import StrictModel
from app.services.registry.schemas import PolicyVersion

type ComparisonBasis = Literal["same_loans", "cross_validation", "own_figures"]
# "not_evaluated": there was no application, or none had an input that the condition reads.
type HitStatus = Literal["fired", "never_fired", "not_evaluated"]


class BacktestRequest(StrictModel):
    policy: str | None = Field(default=None, description="TOML. Default: the live policy.")
    version: int | None = Field(default=None, description="A model version. Default: the live version.")
    source: Literal["log", "holdout"] = Field(
        default="log", description="Without a file: the logged applications, or the model's hold-out loans."
    )
    baseline: Literal["live", "logged"] = Field(
        default="live",
        description="Compare with the live model and policy on the same applications, or with the logged decisions.",
    )
    since: date | None = None
    until: date | None = None
    today: date | None = Field(
        default=None,
        description="With a file: the date that expressions read as today. Default: the UTC date.",
    )
    limit: int = Field(
        default=1_000_000, ge=1, description="The maximum number of logged applications to use, newest first."
    )


class GateFailure(TypedDict):
    code: str
    detail: str


class AucDifference(TypedDict):
    """`difference` is `candidate_auc` minus `live_auc`; `low` and `high` bound its 95% interval."""

    loans: int
    bads: int
    candidate_auc: float
    live_auc: float
    difference: float
    low: float
    high: float
    p_value: float


class GateAucComparison(AucDifference):
    basis: ComparisonBasis
    text: str


class GateCalibrationCheck(TypedDict):
    passed: bool
    predicted: float
    observed: float
    gap: float
    p_value: float


class GateCalibration(TypedDict):
    candidate: GateCalibrationCheck | None
    live: GateCalibrationCheck | None


class GateApprovalRates(TypedDict):
    basis: Literal["logged", "held_out"]
    applications: int | None
    live: float | None
    candidate: float


class GateAssessment(TypedDict):
    """A candidate's result at the promotion gates. `refusals` lists the gates that it fails."""

    product: str
    version: int
    live: int | None
    passed: bool
    refusals: list[GateFailure]
    warnings: list[str]
    comparison: GateAucComparison | None
    calibration: GateCalibration
    approval_rate: GateApprovalRates | None


class LiveVersionChange(TypedDict):
    product: str
    live: int
    previous: int | None


class PromotionResult(LiveVersionChange):
    """`assessment` is absent if the version was already live."""

    forced: bool
    assessment: NotRequired[GateAssessment]


class PolicyChangeResult(PolicyVersion):
    cutoff: int
    forced: bool


class SwapGroup(TypedDict):
    """The applications with one pair of original (`was`) and proposed (`would_be`) decisions."""

    was: str
    would_be: str
    applications: int
    good: int
    bad: int
    bad_rate: float | None
    examples: list[str]


class BacktestApprovalRates(TypedDict):
    was: float | None
    would_be: float | None


class SwapSummary(TypedDict):
    applications: int
    swaps: int
    approval_rate: BacktestApprovalRates
    groups: list[SwapGroup]


class RuleHits(TypedDict):
    """`unknown` counts the applications for which a missing value left the rule's condition unknown."""

    code: str
    hits: int
    unknown: int
    status: HitStatus


class TableRowHits(TypedDict):
    """A segment or a row of terms. `index` is 0-based, and `when` is null for the default."""

    index: int
    when: str | None
    hits: int
    status: HitStatus


class BacktestOfferCounts(TypedDict):
    was: int | None
    would_be: int


class BacktestResult(SwapSummary):
    """Hits are those of the proposal. `terms_changes` counts applications rejected by neither side.

    `offers.was` and `terms_changes` are null if `baseline` is "logged".
    """

    product: str
    cutoff: int
    baseline: Literal["live", "logged"]
    rules: list[RuleHits]
    segments: list[TableRowHits]
    terms_rows: list[TableRowHits]
    offers: BacktestOfferCounts
    terms_changes: int | None
    absent_inputs: list[str]
    notes: list[str]


class ShadowResult(BacktestResult):
    version: int
    agreement: float | None
    performance: AucDifference | None

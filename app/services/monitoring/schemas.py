"""The request for a monitoring report, and the report."""

from typing import Annotated, Literal, NotRequired, TypedDict

from pydantic import Field

from app.schema.date_range import DateRange

MonitoringStatus = Literal["ok", "alert", "too_few", "no_baseline"]
AlertKind = Literal["drift", "ranking", "calibration", "vintage"]


class MonitoringPeriod(DateRange):
    """Without `since`, the period covers the last 30 days' decisions and the outcomes of all decisions."""

    version: int | None = Field(default=None, description="A model version. Default: the live version.")
    by: str | None = Field(
        default=None,
        min_length=1,
        max_length=200,
        description="A field to repeat the report by, in `segments`.",
    )


class MonitoringAlert(TypedDict):
    field: str | None
    kind: AlertKind
    text: str
    cohort: NotRequired[str]


class LinkedAlert(MonitoringAlert):
    evidence: Annotated[str, Field(description="The path of the console page that shows the figures.")]


class DecisionVolume(TypedDict):
    decisions: int
    approved: int
    referred: int
    rejected: int
    approval_rate: float | None


class DailyDecisionVolume(DecisionVolume):
    day: str


class DriftBinShare(TypedDict):
    label: str
    training: float
    live: float


class DriftSummary(TypedDict):
    """A population stability index (PSI). `alert` is true if `psi` exceeds `limit`."""

    psi: float | None
    limit: float | None
    alert: bool
    bins: list[DriftBinShare]


class FieldDrift(DriftSummary):
    field: str
    label: str
    scored: bool
    missing: float
    training_missing: float | None
    unseen: float


class FirstReasonShare(TypedDict):
    code: str
    text: str
    decisions: int
    share: float


class GroupApprovalRate(TypedDict):
    """`ratio` is relative to the highest rate. `adverse` is true if it is below four fifths."""

    group: str
    applicants: int
    approval_rate: float
    ratio: float | None
    adverse: bool


class ProtectedFieldApprovals(TypedDict):
    field: str
    label: str
    groups: list[GroupApprovalRate]


class PopulationReport(TypedDict):
    """One model version's applicants, compared with its training sample."""

    score_psi: float | None
    score: DriftSummary | None
    fields: list[FieldDrift]
    reasons: list[FirstReasonShare]
    groups: list[ProtectedFieldApprovals]


class OutcomeCounts(TypedDict):
    not_taken_up: int
    good: int
    indeterminate: int
    bad: int
    mature: int


class LoanPerformance(TypedDict):
    """The AUC with its 95% interval, and the predicted and observed bad rates, of a set of mature loans."""

    loans: int
    bads: int
    auc: float | None
    auc_low: float | None
    auc_high: float | None
    predicted: float
    observed: float
    p_value: float


class MonthlyPerformance(LoanPerformance):
    month: str


class VersionPerformance(LoanPerformance):
    version: int
    training_auc: float | None


class PdBandPerformance(TypedDict):
    """`low` and `high` bound the Jeffreys 95% interval of `observed`."""

    pd_low: float
    pd_high: float
    loans: float
    bads: float
    predicted: float
    observed: float
    low: float
    high: float
    p_value: float


class PerformanceReport(LoanPerformance):
    """The loans were decided from `since` to `until`, by the versions in `by_version`."""

    since: str
    until: str
    bands: list[PdBandPerformance]
    by_month: list[MonthlyPerformance]
    by_version: list[VersionPerformance]


class BinBadRate(TypedDict):
    """`training` is null if the bin had no training loan, or the model file does not hold their outcomes."""

    label: str
    loans: int
    bads: int
    observed: float | None
    predicted: float | None
    training: float | None


class FieldBadRates(TypedDict):
    field: str
    label: str
    bins: list[BinBadRate]


class VintagePoint(TypedDict):
    """`ever_30` is a share of `observed` loans, and `ever_90` of `observed_90`."""

    months_on_book: int
    observed: int
    ever_30: float
    observed_90: int
    ever_90: float
    sparse: Annotated[
        bool, Field(description="Under half of the loans are observed, so the shares overstate the arrears.")
    ]


class VintageCohort(TypedDict):
    month: str
    loans: int
    points: list[VintagePoint]


class VintageReport(TypedDict):
    product: str
    cohorts: list[VintageCohort]
    alerts: list[LinkedAlert]


class MonitoredRule(TypedDict):
    """`missing` counts the decisions where `if_missing` applied. A removed rule has no `text` or `action`."""

    code: str
    text: str | None
    action: Literal["reject", "refer"] | None
    fired: int
    missing: int
    share: float | None


class OfferSummary(TypedDict):
    made: int
    share: Annotated[float | None, Field(description="Of the rejections.")]


class OverrideLoans(TypedDict):
    """`ever_30` counts loans of any age. `observed` and `predicted` are the bad rates of the `mature` ones."""

    loans: int
    ever_30: int
    mature: int
    bads: int
    observed: float | None
    predicted: float | None


class OverrideSummary(TypedDict):
    """The counts cover the report's period, and the loans its outcome period."""

    to_approve: int
    to_reject: int
    referrals_approved: int
    referrals_rejected: int
    override_loans: OverrideLoans
    referral_loans: OverrideLoans


class OfficerOverrides(OverrideSummary):
    officer: Annotated[str | None, Field(description="Null for loans that no review approved.")]


class OverrideReport(OverrideSummary):
    unreviewed: Annotated[
        int, Field(description="The part of `to_approve` that is known only from an outcome.")
    ]
    by_officer: list[OfficerOverrides]


class ReportBody(DecisionVolume, PopulationReport):
    """What is reported both for the product and for each segment."""

    status: MonitoringStatus
    notes: list[str]
    alerts: list[LinkedAlert]
    compared: Annotated[int, Field(description="The number of decisions that `version` made in the period.")]
    daily: list[DailyDecisionVolume]
    rules: list[MonitoredRule]
    offers: NotRequired[OfferSummary]
    overrides: OverrideReport
    outcomes: OutcomeCounts
    performance: PerformanceReport | None
    field_bad_rates: list[FieldBadRates]
    vintages: list[VintageCohort]


class SegmentReport(ReportBody):
    segment: str


class OutcomePeriod(TypedDict):
    """The decision dates of the loans that the outcome metrics cover. A null `since` is the start of the log."""

    since: str | None
    until: str


class _MonitoringHeader(TypedDict):
    product: str
    version: int
    since: str
    until: str
    outcome_period: OutcomePeriod
    training_approval_rate: Annotated[
        float | None, Field(description="At the default cutoff, without the policy's segments or rules.")
    ]


class MonitoringReport(_MonitoringHeader, ReportBody):
    by: NotRequired[str]
    segments: NotRequired[list[SegmentReport]]

"""The request for a fairness report, and the report."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

from app.schema.date_range import DateRange

Finding = Literal["reference", "not_adverse", "inconclusive", "adverse", "too_small"]
ProxyBasis = Literal["decisions", "training"]


class FairnessPeriod(DateRange):
    """Without `since`, the period is 30 days long."""

    version: int | None = Field(
        default=None, description="The model version to scan for proxies. Default: the live version."
    )


class ApprovalRatio(TypedDict):
    """An approval rate and its ratio to the reference group's, each with its 95% interval.

    `adverse` is true if `ratio` is under four fifths. `finding` also takes the interval into account.
    """

    approved: int
    approval_rate: float
    rate_low: float
    rate_high: float
    ratio: float | None
    ratio_low: float | None
    ratio_high: float | None
    adverse: bool
    finding: Finding


class GroupApprovals(TypedDict):
    """The figures are null if `withheld`: the group is too small to stay anonymous."""

    group: str
    withheld: bool
    applicants: int | None
    pending: Annotated[int | None, Field(description="Unreviewed referrals. They count as not approved.")]
    automatic: ApprovalRatio | None
    final: ApprovalRatio | None


class ProtectedFieldGroups(TypedDict):
    field: str
    label: str
    protected_as: str | None
    scored: bool
    groups: list[GroupApprovals]


class ProxyField(TypedDict):
    """`strength` is the held-out AUC with which `field` alone predicts `group`, on the rows of `basis`."""

    field: str
    label: str
    protected_field: str
    protected_label: str
    group: str
    strength: float
    basis: ProxyBasis


class LikelyProxy(TypedDict):
    """A scored field that, by its name, holds `kind`, such as "a postcode"."""

    field: str
    label: str
    kind: str


class FairnessReport(TypedDict):
    product: str
    version: Annotated[int, Field(description="The model version that was scanned for proxies.")]
    since: str
    until: str
    decisions: Annotated[int, Field(description="The number of standing decisions that were analysed.")]
    sample_share: Annotated[float, Field(description="The share of the period's decisions that was sampled.")]
    decided_by: Annotated[list[int], Field(description="The model versions that made those decisions.")]
    groups: list[ProtectedFieldGroups]
    proxies: list[ProxyField]
    likely_proxies: list[LikelyProxy]
    notes: list[str]

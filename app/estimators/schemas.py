"""The JSON rows that families put in their report details."""

from typing import Literal, TypedDict

SelectionAction = Literal["add", "drop", "drop for its sign", "skip for a forced term"]


class SelectionStep(TypedDict):
    action: SelectionAction
    term: str
    criterion: float | None  # the information criterion after the step; None for principal components


class RegressionTerm(TypedDict):
    term: str
    coefficient: float
    error: float  # the standard error
    z: float
    p_value: float
    vif: float | None  # the variance inflation factor; None for the intercept


class RegressionStatistics(TypedDict):
    terms: list[RegressionTerm]  # the intercept first
    loans: int
    log_likelihood: float
    null_log_likelihood: float
    mcfadden_r2: float
    aic: float
    bic: float
    hq: float


class PrototypeDescription(TypedDict):
    outcome: Literal["good", "bad"]
    share: float  # of the loans with this outcome
    values: dict[str, str]  # the typical value, by field name


class PrototypeSweepRow(TypedDict):
    """Kohonen's LVQ at one prototype count."""

    prototypes: int
    accuracy: float  # the mean of `goods_right` and `bads_right`
    goods_right: float
    bads_right: float
    rank: float


class GeneralisedWeights(TypedDict):
    """The distribution over loans of a network's gradient by one field."""

    field: str
    low: float  # the 5th percentile
    median: float
    high: float  # the 95th percentile
    variance: float

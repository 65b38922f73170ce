"""The JSON results of training. The keys are stored with runs and returned by the API."""

from typing import TypedDict


class RejectBandSummary(TypedDict):
    """One score band of reject inference."""

    score_low: int
    score: int
    score_high: int
    accepted: float  # summed weights
    rejected: float
    accepted_bad_rate: float | None  # None if the band has no accepted loan
    assumed_bad_rate: float  # of the rejects
    lower: float  # the bounds and the point estimate of the bad rate over all applicants
    collapsed: float
    upper: float


class RejectInferenceRates(TypedDict):
    """One model's mean PD and approval rate, over the accepted loans and over the rejects."""

    pd_accepted: float
    pd_rejected: float
    approved_accepted: float
    approved_rejected: float


# The champion fitted without and with the rejects. The functional syntax allows the key `with`.
RejectInferenceShift = TypedDict(
    "RejectInferenceShift",
    {
        "without": RejectInferenceRates,
        "with": RejectInferenceRates,
        "mean_points": float,  # the mean absolute change of score
        "swapped": float,  # the share of applicants who cross the cutoff
    },
)


class RejectInferenceSummary(TypedDict):
    """The bands of reject inference, riskiest first, and its effect on the champion."""

    rejects: int
    bands: list[RejectBandSummary]
    moved: RejectInferenceShift
    notes: list[str]


class AgeRuleResult(TypedDict):
    """The points, on the default scale, that applicants of 62 and over would gain at the best-scoring age."""

    field: str
    applicants: int
    share_worse_off: float
    mean_points: float
    most_points: float

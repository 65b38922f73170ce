"""Response models of the scoring and health routes."""

from typing import Annotated, Literal, TypedDict

from pydantic import Field

from app.http.schemas import Problem
from app.services.decision_log.schemas import LoggedResponse


class ScoreResponse(LoggedResponse):
    """A committed decision.

    `pd` is the probability of default. A `score` of `cutoff` or more passes. `reasons` is empty for an approval;
    otherwise it has one to four entries, most important first. `grade` is present only if the policy has grades.
    If the policy defines them, `terms` comes with an approval or a referral, and `offer` with a rejection.
    """


class BatchItemError(TypedDict):
    error: Problem


class BatchScoreResponse(TypedDict):
    results: Annotated[list[ScoreResponse | BatchItemError], Field(description="In the order of `requests`.")]


class HealthStatus(TypedDict):
    status: Literal["ok"]


class ReadinessStatus(TypedDict):
    status: Literal["ready"]

"""Results of proposing, listing and closing changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, NotRequired, TypedDict

from app.services.evaluation.schemas import GateAssessment, SwapSummary


@dataclass(frozen=True)
class PendingChange:
    """Nothing has changed yet: the request waits for a second admin's approval."""

    change_id: int


class ChangeBacktest(SwapSummary):
    """The proposal against what was live when it was proposed. `examples` are empty: no applicant's id is stored."""

    source: Literal["log", "holdout"]
    notes: list[str]


class ChangeDescription(TypedDict):
    """What the approver is shown. It is stored, so a key that is added later must be `NotRequired`."""

    summary: str
    diff: list[str]
    warnings: NotRequired[list[str]]
    force_reason: NotRequired[str | None]
    assessment: NotRequired[GateAssessment]
    backtest: NotRequired[ChangeBacktest | None]


class ChangeRecord(ChangeDescription):
    """`diff` holds the lines of a unified diff. `collectable` means that the author has a key to collect."""

    change_id: int
    kind: str
    product: str | None
    status: Literal["pending", "stale", "approved", "rejected", "withdrawn"]
    stale_reason: str | None
    proposed_by: str
    proposed_at: str
    expires_at: str
    closed_by: str | None
    closed_at: str | None
    note: str | None
    collectable: bool


class ChangePage(TypedDict):
    changes: list[ChangeRecord]
    next_cursor: int | None
    products_requiring_approvals: list[str]


class ApprovalOverview(NamedTuple):
    pending_count: int = 0
    products_requiring_approvals: Sequence[str] = ()


class ApprovalRequirement(TypedDict):
    product: str
    required: bool


class CollectedKey(TypedDict):
    name: str
    key: str

"""The result of one decision, as JSON and as flat columns.

The HTTP response, the scored file, the CSV export and the notebook frame are all made from these definitions.
"""

from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Literal, NotRequired, TypedDict

Decision = Literal["approve", "refer", "reject"]
Arm = Literal["champion", "challenger"]
WarningCode = Literal["unseen_category", "out_of_range", "missing_value"]
Terms = dict[str, bool | int | float | str | None]  # a date is ISO text

MAX_REASONS = 4
REASON_COLUMNS = tuple(f"reason_{rank}" for rank in range(1, MAX_REASONS + 1))
RESULT_COLUMNS = ("decision", "score", "pd", *REASON_COLUMNS, "warnings")


class DecisionReason(TypedDict):
    """One reason for a referral or a rejection. `points` is null for a policy rule."""

    code: str
    field: str
    text: str
    points: int | None


class DecisionWarning(TypedDict):
    """A field whose value is missing, or outside the training distribution."""

    field: str
    code: WarningCode


class Offer(TypedDict):
    """A counter-offer. The rejected application, with the fields of `application` replaced, is approved."""

    application: Terms
    score: int
    pd: float
    terms: NotRequired[Terms]  # only if the policy defines terms


class DecisionResult(TypedDict):
    """The part of a response that the model and the policy determine."""

    decision: Decision
    score: int
    pd: float
    cutoff: int  # of the segment that applied
    reasons: list[DecisionReason]  # most important first; at most MAX_REASONS
    warnings: list[DecisionWarning]
    grade: NotRequired[str]  # only if the policy defines grades
    terms: NotRequired[Terms]  # with an approval or a referral, if the policy defines terms
    offer: NotRequired[Offer | None]  # with a rejection, if the policy defines offers


def format_warnings(warnings: Iterable[DecisionWarning]) -> str:
    """Return the text of the `warnings` column."""
    return "; ".join(f"{warning['field']}: {warning['code']}" for warning in warnings)


def flatten_result(result: DecisionResult) -> dict[str, str | float | None]:
    """Return the value of each of `RESULT_COLUMNS`, then of each optional column that `result` has.

    An empty cell is None.
    """
    offer = result.get("offer")
    return {
        "decision": result["decision"],
        "score": result["score"],
        "pd": result["pd"],
        **dict(zip_longest(REASON_COLUMNS, (reason["text"] for reason in result["reasons"]))),
        "warnings": format_warnings(result["warnings"]) or None,
        **({"grade": result["grade"]} if "grade" in result else {}),
        **add_column_prefix("terms", result.get("terms", {})),
        **add_column_prefix("offer", offer["application"] if offer else {}),
    }


def add_column_prefix[T](prefix: Literal["terms", "offer"], values: Mapping[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in values.items()}

"""One protected field's approval ratios, on automatic and on final decisions."""

from typing import NamedTuple

import numpy as np

from app.schema.arrays import BoolArray
from app.services.fairness.schemas import ApprovalRatio, Finding, GroupApprovals
from app.statistics.fairness import (
    FOUR_FIFTHS,
    MIN_ANONYMOUS_GROUP_SIZE,
    MIN_GROUP_SIZE,
    GroupedField,
    GroupRate,
    compute_approval_rates,
    compute_rate_interval,
    compute_ratio_interval,
    find_reference_rate,
)


class DecisionFlags(NamedTuple):
    is_automatic_approval: BoolArray
    is_final_approval: BoolArray
    is_pending: BoolArray


def _build_ratio(rate: GroupRate, reference: GroupRate | None) -> ApprovalRatio:
    low = high = None
    finding: Finding = "too_small" if rate.applicants < MIN_GROUP_SIZE else "inconclusive"
    if rate is reference:
        finding = "reference"
    elif reference and rate.ratio is not None:
        low, high = compute_ratio_interval(rate, reference)
        finding = "adverse" if high < FOUR_FIFTHS else "inconclusive" if low < FOUR_FIFTHS else "not_adverse"
    rate_low, rate_high = compute_rate_interval(rate)
    return {
        "approved": round(rate.approval_rate * rate.applicants),
        "approval_rate": rate.approval_rate,
        "rate_low": rate_low,
        "rate_high": rate_high,
        "ratio": rate.ratio,
        "ratio_low": low,
        "ratio_high": high,
        "adverse": rate.adverse,
        "finding": finding,
    }


def build_group_approvals(grouped: GroupedField, flags: DecisionFlags) -> list[GroupApprovals]:
    """Return a row for each group that has applicants."""
    applicants = np.bincount(grouped.codes, minlength=len(grouped.labels))
    automatic_counts, final_counts, pending_counts = (
        np.bincount(grouped.codes, is_counted, len(grouped.labels)) for is_counted in flags
    )
    automatic_rates, final_rates = (
        compute_approval_rates(grouped.labels, applicants, counts)
        for counts in (automatic_counts, final_counts)
    )
    rows: list[GroupApprovals] = []
    for automatic, final, pending in zip(
        automatic_rates, final_rates, pending_counts[applicants > 0], strict=True
    ):
        is_withheld = automatic.applicants < MIN_ANONYMOUS_GROUP_SIZE
        rows.append(
            {
                "group": automatic.group,
                "withheld": is_withheld,
                "applicants": None if is_withheld else int(automatic.applicants),
                "pending": None if is_withheld else int(pending),
                "automatic": None
                if is_withheld
                else _build_ratio(automatic, find_reference_rate(automatic_rates)),
                "final": None if is_withheld else _build_ratio(final, find_reference_rate(final_rates)),
            }
        )
    return rows

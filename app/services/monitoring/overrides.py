"""Overrides and settled referrals, by direction and by officer, with the performance of their loans."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from app.services.monitoring.schemas import OfficerOverrides, OverrideLoans, OverrideReport, OverrideSummary
from app.storage.overrides import OverrideRow


def _summarise_loans(loans: Sequence[OverrideRow]) -> OverrideLoans:
    mature_loans = [loan for loan in loans if loan.label is not None]
    bad_count = sum(bool(loan.label) for loan in mature_loans)
    return {
        "loans": len(loans),
        "ever_30": sum(loan.is_ever_30 for loan in loans),
        "mature": len(mature_loans),
        "bads": bad_count,
        "observed": bad_count / len(mature_loans) if mature_loans else None,
        "predicted": fmean(loan.pd for loan in mature_loans) if mature_loans else None,
    }


def _select(rows: Sequence[OverrideRow], decision: str, final_decision: str) -> list[OverrideRow]:
    return [row for row in rows if row.decision == decision and row.final_decision == final_decision]


def _summarise_overrides(decisions: Sequence[OverrideRow], loans: Sequence[OverrideRow]) -> OverrideSummary:
    return {
        "to_approve": len(_select(decisions, "reject", "approve")),
        "to_reject": len(_select(decisions, "approve", "reject")),
        "referrals_approved": len(_select(decisions, "refer", "approve")),
        "referrals_rejected": len(_select(decisions, "refer", "reject")),
        "override_loans": _summarise_loans(_select(loans, "reject", "approve")),
        "referral_loans": _summarise_loans(_select(loans, "refer", "approve")),
    }


def build_override_report(decisions: Sequence[OverrideRow], loans: Sequence[OverrideRow]) -> OverrideReport:
    """Count `decisions`, those of the report's period, and measure `loans`, those of its outcome period."""
    rows_by_officer: defaultdict[str | None, tuple[list[OverrideRow], list[OverrideRow]]] = defaultdict(
        lambda: ([], [])
    )
    for index, rows in enumerate((decisions, loans)):
        for row in rows:
            rows_by_officer[row.reviewer][index].append(row)
    officers: list[OfficerOverrides] = [
        {"officer": officer, **_summarise_overrides(*rows)} for officer, rows in rows_by_officer.items()
    ]
    officers.sort(key=lambda row: (-row["to_approve"] - row["to_reject"], row["officer"] or ""))
    return {
        **_summarise_overrides(decisions, loans),
        "unreviewed": sum(row.reviewer is None for row in decisions),
        "by_officer": officers,
    }

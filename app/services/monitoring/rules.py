"""How often each policy rule applied, and how many rejections came with an offer."""

from app.policy.rules import list_rules
from app.policy.schemas import Policy
from app.services.monitoring.daily_aggregates import PolicyCounts
from app.services.monitoring.schemas import MonitoredRule, OfferSummary


def build_rule_table(policy: Policy, counts: PolicyCounts, decision_count: int) -> list[MonitoredRule]:
    """List the rules of `policy`, and any earlier rule that applied, most frequent first."""
    rules = {rule.code: rule for rule in list_rules(policy)}
    table: list[MonitoredRule] = [
        {
            "code": code,
            "text": rules[code].reason if code in rules else None,
            "action": rules[code].action if code in rules else None,
            "fired": counts.fired[code],
            "missing": counts.missing[code],
            "share": counts.fired[code] / decision_count if decision_count else None,
        }
        for code in dict.fromkeys([*rules, *sorted(counts.fired + counts.missing)])
    ]
    return sorted(table, key=lambda row: -row["fired"])


def build_offer_summary(policy: Policy, counts: PolicyCounts, rejection_count: int) -> OfferSummary | None:
    """Return None if the product makes no offers."""
    if not (policy.offer or counts.offers):
        return None
    return {"made": counts.offers, "share": counts.offers / rejection_count if rejection_count else None}

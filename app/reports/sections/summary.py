"""The first page: what was chosen, what it would do, and what to check before relying on it."""

from dataclasses import dataclass

from app.reports.formatting import format_percent
from app.reports.metrics import ReportMetrics
from app.reports.report_data import ReportData
from app.statistics.chance_gate import compute_null_auc_error, find_chance_gate_failures
from app.statistics.cutoffs import CutoffRow, find_most_profitable

MIN_TEST_LOANS_PER_CLASS = 50  # of the rarer outcome
SUSPICIOUS_AUC = 0.97
MIN_APPROVAL_RATE = 0.1
NEAR_BEST_PROFIT = 0.95


@dataclass(frozen=True)
class SummaryView:
    beats_chance: bool
    strongest_titles: list[str]
    best_cutoff: CutoffRow
    is_near_best_profit: bool
    test_bad_count: int
    test_good_count: int
    is_test_small: bool
    is_auc_suspicious: bool
    rejects_nearly_all: bool
    breaks_age_rule: bool
    scored_protected_titles: list[str]
    adverse_groups: list[str]
    proxy_titles: list[str]


def build_summary_view(run: ReportData, report_metrics: ReportMetrics) -> SummaryView:
    metrics, best_cutoff = (
        report_metrics.performance[run.champion_family],
        find_most_profitable(report_metrics.cutoffs),
    )
    cv_metrics = {"cv_auc": run.champion.cv_auc, "chance_error": compute_null_auc_error(run.dataset)}
    bad_count = int(run.dataset.bad[run.test_rows].sum())
    good_count = len(run.test_rows) - bad_count
    strongest = sorted(run.binning, key=lambda table: -table["iv"])[:3]
    proxy_names = [*(proxy.field.name for proxy in report_metrics.proxy_scan.proxies), *run.likely_proxies]
    return SummaryView(
        beats_chance=not find_chance_gate_failures(metrics | cv_metrics),
        strongest_titles=[run.get_field_title(table["field"]) for table in strongest],
        best_cutoff=best_cutoff,
        is_near_best_profit=report_metrics.current_cutoff.profit >= NEAR_BEST_PROFIT * best_cutoff.profit,
        test_bad_count=bad_count,
        test_good_count=good_count,
        is_test_small=min(bad_count, good_count) < MIN_TEST_LOANS_PER_CLASS,
        is_auc_suspicious=metrics["auc"] > SUSPICIOUS_AUC,
        rejects_nearly_all=report_metrics.current_cutoff.approval_rate < MIN_APPROVAL_RATE,
        breaks_age_rule=any(rule["share_worse_off"] for rule in run.champion.details.get("age_rule", ())),
        scored_protected_titles=[
            field.title for field, _ in report_metrics.groups if field.role == "feature"
        ],
        adverse_groups=[
            f"{field.title} {rate.group} ({format_percent(rate.ratio, 0)})"
            for field, rates in report_metrics.groups
            for rate in rates
            if rate.adverse
        ],
        proxy_titles=[run.get_field_title(name) for name in dict.fromkeys(proxy_names)],
    )

"""What the cut-off does: to approvals, losses and profit, and to each protected group."""

from dataclasses import dataclass

from markupsafe import Markup

from app.reports.axes import Axis
from app.reports.charts import Series, VerticalMarker, render_line_chart
from app.reports.metrics import ReportMetrics
from app.reports.report_data import ReportData
from app.statistics.cutoffs import CutoffRow, find_most_profitable, find_nearest_approval_rate
from app.statistics.fairness import MIN_ANONYMOUS_GROUP_SIZE, MIN_GROUP_SIZE
from app.statistics.proxies import MIN_PROXY_STRENGTH
from app.statistics.scale import Scale

_APPROVAL_RATES = (1, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_MAX_CHART_POINTS = 300


@dataclass(frozen=True)
class CutoffView:
    rows: list[CutoffRow]
    most_profitable: CutoffRow
    rates_chart: Markup
    profit_chart: Markup


@dataclass(frozen=True)
class AgeRuleRow:
    family_name: str
    field_title: str
    applicant_count: int
    share_worse_off: float
    mean_points: float
    max_points: float


@dataclass(frozen=True)
class GroupsView:
    min_group_size: int
    min_anonymous_size: int
    min_proxy_strength: float
    age_rule_rows: list[AgeRuleRow]


def build_cutoff_view(run: ReportData, report_metrics: ReportMetrics) -> CutoffView:
    best = find_most_profitable(report_metrics.cutoffs)
    rows = {
        report_metrics.current_cutoff,
        best,
        *(
            find_nearest_approval_rate(report_metrics.cutoffs, approval_rate)
            for approval_rate in _APPROVAL_RATES
        ),
    }
    curve = report_metrics.cutoffs[:: len(report_metrics.cutoffs) // _MAX_CHART_POINTS + 1]
    curve = [row for row in curve if row.approval_rate >= 0.005]
    scores, marks = [row.cutoff for row in curve], [VerticalMarker(run.cutoff, f"Cut-off {run.cutoff}")]
    x_axis = Axis("Cut-off", min(scores[0], run.cutoff), max(scores[-1], run.cutoff))
    rates = [
        Series("Approved", scores, [row.approval_rate for row in curve]),
        Series("Bad rate of the approved", scores, [row.bad_rate for row in curve], colour="bad"),
    ]
    profit = [Series("", scores, [100 * row.profit for row in curve], colour="good")]
    return CutoffView(
        sorted(rows),
        best,
        render_line_chart("Rates by cut-off", rates, x_axis, Axis("", 0, 1, percent=True), marks),
        render_line_chart("Profit by cut-off", profit, x_axis, Axis(), marks),
    )


def build_groups_view(run: ReportData) -> GroupsView:
    scale_factor = run.scale.double / Scale().double
    rows = [
        AgeRuleRow(
            evaluation.name,
            run.get_field_title(rule["field"]),
            rule["applicants"],
            rule["share_worse_off"],
            rule["mean_points"] * scale_factor,
            rule["most_points"] * scale_factor,
        )
        for evaluation in run.evaluations
        for rule in evaluation.details.get("age_rule", ())
    ]
    return GroupsView(MIN_GROUP_SIZE, MIN_ANONYMOUS_GROUP_SIZE, MIN_PROXY_STRENGTH, rows)

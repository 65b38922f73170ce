"""The report of a training run, as one self-contained HTML file."""

from app.reports.metrics import ReportMetrics
from app.reports.rendering import render_template
from app.reports.report_data import ReportData
from app.reports.sections.champion import build_champion_view
from app.reports.sections.comparison import build_comparison_view, build_performance_view
from app.reports.sections.decisions import build_cutoff_view, build_groups_view
from app.reports.sections.fields import build_data_view, build_field_risk_view
from app.reports.sections.model_details import build_model_details_view
from app.reports.sections.rejects import draw_reject_bands
from app.reports.sections.scorecard import build_scorecard_view
from app.reports.sections.summary import build_summary_view


def render_report(run: ReportData) -> str:
    report_metrics = ReportMetrics.from_run(run)
    other_models = [evaluation for evaluation in run.evaluations if evaluation is not run.champion]
    return render_template(
        "model_report.html",
        run=run,
        report_metrics=report_metrics,
        summary=build_summary_view(run, report_metrics),
        champion=build_champion_view(run),
        champion_internals=build_model_details_view(run, [run.champion]),
        performance=build_performance_view(run, report_metrics),
        cutoff=build_cutoff_view(run, report_metrics),
        comparison=build_comparison_view(run, report_metrics),
        data=build_data_view(run),
        field_risk=build_field_risk_view(run),
        card=build_scorecard_view(run),
        other_internals=build_model_details_view(run, other_models),
        rejects_chart=run.rejects and draw_reject_bands(run.rejects["bands"]),
        groups=build_groups_view(run),
    )

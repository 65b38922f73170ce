"""The families side by side, and the champion's ranking, calibration and scores."""

from dataclasses import dataclass

import numpy as np
from markupsafe import Markup

from app.reports.axes import Axis, round_up_step
from app.reports.bar_charts import Bar, render_bar_chart
from app.reports.charts import Series, VerticalMarker, render_line_chart
from app.reports.formatting import format_count, format_decimal
from app.reports.metrics import ReportMetrics
from app.reports.report_data import ModelEvaluation, ReportData
from app.statistics.calibration import CalibrationBand, build_calibration_bands
from app.statistics.ranking import compute_roc_points

_LOANS_PER_BAND = 40
_HISTOGRAM_BINS = 45


@dataclass(frozen=True)
class ComparisonView:
    is_choice_constrained: bool  # whether some family could not be the champion, for its reversals
    auc_chart: Markup
    roc_chart: Markup


@dataclass(frozen=True)
class PerformanceView:
    bands: list[CalibrationBand]
    calibration_chart: Markup
    distribution_chart: Markup


def build_comparison_view(run: ReportData, report_metrics: ReportMetrics) -> ComparisonView:
    bars = []
    for evaluation in run.evaluations:
        auc, low, high = (
            report_metrics.performance[evaluation.family][key] for key in ("auc", "auc_low", "auc_high")
        )
        bars.append(
            Bar(
                evaluation.name.capitalize(),
                auc,
                format_decimal(auc),
                _select_colour(run, evaluation),
                low,
                high,
            )
        )
    is_choice_constrained = run.champion.keeps_directions and not all(
        evaluation.keeps_directions for evaluation in run.evaluations
    )
    return ComparisonView(
        is_choice_constrained,
        render_bar_chart("AUC by family", bars, Axis()),
        _render_roc_chart(run, report_metrics),
    )


def build_performance_view(run: ReportData, report_metrics: ReportMetrics) -> PerformanceView:
    band_count = min(max(len(run.test_rows) // _LOANS_PER_BAND, 3), 10)
    bands = build_calibration_bands(report_metrics.histograms[run.champion_family], band_count)
    return PerformanceView(
        bands, _render_calibration_chart(bands), _render_score_distribution(run, report_metrics)
    )


def _select_colour(run: ReportData, evaluation: ModelEvaluation) -> str:
    if evaluation.family == run.champion_family:
        return "0"
    return "1" if evaluation.family == "logit" else "muted"


def _render_roc_chart(run: ReportData, report_metrics: ReportMetrics) -> Markup:
    plotted = [
        evaluation for evaluation in run.evaluations if evaluation.family in (run.champion_family, "logit")
    ]
    curves = [
        Series(
            evaluation.name.capitalize(),
            *compute_roc_points(report_metrics.histograms[evaluation.family]),
            colour=_select_colour(run, evaluation),
        )
        for evaluation in plotted
    ]
    return render_line_chart(
        "ROC curve",
        [*curves, Series("Chance", [0, 1], [0, 1], "dashed", "muted")],
        Axis("Good loans refused", 0, 1, percent=True),
        Axis("Bad loans refused", 0, 1, percent=True),
    )


def _render_calibration_chart(bands: list[CalibrationBand]) -> Markup:
    predicted, observed = [band.predicted for band in bands], [band.observed for band in bands]
    low, high = [band.low for band in bands], [band.high for band in bands]
    return render_line_chart(
        "Predicted against observed bad rate",
        [
            Series("Band of test loans, with 95% interval", predicted, observed, "dots", "0", low, high),
            Series("Perfect match", [0, predicted[-1]], [0, predicted[-1]], "dashed", "muted"),
        ],
        Axis("Predicted", 0, percent=True),
        Axis("Observed", 0, percent=True),
    )


def _render_score_distribution(run: ReportData, report_metrics: ReportMetrics) -> Markup:
    loans = run.dataset
    low, high = np.quantile(report_metrics.scores, [0.001, 0.999])
    step = round_up_step(max((high - low) / _HISTOGRAM_BINS, 1))
    # Columns start at the cut-off, so that none holds both approved and refused loans.
    column_indices = ((np.clip(report_metrics.scores, low, high) - run.cutoff) // step).astype(np.intp)
    first_index = column_indices.min()
    series = []
    for name, is_in_class in (("Good", ~loans.bad), ("Bad", loans.bad)):
        weights = np.bincount(column_indices - first_index, loans.weight * is_in_class)
        midpoints = run.cutoff + step * (first_index + np.arange(len(weights)) + 0.5)
        legend_text = f"{name} ({format_count(int(is_in_class.sum()))} loans)"
        series.append(Series(legend_text, midpoints, weights / weights.sum(), "columns", name.lower()))
    return render_line_chart(
        "Scores of good and bad loans",
        series,
        Axis("Score"),
        Axis("Share of its kind", percent=True),
        [VerticalMarker(run.cutoff, f"Cut-off {run.cutoff}")],
    )

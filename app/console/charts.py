"""The console's charts, built on `app.reports.charts`."""

import math
from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta
from typing import cast

from markupsafe import Markup

from app.policy.schemas import ReviewBand
from app.reports.axes import Axis
from app.reports.bar_charts import Bar, render_bar_chart
from app.reports.charts import COLOUR_COUNT, Series, VerticalMarker, render_line_chart
from app.reports.formatting import format_percent
from app.reports.markup import render_element
from app.services.monitoring.schemas import DriftBinShare, MonitoringReport, PerformanceReport, VintageCohort

_CHART_SIZE = (520, 240)
_MIN_GAUGE_HALF_RANGE = 60  # points on either side of the cut-off
_MAX_COHORTS, _MAX_NAMED_COHORTS = 24, 5
_RATE_AXIS = Axis(low=0, percent=True)


def _extract_column(rows: Sequence[Mapping[str, object]], name: str) -> list[float]:
    return [math.nan if row[name] is None else cast(float, row[name]) for row in rows]


def render_score_gauge(score: int, cutoff: int, band: ReviewBand) -> Markup:
    """Use percentage coordinates, so that the text size is independent of the screen width."""
    half_range = max(_MIN_GAUGE_HALF_RANGE, 1.25 * max(abs(score - cutoff), band.below, band.above))

    def compute_x(points: float) -> float:
        return 50 + 50 * points / half_range

    edges = (0, compute_x(-band.below), compute_x(band.above), 100)
    zones = [
        render_element(
            "rect", css_class=decision, x=f"{start:.2f}%", y=24, width=f"{end - start:.2f}%", height=10
        )
        for decision, start, end in zip(("reject", "refer", "approve"), edges, edges[1:], strict=False)
    ]
    x = f"{compute_x(score - cutoff):.2f}%"
    return render_element(
        "svg",
        *zones,
        render_element("line", x1="50%", x2="50%", y1=20, y2=42),
        render_element("text", f"Cut-off {cutoff}", x="50%", y=56, text_anchor="middle"),
        render_element("text", "Riskier", x=0, y=56),
        render_element("text", "Safer", x="100%", y=56, text_anchor="end"),
        render_element("circle", cx=x, cy=29, r=8),
        render_element("text", f"Score {score}", css_class="score", x=x, y=13, text_anchor="middle"),
        css_class="gauge",
        role="img",
        aria_label=f"A score of {score} against a cut-off of {cutoff}",
    )


def render_cutoff_charts(table: Sequence[Mapping[str, object]], cutoff: int) -> dict[str, Markup]:
    """Both x axes span the table's first to last cutoff; the page's script relies on this."""
    scores, markers = _extract_column(table, "cutoff"), [VerticalMarker(cutoff, "Live")]
    x_axis = Axis("Cut-off", scores[0], scores[-1])
    rates = [
        Series("Approval rate", scores, _extract_column(table, "approval_rate")),
        Series("Bad rate of the approved", scores, _extract_column(table, "bad_rate"), colour="bad"),
    ]
    profit = [Series("Profit per applicant", scores, _extract_column(table, "profit"), colour="good")]
    return {
        "rates": render_line_chart(
            "Approval and bad rates by cut-off", rates, x_axis, _RATE_AXIS, markers, _CHART_SIZE
        ),
        "profit": render_line_chart("Profit by cut-off", profit, x_axis, Axis(), markers, _CHART_SIZE),
    }


def render_daily_charts(report: MonitoringReport) -> dict[str, Markup]:
    """Plot every day of the range, including days without decisions."""
    by_day = {date.fromisoformat(row["day"]): row for row in report["daily"]}
    first_day, last_day = min(by_day), max(by_day)
    days = [first_day + timedelta(days=offset) for offset in range((last_day - first_day).days + 1)]
    rows: list[Mapping[str, object]] = [
        by_day.get(day, {"decisions": 0, "approved": 0, "approval_rate": None}) for day in days
    ]
    x_values, x_axis = range(len(days)), Axis(labels=[f"{day.day} {day:%b}" for day in days])
    volume = [
        Series("All decisions", x_values, _extract_column(rows, "decisions"), "columns", "muted"),
        Series("Approved", x_values, _extract_column(rows, "approved"), "columns", "0"),
    ]
    rates = [Series("Approval rate", x_values, _extract_column(rows, "approval_rate"))]
    if (training_rate := report["training_approval_rate"]) is not None:
        rates.append(
            Series("Of the training loans", [-0.5, len(days) - 0.5], [training_rate] * 2, "dashed", "muted")
        )
    return {
        "volume": render_line_chart("Decisions a day", volume, x_axis, Axis(), size=_CHART_SIZE),
        "approval": render_line_chart(
            "Approval rate by day", rates, x_axis, Axis("", 0, 1, True), size=_CHART_SIZE
        ),
    }


def render_drift_chart(name: str, bins: Sequence[DriftBinShare]) -> Markup:
    """Plot the change since training in share bin's share of applications."""
    bars = [
        Bar(
            share["label"],
            share["live"] - share["training"],
            f"{format_percent(share['training'], 0)} → {format_percent(share['live'], 0)}",
            "0" if share["live"] < share["training"] else "1",
        )
        for share in bins
    ]
    half_range = max(0.1, *(abs(bar.value) for bar in bars))
    return render_bar_chart(
        f"Change in the bands of {name}", bars, Axis("", -half_range, half_range, True), _CHART_SIZE[0]
    )


def render_performance_charts(performance: PerformanceReport) -> dict[str, Markup]:
    bands, months = performance["bands"], performance["by_month"]
    predicted = _extract_column(bands, "predicted")
    max_predicted = max(predicted, default=0)
    interval = _extract_column(bands, "low"), _extract_column(bands, "high")
    calibration = [
        Series(
            "Observed, with its interval",
            predicted,
            _extract_column(bands, "observed"),
            "dots",
            "0",
            *interval,
        ),
        Series("As predicted", [0, max_predicted], [0, max_predicted], "dashed", "muted"),
    ]
    x_values, x_axis = range(len(months)), Axis(labels=[month["month"] for month in months])
    rates = [
        Series("Observed", x_values, _extract_column(months, "observed"), "dotted line", "bad"),
        Series("Predicted", x_values, _extract_column(months, "predicted"), "dotted line", "muted"),
    ]
    interval = _extract_column(months, "auc_low"), _extract_column(months, "auc_high")
    ranking = [
        Series(
            "AUC, with its interval", x_values, _extract_column(months, "auc"), "dotted line", "0", *interval
        )
    ]
    return {
        "calibration": render_line_chart(
            "Calibration", calibration, Axis("Predicted PD", 0, None, True), _RATE_AXIS, (), _CHART_SIZE
        ),
        "bad_rates": render_line_chart("Bad rate by month", rates, x_axis, _RATE_AXIS, size=_CHART_SIZE),
        "ranking": render_line_chart("AUC by month", ranking, x_axis, Axis(high=1), size=_CHART_SIZE),
    }


def render_vintage_charts(
    cohorts: Sequence[VintageCohort], alerted_months: Collection[str]
) -> dict[str, Markup]:
    """Name the latest cohorts and those with an alert; the others are the grey reference."""
    cohorts = cohorts[-_MAX_COHORTS:]
    latest_months = [cohort["month"] for cohort in cohorts[-_MAX_NAMED_COHORTS:]]
    named_months = sorted({*latest_months, *alerted_months}, reverse=True)
    month_count = max(len(cohort["points"]) for cohort in cohorts)
    x_axis = Axis("Months on book", labels=[str(month) for month in range(1, month_count + 1)])

    def build_series(cohort: VintageCohort, key: str) -> Series:
        month, rates = cohort["month"], _extract_column(cohort["points"], key)
        rates = [
            math.nan if point["sparse"] else rate for point, rate in zip(cohort["points"], rates, strict=True)
        ]
        if month not in named_months:
            return Series(
                "Earlier" if cohort is cohorts[0] else "", range(len(rates)), rates, "line", "muted"
            )
        name = f"{month} (alert)" if month in alerted_months else month
        return Series(
            name, range(len(rates)), rates, "dotted line", str(named_months.index(month) % COLOUR_COUNT)
        )

    return {
        key: render_line_chart(
            title, [build_series(cohort, key) for cohort in cohorts], x_axis, _RATE_AXIS, size=_CHART_SIZE
        )
        for key, title in (
            ("ever_30", "Ever 30 or more days past due"),
            ("ever_90", "Ever over 90 days past due"),
        )
    }

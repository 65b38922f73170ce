"""A study's results as a table of text, and as a page with charts."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from app.reports.axes import Axis
from app.reports.bar_charts import Bar, render_bar_chart
from app.reports.charts import Series, VerticalMarker, render_line_chart
from app.reports.formatting import format_decimal, format_percent
from app.reports.rendering import render_template
from app.reports.report_data import JsonObject


class Figure(NamedTuple):
    caption: str
    chart: Markup
    note: str = ""


class StudyView(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    charts: list[Figure]
    method: str  # how to read the table

    def render_html(self, source_name: str, sample: str) -> str:
        text_columns = [
            index for index, name in enumerate(self.header) if name in ("Model", "Selection", "Fitted on")
        ]
        return render_template(
            "study.html", study=self, source_name=source_name, sample=sample, text_columns=text_columns
        )


def build_splits_view(results: Sequence[JsonObject], repeats: int) -> StudyView:
    rate_keys = ("development_error", "error_mean", "error_min", "error_deviation")
    rows = [
        [
            row["model"],
            *(format_percent(row[key]) for key in rate_keys),
            format_decimal(row["error_variation"], 2),
            *(format_percent(row[key]) for key in ("goods_right", "bads_right")),
            format_decimal(row["auc"]),
            format_decimal(row["seconds"], 2),
        ]
        for row in results
    ]

    def draw_intervals(caption: str, mean: str, deviation: str, axis: Axis) -> Figure:
        format_value = format_percent if axis.percent else format_decimal
        bars = [
            Bar(
                result["model"],
                result[mean],
                format_value(result[mean]),
                low=result[mean] - result[deviation],
                high=result[mean] + result[deviation],
            )
            for result in results
        ]
        return Figure(
            caption, render_bar_chart(caption, bars, axis), "The mean, and one deviation to each side."
        )

    header = [
        "Model",
        "Fitted error",
        "Error",
        "Least",
        "Deviation",
        "Variation",
        "Goods right",
        "Bads right",
    ]
    return StudyView(
        f"Models over {repeats} random splits",
        [*header, "AUC", "Seconds"],
        rows,
        [
            draw_intervals("Error", "error_mean", "error_deviation", Axis(percent=True)),
            draw_intervals("AUC", "auc", "auc_deviation", Axis()),
        ],
        "Each model is fitted on two thirds of the loans and, but for the fitted error, measured on the rest."
        " A loan is classed bad where its PD is above 50%. Variation is the error's deviation over its mean."
        " Seconds are processor time for one fit with its tuning and calibration.",
    )


def build_sizes_view(results: Sequence[JsonObject]) -> StudyView:
    shares = {"accuracy": ("Both", "0"), "goods_right": ("Goods", "good"), "bads_right": ("Bads", "bad")}
    rows = [
        [
            str(result["prototypes"]),
            *(format_percent(result[key]) for key in shares),
            format_decimal(result["rank"], 2),
            "yes" * result["chosen"],
        ]
        for result in results
    ]
    sizes = [row["prototypes"] for row in results]
    marks = [VerticalMarker(row["prototypes"], "Chosen") for row in results if row["chosen"]]
    accuracy_series = [
        Series(name, sizes, [result[key] for result in results], "dotted line", colour)
        for key, (name, colour) in shares.items()
    ]
    rank = [Series("", sizes, [row["rank"] for row in results], "columns")]
    x_axis = Axis("Prototypes", 0, sizes[-1] + sizes[0])
    return StudyView(
        "Kohonen's LVQ by number of prototypes",
        ["Prototypes", "Mean right", "Goods right", "Bads right", "Rank", "Chosen"],
        rows,
        [
            Figure(
                "Classed right",
                render_line_chart("Classed right", accuracy_series, x_axis, Axis(percent=True), marks),
            ),
            Figure("Weighted rank", render_line_chart("Weighted rank", rank, x_axis, Axis(), marks)),
        ],
        "Loans that the prototypes were not fitted on are classed by the nearest one. The rank weighs the"
        " mean of the two shares, their balance, and smallness; the highest wins.",
    )


def build_selection_view(results: Sequence[JsonObject], repeats: int) -> StudyView:
    rows = [
        [
            f"{row['selection']}, {format_percent(row['refused'], 0)} refused",
            row["method"],
            format_decimal(row["auc"], 4),
            f"{format_decimal(row['auc_gain'], 4, signed=True)} ± {format_decimal(row['auc_gain_error'], 4)}"
            if row["auc_gain_error"]
            else "",
            format_decimal(row["brier"], 4),
            *(format_percent(row[key]) for key in ("refused_predicted", "refused_observed")),
        ]
        for row in results
    ]

    def draw_bars(caption: str, values: list[float], axis: Axis) -> Figure:
        value_labels = [
            format_percent(value) if axis.percent else format_decimal(value, 4, signed=True)
            for value in values
        ]
        names = [f"{row['selection']}: {row['method']}" for row in results]
        return Figure(
            caption, render_bar_chart(caption, list(map(Bar, names, values, value_labels, strict=True)), axis)
        )

    pd_errors = [row["refused_predicted"] - row["refused_observed"] for row in results]
    return StudyView(
        f"Reject inference with hidden outcomes, over {repeats} random splits",
        ["Selection", "Fitted on", "AUC", "Gain", "Brier", "PD of refused", "Their bad rate"],
        rows,
        [
            draw_bars(
                "AUC gained over the accepted loans alone", [row["auc_gain"] for row in results], Axis()
            ),
            draw_bars("PD minus bad rate, among the refused", pd_errors, Axis(percent=True)),
        ],
        "A points card fitted on a sixth of the loans plays the old policy, and the outcomes of those it"
        " refuses are hidden. Models are fitted on half of the loans and measured on an unselected third."
        " Gain is AUC over the accepted alone, with its standard error between splits.",
    )

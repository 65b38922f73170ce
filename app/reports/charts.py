"""Charts on two axes, as inline SVG that needs `styles/charts.css` and no script or inline style."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from markupsafe import Markup

from app.reports.axes import Axis, build_axis_scale
from app.reports.markup import render_element
from app.reports.svg import CHARACTER_WIDTH, render_line, render_svg, render_text
from app.schema.arrays import FloatArray

Numbers = Sequence[float] | FloatArray
Projection = Callable[[float], float]
COLOUR_COUNT = 8


@dataclass(frozen=True)
class Series:
    name: str  # for the legend; empty to omit it
    x: Numbers
    y: Numbers  # NaN leaves a gap
    style: Literal["line", "dashed", "dots", "dotted line", "columns"] = "line"
    colour: str = ""  # "good", "bad", "muted" or "0" to "7"; by default the series' index
    low: Numbers = ()  # an interval around each y
    high: Numbers = ()


class VerticalMarker(NamedTuple):
    """A vertical line, such as the cut-off."""

    x: float
    label: str


def render_line_chart(
    title: str,
    series: Sequence[Series],
    x: Axis,
    y: Axis,
    marks: Sequence[VerticalMarker] = (),
    size: tuple[int, int] = (440, 270),
) -> Markup:
    """Render `series` on the axes `x` and `y`. `title` is for screen readers; the caller adds a visible caption."""
    width, height = size
    y_scale = build_axis_scale(
        y,
        (
            value
            for one_series in series
            for values in (one_series.y, one_series.low, one_series.high, _get_baseline_values(one_series))
            for value in values
        ),
        height // 45,
    )
    left = 12 + CHARACTER_WIDTH * max(len(tick_label) for _, tick_label in y_scale.ticks)
    right, top, bottom = width - 16, 24, height - (38 if x.title else 22)
    tick_width = 16 + CHARACTER_WIDTH * max(map(len, x.labels), default=6)
    x_values = [
        *(value for one_series in series for value in _compute_x_extent(one_series)),
        *(mark.x for mark in marks),
    ]
    x_scale = build_axis_scale(x, x_values, max(int((right - left) / tick_width), 1))

    def project_x(value: float) -> float:
        return left + x_scale.normalise(value) * (right - left)

    def project_y(value: float) -> float:
        return bottom - y_scale.normalise(value) * (bottom - top)

    parts = [
        render_text(y.title, 0, 11, "start", "title"),
        render_text(x.title, (left + right) / 2, height - 4, css_class="title"),
    ]
    for value, tick_label in y_scale.ticks:
        parts.append(
            render_line(left, project_y(value), right, project_y(value), "grid" if value else "axis")
        )
        parts.append(render_text(tick_label, left - 6, project_y(value) + 4, "end"))
    for value, tick_label in x_scale.ticks:
        parts += [
            render_line(project_x(value), bottom, project_x(value), bottom + 4, "axis"),
            render_text(tick_label, project_x(value), bottom + 16),
        ]
    parts.append(render_line(left, bottom, right, bottom, "axis"))
    colour_classes = [
        f"tone-{one_series.colour or index % COLOUR_COUNT}" for index, one_series in enumerate(series)
    ]
    parts += [
        render_element("g", *_render_series(one_series, project_x, project_y), css_class=colour_class)
        for one_series, colour_class in zip(series, colour_classes, strict=True)
    ]
    for row, mark in enumerate(marks):
        side, anchor = (-5, "end") if x_scale.normalise(mark.x) > 0.7 else (5, "start")
        parts.append(render_line(project_x(mark.x), top, project_x(mark.x), bottom, "mark"))
        parts.append(render_text(mark.label, project_x(mark.x) + side, top + 12 + 14 * row, anchor, "note"))
    legend_items = [
        render_element(
            "li",
            render_element("span", one_series.name),
            css_class=f"{colour_class} key-{one_series.style.split()[-1]}",
        )
        for one_series, colour_class in zip(series, colour_classes, strict=True)
        if one_series.name
    ]
    return render_svg(title, width, height, parts) + (
        render_element("ul", *legend_items, css_class="legend") if legend_items else ""
    )


def _get_baseline_values(series: Series) -> list[float]:
    return [0.0] if series.style == "columns" else []


def _compute_half_column_width(series: Series) -> float:
    return min((abs(right - left) for left, right in pairwise(series.x)), default=1.0) / 2


def _compute_x_extent(series: Series) -> list[float]:
    half_width = _compute_half_column_width(series) if series.style == "columns" else 0
    return [x + side for x in series.x for side in (-half_width, half_width)]


def _render_series(series: Series, project_x: Projection, project_y: Projection) -> Iterator[Markup]:
    points = list(zip(series.x, series.y, strict=True))
    finite_points = [(x, y) for x, y in points if math.isfinite(y)]
    for x, low, high in zip(series.x, series.low, series.high, strict=False):
        if math.isfinite(low + high):
            yield render_line(project_x(x), project_y(low), project_x(x), project_y(high), "whisker")
    if series.style == "columns":
        half_width = 0.88 * _compute_half_column_width(series)
        for x, y in finite_points:
            width, height = (
                project_x(x + half_width) - project_x(x - half_width),
                abs(project_y(y) - project_y(0)),
            )
            yield render_element(
                "rect",
                x=project_x(x - half_width),
                y=project_y(max(y, 0)),
                width=width,
                height=height,
                css_class="column",
            )
        return
    for finite, run in groupby(points, lambda point: math.isfinite(point[1])):
        coordinates = [(project_x(x), project_y(y)) for x, y in run] if finite else []
        if len(coordinates) > 1 and series.style != "dots":
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in coordinates)
            yield render_element(
                "polyline", points=path, css_class="dashed" if series.style == "dashed" else ""
            )
        if len(coordinates) == 1 or series.style.startswith("dot"):
            yield from (render_element("circle", cx=x, cy=y, r=2.8) for x, y in coordinates)

"""Charts with one named row per item: bars, intervals and a heat map."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from markupsafe import Markup

from app.reports.axes import Axis, build_axis_scale
from app.reports.markup import render_element
from app.reports.svg import (
    CHARACTER_WIDTH,
    LINE_HEIGHT,
    render_label,
    render_line,
    render_svg,
    render_text,
    wrap_label,
)
from app.schema.arrays import FloatArray

_ROW_HEIGHT = 20
_MAX_LABEL_WIDTH = 175
_MAX_SLANTED_LABEL_WIDTH = 135
_SHADE_COUNT = 5


class Bar(NamedTuple):
    name: str
    value: float
    value_label: str = ""  # the value as text, at the end of the row
    colour: str = "0"  # as in `Series`
    low: float | None = None  # with `high`, the row is a dot on an interval and not a bar from zero
    high: float | None = None


def render_bar_chart(title: str, bars: Sequence[Bar], axis: Axis, width: int = 440) -> Markup:
    label_width = _compute_label_width([bar.name for bar in bars])
    left = label_width + 10
    right = width - 16 - CHARACTER_WIDTH * max((len(bar.value_label) for bar in bars), default=0)
    row_bounds = _compute_row_bounds([bar.name for bar in bars], label_width, _ROW_HEIGHT)
    bottom = row_bounds[-1] + 4
    extent_values = [end for bar in bars for end in (bar.value, bar.low or 0, bar.high or 0)]
    x_scale = build_axis_scale(axis, extent_values, max(int((right - left) / 52), 2))

    def project_x(value: float) -> float:
        return left + x_scale.normalise(value) * (right - left)

    parts = [render_text(axis.title, (left + right) / 2, bottom + 31, css_class="title")]
    for value, text in x_scale.ticks:
        parts += [
            render_line(project_x(value), 0, project_x(value), bottom, "grid" if value else "axis"),
            render_text(text, project_x(value), bottom + 14),
        ]
    for bar, (row_top, row_bottom) in zip(bars, pairwise(row_bounds), strict=True):
        y = (row_top + row_bottom) / 2 + 2
        parts += [
            render_label(bar.name, label_width, y + 4, label_width, css_class="name"),
            render_text(bar.value_label, width, y + 4, "end", "name"),
        ]
        if not math.isfinite(bar.value):
            continue
        if bar.low is None or bar.high is None:
            start, end = sorted((project_x(0), project_x(bar.value)))
            shapes = [render_element("rect", x=start, y=y - 6, width=end - start, height=12)]
        else:
            shapes = [
                render_line(project_x(bar.low), y, project_x(bar.high), y, "interval"),
                render_element("circle", cx=project_x(bar.value), cy=y, r=3.5),
            ]
        parts.append(render_element("g", *shapes, css_class=f"tone-{bar.colour}"))
    return render_svg(title, width, bottom + (36 if axis.title else 20), parts)


def render_cell_bar(value: float, max_value: float, colour: str = "0", *, signed: bool = False) -> Markup:
    """Render a small bar for a table cell. A signed bar extends either way from the centre."""
    zero_x, max_length = (30, 30) if signed else (0, 60)
    length = max_length * min(abs(value) / max_value, 1) if max_value > 0 and math.isfinite(value) else 0
    bar = render_element("rect", x=zero_x - length * (value < 0), y=1, width=length, height=8)
    css_class = f"cell-bar tone-{colour}"
    return render_element(
        "svg",
        bar,
        render_line(zero_x, 0, zero_x, 10, "axis"),
        css_class=css_class,
        viewBox="0 0 60 10",
        aria_hidden="true",
    )


def render_heat_map(title: str, names: Sequence[str], matrix: FloatArray) -> Markup:
    """Render the lower triangle of a symmetric `matrix` of values in [-1, 1]. Large values are labelled.

    If a name is too long to slant under its column, the rows are numbered and the columns show the numbers.
    """
    cell_size = 19 if len(names) > 12 else 26
    is_numbered = _compute_label_width(names) > _MAX_SLANTED_LABEL_WIDTH
    labels = [f"{number}. {name}" if is_numbered else name for number, name in enumerate(names, start=1)]
    label_width = _compute_label_width(labels)
    first_row = 0 if is_numbered else 1  # the first row has no cell, and is only a key to its number
    row_bounds = _compute_row_bounds(labels[first_row:], label_width, cell_size)
    left, bottom = label_width + 6, row_bounds[-1]
    parts = []
    for column_index, name in enumerate(names[:-1]):
        x, y = left + cell_size * (column_index + 0.5), bottom + 8
        rotation = f"rotate(-45 {x + 4:.0f} {y})"
        parts.append(
            render_text(str(column_index + 1), x, y + 5, css_class="name")
            if is_numbered
            else render_label(name, x + 4, y, label_width, css_class="name", transform=rotation)
        )
    for row_index, (row_top, row_bottom) in enumerate(pairwise(row_bounds), start=first_row):
        name, row_height = names[row_index], row_bottom - row_top
        label_y = row_top + row_height / 2 + 4
        parts.append(render_label(labels[row_index], label_width, label_y, label_width, css_class="name"))
        for column_index, value in enumerate(matrix[row_index, :row_index].tolist()):
            shade = min(round(abs(value) * (_SHADE_COUNT + 1)), _SHADE_COUNT)
            x, y = left + cell_size * column_index, row_top
            tooltip = render_element("title", f"{name} and {names[column_index]}: {value:.2f}")
            css_class = f"shade-{shade} tone-{'bad' if value < 0 else 0}"
            parts.append(
                render_element(
                    "rect", tooltip, x=x, y=y, width=cell_size - 1, height=row_height - 1, css_class=css_class
                )
            )
            if shade > 1:
                text = f"{value:.1f}".replace("-", "−").replace("1.0", "1").replace("0.", ".")
                parts.append(
                    render_text(
                        text,
                        x + (cell_size - 1) / 2,
                        y + row_height / 2 + 3,
                        css_class="on-dark" if shade > 3 else "on-light",
                    )
                )
    height = round(bottom + 18 + (0 if is_numbered else label_width * 0.72))
    return render_svg(title, left + cell_size * (len(names) - 1) + 4, height, parts)


def _compute_row_bounds(names: Sequence[str], label_width: float, min_height: int) -> list[int]:
    """Return the top of each row, and the bottom of the last. A row is as tall as its wrapped name."""
    heights = (max(min_height, LINE_HEIGHT * len(wrap_label(name, label_width)) + 6) for name in names)
    return list(accumulate(heights, initial=0))


def _compute_label_width(names: Sequence[str]) -> float:
    return min(math.ceil(CHARACTER_WIDTH * max(map(len, names), default=0)) + 1, _MAX_LABEL_WIDTH)

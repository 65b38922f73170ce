import math
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.reports.axes import Axis, build_axis_scale
from app.reports.bar_charts import Bar, render_bar_chart, render_cell_bar, render_heat_map
from app.reports.charts import Series, VerticalMarker, render_line_chart

MARKUP = '"><b>x</b>&'


def parse_chart(chart):
    return ElementTree.fromstring(f"<div>{chart}</div>")


@pytest.mark.parametrize(
    "chart",
    [
        render_line_chart(
            MARKUP,
            [Series(MARKUP, [0], [1])],
            Axis(MARKUP, labels=[MARKUP]),
            Axis(MARKUP),
            [VerticalMarker(0, MARKUP)],
        ),
        render_bar_chart(MARKUP, [Bar(MARKUP, 1, MARKUP), Bar(MARKUP * 9, 2, low=1, high=3)], Axis(MARKUP)),
        render_heat_map(MARKUP, [MARKUP, MARKUP * 9], np.ones((2, 2))),
    ],
    ids=["line", "bars", "heat"],
)
def test_chart_escapes_markup_and_has_no_inline_style(chart):
    tree = parse_chart(chart)
    assert MARKUP in "".join(tree.itertext())
    assert tree.find("svg").get("aria-label") == MARKUP
    assert not [
        node for node in tree.iter() if node.tag in ("b", "script", "style") or "style" in node.attrib
    ]


@given(
    st.lists(st.floats(-1e12, 1e12).map(lambda value: round(value, 9)) | st.just(math.nan)), st.integers(2, 9)
)
def test_ticks_are_few_distinct_and_cover_the_data(values, max_ticks):
    scale = build_axis_scale(Axis(), values, max_ticks)
    tick_labels = [text for _, text in scale.ticks]
    assert 2 <= len(set(tick_labels)) == len(tick_labels) <= max_ticks + 3
    tolerance = 1e-6 * (scale.high - scale.low)
    assert all(
        scale.low - tolerance <= value <= scale.high + tolerance for value in values if not math.isnan(value)
    )


def test_missing_value_leaves_gap_and_isolated_point_is_drawn():
    tree = parse_chart(render_line_chart("", [Series("", range(4), [1, 2, math.nan, 3])], Axis(), Axis()))
    (run,) = tree.iter("polyline")
    assert len(run.get("points").split()) == 2
    assert len(list(tree.iter("circle"))) == 1


def test_bars_and_columns_are_proportional():
    columns = parse_chart(render_line_chart("", [Series("", [0, 1], [50, 100], "columns")], Axis(), Axis()))
    bars = parse_chart(render_bar_chart("", [Bar("a", -50), Bar("b", 100)], Axis()))
    for tree, side in ((columns, "height"), (bars, "width")):
        short, long = (float(rect.get(side)) for rect in tree.iter("rect"))
        assert long == pytest.approx(2 * short, abs=0.3)
    assert (
        parse_chart(render_cell_bar(-1, 2, signed=True)).find(".//rect").attrib.items()
        >= {"x": "15", "width": "15"}.items()
    )


def test_empty_charts_render():
    for chart in (render_line_chart("", [], Axis(), Axis()), render_bar_chart("", [], Axis())):
        assert parse_chart(chart).find("svg") is not None
        assert "nan" not in chart


def test_long_labels_are_wrapped_whole():
    names = [
        f"Number of times the borrower was {days} days past due, not worse" for days in ("30-59", "60-89")
    ]
    for chart in (
        render_bar_chart("", [Bar(name, 1) for name in names], Axis()),
        render_heat_map("", names, np.ones((2, 2))),
    ):
        lines = list(parse_chart(chart).iter("tspan"))
        assert all(name in " ".join(line.text for line in lines) for name in names)
        assert np.diff([float(line.get("y")) for line in lines]).min() >= 12

"""The few SVG elements that charts are made of. All text is escaped, and all styling is by class."""

import textwrap
from collections.abc import Iterable

from markupsafe import Markup

from app.reports.markup import render_element

CHARACTER_WIDTH = 6.1  # an average, at the stylesheet's font size
LINE_HEIGHT = 12
_MAX_LABEL_LINES = 5


def render_text(content: str, x: float, y: float, anchor: str = "middle", css_class: str = "") -> Markup:
    return render_element("text", content, x=x, y=y, text_anchor=anchor, css_class=css_class)


def wrap_label(content: str, max_width: float) -> list[str]:
    """Wrap `content` to `max_width`. Text beyond `_MAX_LABEL_LINES` loses its middle, as names differ at their ends."""
    lines = textwrap.wrap(content, max(int(max_width / CHARACTER_WIDTH), 1)) or [""]
    return lines if len(lines) <= _MAX_LABEL_LINES else [*lines[: _MAX_LABEL_LINES - 2], "…", lines[-1]]


def render_label(content: str, x: float, y: float, max_width: float, **attributes: str) -> Markup:
    """Render wrapped text that ends at `x` and is centred on the baseline `y`. A tooltip holds wrapped text whole."""
    lines = wrap_label(content, max_width)
    if len(lines) == 1:
        return render_element("text", content, x=x, y=y, text_anchor="end", **attributes)
    top = y - LINE_HEIGHT * (len(lines) - 1) / 2
    spans = (
        render_element("tspan", line, x=x, y=top + LINE_HEIGHT * index) for index, line in enumerate(lines)
    )
    return render_element("text", *spans, render_element("title", content), text_anchor="end", **attributes)


def render_line(x1: float, y1: float, x2: float, y2: float, css_class: str) -> Markup:
    return render_element("line", x1=x1, y1=y1, x2=x2, y2=y2, css_class=css_class)


def render_svg(title: str, width: float, height: float, parts: Iterable[Markup]) -> Markup:
    view_box = f"0 0 {width:g} {height:g}"
    return render_element(
        "svg", *parts, css_class="chart", viewBox=view_box, width=width, role="img", aria_label=title
    )

"""HTML and SVG elements that escape all user text."""

from markupsafe import Markup, escape


def render_element(tag: str, *children: str, css_class: str = "", **attributes: str | float) -> Markup:
    """Render one element. A child that is not already `Markup` is escaped."""
    attribute_text = "".join(
        f' {name.replace("_", "-")}="{_format_attribute(value)}"'
        for name, value in {"class": css_class, **attributes}.items()
        if value != ""
    )
    return Markup(f"<{tag}{attribute_text}>{Markup().join(children)}</{tag}>")


def _format_attribute(value: str | float) -> str:
    return escape(value) if isinstance(value, str) else f"{round(value, 1):g}"

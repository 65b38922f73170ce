"""The Jinja2 environment of the reports. Each report is one HTML file that loads nothing else."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from markupsafe import Markup
lazy from jinja2 import Environment, PackageLoader, StrictUndefined

from app.reports import formatting
from app.reports.bar_charts import render_cell_bar
from app.schema.validation import format_name_list


def create_environment(package: str) -> Environment:
    """Return a strict, autoescaping environment for the templates of `package`, with the number filters."""
    environment = Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        count=formatting.format_count,
        decimal=formatting.format_decimal,
        percent=formatting.format_percent,
        amount=formatting.format_amount,
        p_value=formatting.format_p_value,
        bin_name=formatting.format_bin_name,
        listed=format_name_list,
    )
    return environment


@cache
def _get_environment() -> Environment:
    environment = create_environment("app.reports")
    directory = files("app.reports") / "styles"
    styles = "".join((directory / name).read_text(encoding="utf-8") for name in ("report.css", "charts.css"))
    digest = base64.b64encode(hashlib.sha256(styles.encode()).digest()).decode()
    environment.globals.update(cell_bar=render_cell_bar, styles=Markup(styles), styles_digest=Markup(digest))
    return environment


def render_template(name: str, /, **context: object) -> str:
    return _get_environment().get_template(name).render(context) + "\n"

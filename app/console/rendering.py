"""Jinja2 rendering with autoescaping. Templates load lazily, on the first page request."""

from functools import cache

from fastapi.responses import HTMLResponse
lazy from jinja2 import Environment

from app.console.assets import build_asset_url
from app.console.training_messages import reword_message
from app.services.auth.permissions import Permission
lazy from app.reports.bar_charts import render_cell_bar
lazy from app.reports.rendering import create_environment
lazy from app.reports.report_data import FAMILY_NAMES


def _format_datetime(timestamp: str | None) -> str:
    return f"{timestamp[:10]} {timestamp[11:16]}" if timestamp else "–"


@cache
def _get_environment() -> Environment:
    environment = create_environment("app.console")
    environment.filters.update(
        reworded=reword_message,
        moment=_format_datetime,
        family=lambda family: FAMILY_NAMES[family].capitalize(),
        sentence=lambda text: text[:1].upper() + text[1:],
    )
    environment.globals.update(asset=build_asset_url, cell_bar=render_cell_bar, Permission=Permission)
    return environment


def render_html(template: str, /, **variables: object) -> str:
    return _get_environment().get_template(f"{template}.html").render(variables)


def render_template(template: str, status: int = 200, /, **variables: object) -> HTMLResponse:
    return HTMLResponse(render_html(template, **variables), status)

"""The loans that were used, what was left out, and how each field bears on risk."""

from dataclasses import dataclass
from datetime import date

import numpy as np
from markupsafe import Markup

from app.reports.axes import Axis
from app.reports.bar_charts import Bar, render_bar_chart, render_heat_map
from app.reports.formatting import format_amount, format_decimal
from app.reports.report_data import JsonObject, ReportData
from app.schema.fields import Field
from app.schema.parsing import normalise_name
from app.schema.validation import format_name_list
from app.statistics.correlation import compute_field_correlations

MAX_CHARTED_FIELDS = 20
_MAX_WOE_BAR = 2
_UNSCORED_ROLE_LABELS = {
    "protected": "Protected: monitored, never scored",
    "id": "An identifier",
    "weight": "The sampling weight",
    "date": "The date of the loan",
    "ignored": "Left out by the spec",
}


@dataclass(frozen=True)
class OfferedField:
    title: str
    name: str  # empty where the title spells it
    value_summary: str
    missing_count: int


@dataclass(frozen=True)
class DataView:
    loan_count: int
    bad_count: int
    is_weighted: bool
    period: tuple[date, date] | None
    unscored_names: dict[str, list[str]]  # by the cause
    offered_fields: list[OfferedField]


@dataclass(frozen=True)
class FieldRiskView:
    tables: list[JsonObject]  # strongest field first
    charted_count: int
    max_woe: float
    information_chart: Markup
    correlation_chart: Markup | None


def build_data_view(run: ReportData) -> DataView:
    dataset, period = run.dataset, None
    if dataset.days is not None and not np.isnan(dataset.days).all():
        period = (
            date.fromordinal(int(np.nanmin(dataset.days))),
            date.fromordinal(int(np.nanmax(dataset.days))),
        )
    unscored_names: dict[str, list[str]] = {}
    offered_fields = []
    for field, missing_count in zip(dataset.schema.fields, np.isnan(dataset.values).sum(axis=0), strict=True):
        if field.role == "feature":
            name = "" if normalise_name(field.title) == normalise_name(field.name) else field.name
            offered_fields.append(
                OfferedField(field.title, name, _summarise_values(field), int(missing_count))
            )
        else:
            cause = field.why or _UNSCORED_ROLE_LABELS[field.role]
            unscored_names.setdefault(cause[:1].upper() + cause[1:], []).append(field.name)
    is_weighted = bool(np.ptp(dataset.weight) > 0)
    return DataView(
        len(dataset.bad), int(dataset.bad.sum()), is_weighted, period, unscored_names, offered_fields
    )


def build_field_risk_view(run: ReportData) -> FieldRiskView:
    tables = sorted(run.binning, key=lambda table: -table["iv"])
    charted = tables[:MAX_CHARTED_FIELDS]
    bars = [
        Bar(run.get_field_title(table["field"]), table["iv"], format_decimal(table["iv"]))
        for table in charted
    ]
    max_woe = max((abs(row["woe"]) for table in tables for row in table["bins"]), default=0)
    return FieldRiskView(
        tables=tables,
        charted_count=len(charted),
        max_woe=min(max_woe, _MAX_WOE_BAR),
        information_chart=render_bar_chart("Information value", bars, Axis()),
        correlation_chart=_draw_correlations(run, [table["field"] for table in charted]),
    )


def _draw_correlations(run: ReportData, names: list[str]) -> Markup | None:
    if len(names) < 2:
        return None
    columns = [column for column, field in enumerate(run.dataset.schema.fields) if field.name in names]
    titles = [run.dataset.schema.fields[column].title for column in columns]
    return render_heat_map(
        "Rank correlation between fields", titles, compute_field_correlations(run.dataset, columns)
    )


def _summarise_values(field: Field) -> str:
    if field.type == "category":
        rare_levels = f"{field.rare_level_count:,} rare, not named" if field.rare_level_count else ""
        return "; ".join(filter(None, [format_name_list(field.levels, 5), rare_levels]))
    codes = (
        f"; special codes {format_name_list([f'{code:.15g}' for code in field.special])}"
        if field.special
        else ""
    )
    if field.seen_min is None or field.seen_max is None:
        return codes.removeprefix("; ")
    return (
        f"{format_amount(field.seen_min)} to {format_amount(field.seen_max)}, "
        f"median {format_amount(field.typical)}{codes}"
    )

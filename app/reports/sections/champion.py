"""The champion, whatever its family: each field's direction and its effect on the score."""

from dataclasses import dataclass

from markupsafe import Markup

from app.features.directions import describe_exclusion
from app.reports.axes import Axis
from app.reports.bar_charts import Bar, render_bar_chart
from app.reports.charts import Series, VerticalMarker, render_line_chart
from app.reports.directions import SOURCE_NAMES, describe_direction
from app.reports.field_effects import FieldEffect, compute_field_effects
from app.reports.formatting import format_decimal
from app.reports.report_data import ReportData
from app.schema.directions import Direction

_MAX_EFFECT_CHARTS = 60
_MIN_POINT_RANGE = 0.005
_CHART_SIZE = (440, 190)


@dataclass(frozen=True)
class FieldRow:
    title: str
    direction: str  # empty for a field that has none
    source: str
    is_guaranteed: bool
    effect: FieldEffect | None  # None beyond `_MAX_EFFECT_CHARTS`
    chart: Markup | None  # None where the score does not move


@dataclass(frozen=True)
class ChampionView:
    fields: list[FieldRow]  # largest effect first
    off_scorecard_titles: list[str]  # fields that a champion points card leaves out
    excluded_titles: list[str]
    exclusion_cause: str


def build_champion_view(run: ReportData) -> ChampionView:
    model, fields = run.champion.model, run.dataset.schema.fields
    columns = [
        column for column in run.dataset.schema.feature_indices if fields[column].name not in run.excluded
    ]
    off_card_columns = []
    if (card := model.get_scorecard()) is not None:
        card_names = {field.name for field in card.fields}
        off_card_columns = [column for column in columns if fields[column].name not in card_names]
        columns = [column for column in columns if fields[column].name in card_names]
    information_values = {table["field"]: table["iv"] for table in run.binning}
    columns.sort(key=lambda column: -information_values.get(fields[column].name, 0))
    effects = compute_field_effects(model, run.dataset, run.scale, columns[:_MAX_EFFECT_CHARTS])
    effects.sort(key=lambda effect: -effect.point_range)
    directions = {direction.field: direction for direction in (*run.directions, *model.directions)}
    rows = []
    for field, effect in [
        *((effect.field, effect) for effect in effects),
        *((fields[column], None) for column in columns[_MAX_EFFECT_CHARTS:]),
    ]:
        direction = directions.get(field.name)
        rows.append(
            FieldRow(
                title=field.title,
                direction=describe_direction(direction, field) if direction else "",
                source=SOURCE_NAMES[direction.source] if direction else "",
                is_guaranteed=direction in model.directions,
                effect=effect,
                chart=_draw_effect(effect, direction) if effect else None,
            )
        )
    return ChampionView(
        rows,
        [fields[column].title for column in off_card_columns],
        list(map(run.get_field_title, run.excluded)),
        describe_exclusion(len(run.dataset.schema.feature_indices) - len(run.excluded)),
    )


def _draw_effect(effect: FieldEffect, direction: Direction | None) -> Markup | None:
    field, title = effect.field, f"Points by {effect.field.title}"
    if effect.point_range < _MIN_POINT_RANGE:
        return None
    if field.type == "category" or field.flag:
        names = field.levels if field.type == "category" else ("0 (no)", "1 (yes)")
        bars = [
            Bar(
                names[int(value)],
                points,
                format_decimal(points, 1, signed=True),
                "bad" if points < 0 else "good",
            )
            for value, points in zip(effect.values.tolist(), effect.points.tolist(), strict=True)
        ]
        return render_bar_chart(title, bars, Axis("Points"))
    turn = direction.turn if direction else None
    marks = [VerticalMarker(turn, "Turn")] if turn is not None else []
    series = [Series("", effect.values, effect.points, "dotted line")]
    return render_line_chart(title, series, Axis(), Axis("Points"), marks, _CHART_SIZE)

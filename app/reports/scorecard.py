"""The points card on a score scale: its points, added up and then rounded, give the served score."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from app.errors import InvalidInput
from app.estimators.frozen.additive import AdditiveScorer
from app.features.labels import MISSING_LABEL, UNSEEN_LABEL
from app.schema.level_lists import format_level_list
from app.schema.readers import UNSEEN_CODE
from app.schema.spreadsheet import format_csv_rows
from app.scoring.model import Model
from app.scoring.scorecard import ScorecardBin, ScorecardField
from app.statistics.scale import Scale

BASE_POINTS_LABEL = "base points"
_MAX_DECIMALS = 9


class ScorecardRow(NamedTuple):
    field: str  # empty in the first row, which holds the points that every application starts with
    bin: str
    points: str  # with as many decimals as it takes to be exact


def _list_bins(model: Model, card_field: ScorecardField) -> Sequence[ScorecardBin]:
    """Label a category's bins from the grid: a stored label does not show where each level ends.

    Label a yes/no field's bins as levels too: a card that has its ranges would refuse `yes` once imported.
    """
    column = [field.name for field in model.schema.fields].index(card_field.name)
    field = model.schema.fields[column]
    is_category = field.type == "category"
    if not is_category and (not field.flag or field.special):
        return card_field.bins
    all_levels = field.levels if is_category else ("no", "yes")
    values = np.full((len(all_levels) + 2, len(model.schema.fields)), np.nan)
    values[:-1, column] = [*range(len(all_levels)), UNSEEN_CODE]
    field_index = model.grid.columns.tolist().index(column)
    *level_cells, unseen_cell, missing_cell = model.grid.locate_cells(values)[:, field_index].tolist()
    levels_by_cell = defaultdict(list)
    for cell, level in zip(level_cells, all_levels, strict=True):
        levels_by_cell[cell].append(level)
    labels = [(format_level_list(levels), cell) for cell, levels in sorted(levels_by_cell.items())]
    labels += [(UNSEEN_LABEL, unseen_cell)] * is_category + [(MISSING_LABEL, missing_cell)]
    table = cast(AdditiveScorer, model.scorer).table
    return [ScorecardBin(label, float(table[cell])) for label, cell in labels]


def build_scorecard_rows(model: Model, scale: Scale) -> list[ScorecardRow]:
    card = model.get_scorecard()
    if card is None:
        raise InvalidInput(f"Only a logit model has a points card, and this one is {model.family}.")
    bins = [(field.name, row) for field in card.fields for row in _list_bins(model, field)]
    points = _format_points([-row.log_odds * scale.points_per_log_odds for _, row in bins])
    (base,) = _format_points(scale.compute_points(np.array([card.base])).tolist())
    rows = (
        ScorecardRow(name, row.label, bin_points)
        for (name, row), bin_points in zip(bins, points, strict=True)
    )
    return [ScorecardRow("", BASE_POINTS_LABEL, base), *rows]


def render_scorecard_csv(model: Model, scale: Scale) -> str:
    return format_csv_rows([ScorecardRow._fields, *build_scorecard_rows(model, scale)])


def _format_points(points: list[float]) -> list[str]:
    exact_decimal_counts = (
        decimal_count
        for decimal_count in range(2, _MAX_DECIMALS)
        if np.allclose(np.round(points, decimal_count), points, 0, 1e-9)
    )
    decimals = next(exact_decimal_counts, _MAX_DECIMALS)
    return [f"{bin_points:z.{decimals}f}" for bin_points in points]

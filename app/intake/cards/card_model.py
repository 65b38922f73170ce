"""Building the model that gives a points card's points as its score."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from app.estimators.frozen.additive import AdditiveScorer
from app.features.grid import Grid
from app.features.labels import MISSING_LABEL, format_number
from app.intake.cards.schemas import CardField, CategoryBins, Cut, NumberBins, PointsCard
from app.schema.arrays import FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.directions import Direction, Shape
from app.schema.fields import Field, Schema
from app.schema.parsing import normalise_name
from app.schema.readers import FieldReader
from app.scoring.model import Model
from app.scoring.reference import ReferencePopulation
from app.scoring.scorecard import Scorecard, ScorecardBin, ScorecardField
from app.scoring.worst_case import WorstCaseCandidates
from app.statistics.scale import Scale

_SHAPES_BY_POINTS_SIGNS: dict[tuple[int, ...], Shape] = {
    (1,): "decreasing",
    (-1,): "increasing",
    (1, -1): "valley",
    (-1, 1): "peak",
}


class _FieldTable(NamedTuple):
    """One field's part of the grid. Its cells are its bins, of which the last is for missing values."""

    edges: FloatArray
    cell_above: IntArray
    points: FloatArray
    labels: list[str]  # empty for a category, whose labels are derived from the grid
    direction: Direction | None = None
    safest_cells: Sequence[int] = ()


def compute_cut_edges(bins: NumberBins) -> list[float]:
    """Return the lowest value of each range but the first."""
    return [math.nextafter(cut.value, math.inf) if cut.is_in_lower_range else cut.value for cut in bins.cuts]


def _format_range(low: Cut, high: Cut) -> str:
    opening, closing = "(" if low.is_in_lower_range else "[", "]" if high.is_in_lower_range else ")"
    return f"{opening}{format_number(low.value)}, {format_number(high.value)}{closing}"


def _find_direction(name: str, bins: NumberBins) -> tuple[Direction | None, list[int]]:
    """Return the direction that the card's ranges keep, if any, and their safest cells.

    The ranges beyond the card's rows count, so that a reason says "too high" for a value above them all.
    """
    points = np.array(bins.range_points)
    signs = tuple(sign for sign, _ in groupby(filter(None, np.sign(np.diff(points)).tolist())))
    if (shape := _SHAPES_BY_POINTS_SIGNS.get(signs)) is None:
        return None, []
    turn_index = points.argmax() if shape == "valley" else points.argmin()
    turn = compute_cut_edges(bins)[turn_index - 1] if len(signs) > 1 else None
    return Direction(name, shape, "spec", turn), np.flatnonzero(points == points.max()).tolist()


def _build_number_table(field: Field, bins: NumberBins, missing_points: float) -> _FieldTable:
    cuts, codes = np.array(compute_cut_edges(bins)), np.array(list(bins.special_points))
    points = np.array([*bins.range_points, *bins.special_points.values(), missing_points])
    edges = np.unique(np.r_[-np.inf, cuts, codes, np.nextafter(codes, np.inf), np.inf])
    cell_above = cuts.searchsorted(edges, "right")
    cell_above[edges.searchsorted(codes)] = len(bins.range_points) + np.arange(len(codes))
    cell_above[-1] = len(points) - 1
    labels = [
        *map(
            _format_range, (Cut(-math.inf, True), *bins.cuts), (*bins.cuts, Cut(math.inf, False)), strict=True
        ),
        *(f"special {format_number(code)}" for code in bins.special_points),
        MISSING_LABEL,
    ]
    return _FieldTable(edges, cell_above, points, labels, *_find_direction(field.name, bins))


def find_level_groups(field: Field, bins: CategoryBins) -> IntArray:
    """Return the index in `bins.groups` of each level of `field`, or the number of groups if it is unlisted."""
    reader = FieldReader(field.model_copy(update={"levels": bins.levels}))
    group_by_code = [index for index, (levels, _) in enumerate(bins.groups) for _ in levels]
    codes = (reader.read(level) for level in field.levels)
    return np.array([group_by_code[int(code)] if code >= 0 else len(bins.groups) for code in codes], np.intp)


def _build_category_table(field: Field, bins: CategoryBins, missing_points: float) -> _FieldTable:
    other_cell = len(bins.groups)
    return _FieldTable(
        np.r_[-np.inf, np.arange(len(field.levels) + 1), np.inf],
        np.r_[other_cell, find_level_groups(field, bins), other_cell, other_cell + 1],
        np.array([*(points for _, points in bins.groups), bins.other_points, missing_points]),
        [],
    )


def _build_table(field: Field, card_field: CardField) -> _FieldTable:
    if isinstance(card_field.bins, NumberBins):
        return _build_number_table(field, card_field.bins, card_field.missing_points)
    return _build_category_table(field, card_field.bins, card_field.missing_points)


def build_card_model(card: PointsCard, schema: Schema, scale: Scale) -> Model:
    """Return the model whose points on `scale` are the card's. Its reference is each field's best bin.

    The features of `schema` must be the card's fields.
    """
    card_fields = {normalise_name(field.name): field for field in card.fields}
    fields = [schema.fields[column] for column in schema.feature_indices]
    tables = [_build_table(field, card_fields[normalise_name(field.name)]) for field in fields]
    starts = np.cumsum([0, *(len(table.points) for table in tables)])
    tables_and_starts = list(zip(tables, starts.tolist(), strict=False))
    grid = Grid(
        np.array(schema.feature_indices),
        starts,
        np.concatenate([table.edges for table in tables]),
        np.cumsum([0, *(len(table.edges) for table in tables)]),
        np.concatenate([table.cell_above + start for table, start in tables_and_starts]).astype(np.int32),
    )
    log_odds = -np.concatenate([table.points for table in tables]) / scale.points_per_log_odds
    base = (scale.score - card.base_points) / scale.points_per_log_odds - math.log(scale.odds)
    shares, is_safest = np.zeros(grid.cell_count), np.zeros(grid.cell_count, np.bool_)
    shares[[start + table.points.argmax() for table, start in tables_and_starts]] = 1
    is_safest[[start + cell for table, start in tables_and_starts for cell in table.safest_cells]] = True
    worst_cells = np.array([start + table.points.argmin() for table, start in tables_and_starts])
    scorecard_fields = (
        ScorecardField(
            field.name,
            tuple(
                ScorecardBin(label, float(log_odds[cell])) for cell, label in enumerate(table.labels, start)
            ),
        )
        for field, (table, start) in zip(fields, tables_and_starts, strict=True)
    )
    return Model(
        family="logit",
        schema=schema,
        bad_rate=1 / (1 + scale.odds),
        holds_rows=False,
        grid=grid,
        scorer=AdditiveScorer(log_odds, base),
        slope=1.0,
        intercept=0.0,
        rare_value_rules=None,
        reference=ReferencePopulation(shares, np.zeros(1), shares[None].astype(np.float32)),
        scorecard=Scorecard(base, tuple(scorecard_fields)),
        directions=tuple(table.direction for table in tables if table.direction),
        worst_case=WorstCaseCandidates(
            worst_cells, np.arange(len(tables) + 1), np.empty(0), np.empty(0, np.intp)
        ),
        is_safest=is_safest,
    )


def add_reference_population(model: Model, dataset: Dataset) -> Model:
    """Return `model` with reasons that are measured from the applicants in `dataset`."""
    cells = model.grid.locate_cells(dataset.values)
    reference = ReferencePopulation.from_cells(
        model.grid, cells, dataset.weight, model.predict_cell_log_odds(cells)
    )
    return replace(model, reference=reference, bad_rate=dataset.bad_rate)

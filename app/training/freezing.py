"""Build a `Model` from a fit: calibration, rare-value rules, worst-case candidates and the reference population."""

from dataclasses import replace
from functools import partial

import numpy as np

from app.estimators.calibration import AffineTransform
from app.estimators.families import FAMILIES, FitResult
from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.forest import ForestScorer
from app.estimators.frozen.scorer import apply_in_chunks, compute_typical_risks
from app.features.binned_loans import BinnedLoans
from app.features.binning import LOANS
from app.features.cells import CellLayout
from app.features.sample import TrainingSample
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.directions import Direction
from app.scoring.model import Model
from app.scoring.rare_values import RareValueRules
from app.scoring.reference import ReferencePopulation
from app.training.scorecard import add_elderly_turns, apply_elderly_rule, convert_to_scorecard
from app.training.worst_case import select_additive_candidates, select_candidates

_SCORING_BATCH_SIZE = 65_536


def freeze_model(
    family: str, sample: TrainingSample, fit: FitResult, calibration: AffineTransform, loans: BinnedLoans
) -> Model:
    """Build the model, without score bands: see `add_score_bands`.

    `loans` are the loans of `sample`, in its source layout and with their original weights.
    """
    transform, loans = calibration.compose(fit.transform), sample.project_loans(loans)
    layout, grid, scorer = sample.layout, sample.layout.grid, fit.scorer
    weight = loans.weight / loans.weight.sum()
    shares = np.zeros(grid.cell_count)
    for column in loans.cells.T:
        np.add.at(shares, column, weight)
    keeps_directions = FAMILIES[family].keeps_directions
    directions = tuple(
        field_cells.direction
        for field_cells in layout.fields
        if keeps_directions and field_cells.is_constrained and field_cells.direction
    )
    rare_value_rules = _build_rare_value_rules(sample, sums_corrections=not keeps_directions)
    build_model = partial(
        Model,
        family=family,
        schema=layout.schema,
        bad_rate=float(weight[loans.bad].sum()),
        holds_rows=fit.holds_rows,
        grid=grid,
        reference=ReferencePopulation(shares, np.empty(0), np.empty((0, grid.cell_count), np.float32)),
        scorecard=None,
        directions=directions,
    )
    if not isinstance(scorer, AdditiveScorer):
        typical_risks = compute_typical_risks(scorer, grid, shares, np.arange(grid.cell_count))
        if isinstance(scorer, ForestScorer):
            # Scoring applies only the largest correction, so each rare value's typical one is added here.
            correction = rare_value_rules.apply_to_table(grid, typical_risks, shares) - typical_risks
            table = scorer.additive.table + correction * rare_value_rules.is_rare
            scorer = replace(scorer, additive=replace(scorer.additive, table=table))
        is_reachable = rare_value_rules.is_substitute | (sample.counts[LOANS] > 0)
        worst_case = select_candidates(
            layout, directions, typical_risks, is_reachable, rare_value_rules.is_rare
        )
        return build_model(
            scorer=scorer,
            slope=transform.slope,
            intercept=transform.intercept,
            rare_value_rules=rare_value_rules,
            worst_case=worst_case,
            is_safest=_flag_safest_cells(layout, directions, np.arange(grid.cell_count)),
        )
    table, base = scorer.table * transform.slope, scorer.base * transform.slope + transform.intercept
    if family == "logit":
        table, directions = apply_elderly_rule(sample, table), add_elderly_turns(layout, directions)
    table = rare_value_rules.apply_to_table(grid, table, shares)
    blank_cells = grid.starts[:-1] + [field_cells.blank_index for field_cells in layout.fields]
    table[grid.starts[1:] - 1] = table[blank_cells]
    model = build_model(
        scorer=AdditiveScorer(table, base),
        slope=1.0,
        intercept=0.0,
        rare_value_rules=None,
        directions=directions,
        worst_case=select_additive_candidates(layout, table, rare_value_rules.is_rare),
        is_safest=_flag_safest_cells(layout, directions, table),
    )
    return convert_to_scorecard(model, sample, table, base) if family == "logit" else model


def predict_in_chunks(model: Model, cells: IntArray) -> FloatArray:
    """Map `cells` (loans, fields) to log-odds (loans,)."""
    return apply_in_chunks(model.predict_cell_log_odds, cells, _SCORING_BATCH_SIZE)


def add_score_bands(model: Model, loans: BinnedLoans) -> Model:
    """Return `model` with a reference population built from `loans`, including its score bands."""
    reference = ReferencePopulation.from_cells(
        model.grid, loans.cells, loans.weight, predict_in_chunks(model, loans.cells)
    )
    return replace(model, reference=reference)


def _build_rare_value_rules(sample: TrainingSample, sums_corrections: bool) -> RareValueRules:
    grid, is_rare = sample.layout.grid, sample.is_rare
    is_populated = sample.counts[LOANS] > 0
    unseen_cells, is_substitute = np.full(len(grid.columns), -1), np.zeros(grid.cell_count, np.bool_)
    for field_index, field_cells in enumerate(sample.layout.fields):
        if not field_cells.is_category:
            continue
        start = int(grid.starts[field_index])
        if (
            not field_cells.is_high_cardinality
            and is_populated[start : start + field_cells.unseen_index].any()
        ):
            unseen_cells[field_index] = start + field_cells.unseen_index
            has_pooled_levels = field_cells.ordinary_count < field_cells.field.level_count
            is_substitute[start : start + field_cells.ordinary_count + has_pooled_levels] = True
    return RareValueRules(is_rare, unseen_cells, is_substitute, sums_corrections)


def _flag_safest_cells(
    layout: CellLayout, directions: tuple[Direction, ...], keys: FloatArray | IntArray
) -> BoolArray:
    """Flag (cells,) each direction's lowest-risk cell, and the ordered cells that equal it in `keys` (cells,)."""
    direction_by_name = {direction.field: direction for direction in directions}
    is_safest = np.zeros(layout.grid.cell_count, np.bool_)
    for index, field_cells in enumerate(layout.fields):
        if direction := direction_by_name.get(field_cells.field.name):
            cell_slice = layout.grid.get_field_slice(index)
            first_indices = {int(run[0]) for run in field_cells.compute_risk_orders(direction)}
            if len(first_indices) == 1:
                field_keys = keys[cell_slice]
                is_safest[cell_slice] = field_cells.is_ordered & (
                    field_keys == field_keys[first_indices.pop()]
                )
    return is_safest

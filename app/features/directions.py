"""Select the fields to score, and resolve the direction of each numeric and yes/no field."""

from dataclasses import dataclass, replace

import numpy as np

from app.features.cells import CellLayout, FieldCells
from app.features.effects import AdditiveBackfit, Effect, GroupedField, compute_p_value, group_field
from app.features.numerics import fit_isotonic
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.directions import Direction, FieldDirections, Shape
from app.schema.fields import Field

FALSE_DISCOVERY_RATE = 0.4  # lenient, since the fits' penalties absorb a few useless fields
MIN_TURN_GAIN = 2.0  # log-likelihood by which a peak or valley must beat a monotone shape, on held-out loans
# The dense families' fits, and freezing, are at least quadratic in scored fields; screening is linear in columns.
MAX_SCORED_FIELDS = 250
_MARGINAL_SHARE = 0.8  # of MAX_SCORED_FIELDS; the rest is for fields whose effect shows only beside others
SHRINKAGE = 2.0  # prior precision that keeps a sparse group from setting the shape


def resolve_field_directions(
    layout: CellLayout, cells: IntArray, bad: BoolArray, weight: FloatArray, partition: IntArray
) -> tuple[list[FieldCells], FieldDirections]:
    """Return the fields to score, each with its direction, and the directions that a default run enforces.

    `cells` is (loans, fields). `bad`, `weight` and `partition` are (loans,).
    """
    grouped_fields = [
        group_field(field_cells, cells[:, index] - layout.grid.starts[index])
        for index, field_cells in enumerate(layout.fields)
    ]
    backfit = AdditiveBackfit(grouped_fields, bad, weight, partition)
    has_effects, effects, p_values = _screen_effects(backfit, grouped_fields)
    is_auto = layout.schema.monotone == "auto"
    is_selected = (
        has_effects if is_auto else _add_strongest(has_effects, ~has_effects, p_values, MAX_SCORED_FIELDS)
    )

    scored_fields, directions, excluded = [], [], []
    for field_cells, grouped_field, effect, is_scored in zip(
        layout.fields, grouped_fields, effects, is_selected, strict=True
    ):
        field = field_cells.field
        if not (is_scored or field.monotone or field.edges or field.groups or field.force):
            excluded.append(field.name)
            continue
        has_order = not field_cells.is_category or field.yes_no_codes is not None
        data_direction = _infer_direction(field_cells, grouped_field, effect) if has_order else None
        scored_fields.append(assign_direction(field_cells, data_direction, is_auto))
        if field.monotone != "none" and (direction := _get_stated_direction(field) or data_direction):
            directions.append(direction)
    return scored_fields, FieldDirections(tuple(directions), tuple(excluded))


def _get_stated_direction(field: Field) -> Direction | None:
    if field.monotone in ("increasing", "decreasing"):
        return Direction(field.name, field.monotone, "spec")
    return Direction(field.name, field.monotone_by_name, "name") if field.monotone_by_name else None


def assign_direction(field_cells: FieldCells, data_direction: Direction | None, is_auto: bool) -> FieldCells:
    """Return `field_cells` with the direction from the spec, the name or the data, and whether it is enforced."""
    direction = _get_stated_direction(field_cells.field) or data_direction
    if direction is None:
        return field_cells
    is_constrained = direction.source == "spec" or (is_auto and field_cells.field.monotone != "none")
    return replace(
        field_cells, direction=direction if is_constrained else data_direction, is_constrained=is_constrained
    )


def describe_exclusion(scored_count: int) -> str:
    """Return why a field is not scored by a model that scores `scored_count` others."""
    if scored_count < MAX_SCORED_FIELDS:
        return "the loans show no effect beyond chance"
    return f"a model scores only the {MAX_SCORED_FIELDS} strongest fields"


def _screen_effects(
    backfit: AdditiveBackfit, grouped_fields: list[GroupedField]
) -> tuple[BoolArray, list[Effect], FloatArray]:
    """Return which fields have an effect (at most MAX_SCORED_FIELDS), each effect, and the marginal p-values."""
    effects = backfit.estimate_effects()
    p_values = _compute_p_values(effects, grouped_fields)
    order = np.argsort(p_values, kind="stable")
    is_discovery, marginal_limit = _select_discoveries(p_values), int(_MARGINAL_SHARE * MAX_SCORED_FIELDS)
    has_effects = _add_strongest(np.zeros_like(is_discovery), is_discovery, p_values, marginal_limit)
    has_effects[order[0]] = True  # a model without a field could give no reason
    backfit.fit_fields(order[has_effects[order]])
    effects = backfit.estimate_effects()
    conditional_p_values = _compute_p_values(effects, grouped_fields)
    if (is_added := (is_discovery | _select_discoveries(conditional_p_values)) & ~has_effects).any():
        has_effects = _add_strongest(has_effects, is_added, conditional_p_values, MAX_SCORED_FIELDS)
        backfit.fit_fields(order[has_effects[order]])
        effects = backfit.estimate_effects()
    return has_effects, effects, p_values


def _add_strongest(
    is_selected: BoolArray, is_candidate: BoolArray, p_values: FloatArray, max_count: int
) -> BoolArray:
    """Return `is_selected` plus the candidates with the lowest `p_values`, up to `max_count` fields in all."""
    order = np.argsort(p_values, kind="stable")
    is_selected = is_selected.copy()
    is_selected[order[is_candidate[order]][: max_count - is_selected.sum()]] = True
    return is_selected


def _compute_p_values(effects: list[Effect], grouped_fields: list[GroupedField]) -> FloatArray:
    return np.array(
        [
            compute_p_value(effect, field.ordered_count)
            for effect, field in zip(effects, grouped_fields, strict=True)
        ]
    )


def _select_discoveries(p_values: FloatArray) -> BoolArray:
    """Apply Benjamini-Hochberg, which is lenient if most fields have an effect and strict if few do.

    Implemented here because importing scipy.stats would slow `inspect` by half a second.
    """
    sorted_p_values = np.sort(p_values)
    passes = sorted_p_values <= FALSE_DISCOVERY_RATE * np.arange(1, len(sorted_p_values) + 1) / len(
        sorted_p_values
    )
    is_selected: BoolArray = p_values <= sorted_p_values[passes].max(initial=-1)
    return is_selected


def _infer_direction(field_cells: FieldCells, grouped_field: GroupedField, effect: Effect) -> Direction:
    """Return the best monotone shape, or a peak or valley if it gains MIN_TURN_GAIN in cross-validation."""
    group_order = list(field_cells.field.yes_no_codes or range(grouped_field.ordered_count))
    scores, information = effect.scores[:, group_order], effect.information[:, group_order]
    totals = scores.sum(axis=0), information.sum(axis=0)
    monotone_shapes: list[Shape] = ["increasing", "decreasing"]
    turning_shapes: list[Shape] = ["peak"] if field_cells.is_age else ["peak", "valley"]
    best_fit = _fit_best_shape(*totals, monotone_shapes)
    if len(group_order) > 2:
        turning_fit = _fit_best_shape(*totals, turning_shapes)
        if turning_fit.evaluate(*totals) - best_fit.evaluate(*totals) > MIN_TURN_GAIN:
            gain = 0.0
            for holdout in zip(scores, information, strict=True):
                training = totals[0] - holdout[0], totals[1] - holdout[1]
                gain += _fit_best_shape(*training, turning_shapes).evaluate(*holdout)
                gain -= _fit_best_shape(*training, monotone_shapes).evaluate(*holdout)
            best_fit = turning_fit if gain > MIN_TURN_GAIN else best_fit
    if best_fit.shape in monotone_shapes:
        return Direction(field_cells.field.name, best_fit.shape, "data")
    turn_cells = np.flatnonzero(grouped_field.group_by_cell == best_fit.turn_index)
    turn_cell = max(int(turn_cells[len(turn_cells) // 2]), 1)
    return Direction(field_cells.field.name, best_fit.shape, "data", float(field_cells.cuts[turn_cell - 1]))


@dataclass(frozen=True)
class _ShapeFit:
    shape: Shape
    log_odds: FloatArray  # (groups,)
    turn_index: int

    def evaluate(self, scores: FloatArray, information: FloatArray) -> float:
        """Return the log-likelihood, to second order and up to a constant."""
        return float(scores @ self.log_odds - information @ self.log_odds**2 / 2)


def _fit_best_shape(scores: FloatArray, information: FloatArray, shapes: list[Shape]) -> _ShapeFit:
    """Fit each of `shapes` by isotonic regression, and return the most likely. The arrays are (groups,)."""
    mean_log_odds = scores.sum() / max(information.sum(), 1e-12)
    weights = information + SHRINKAGE
    estimates = (scores + SHRINKAGE * mean_log_odds) / weights
    fits = []
    for shape in shapes:
        rises_first = shape in ("increasing", "peak")
        turn_index = len(scores)
        if shape in ("peak", "valley"):
            turn_index = 1 + int((estimates if rises_first else -estimates)[1:-1].argmax())
        log_odds = np.empty(len(scores))
        for side, rises in ((slice(turn_index), rises_first), (slice(turn_index, None), not rises_first)):
            log_odds[side] = fit_isotonic(estimates[side], weights[side], rises)
        fits.append(_ShapeFit(shape, log_odds, turn_index))
    return max(fits, key=lambda fit: fit.evaluate(scores, information))

"""Build the scorecard of a `logit` fit: the rule for applicants of 62 and over, rounding and bin labels."""

import math
from dataclasses import replace

import numpy as np

from app.estimators.frozen.additive import AdditiveScorer
from app.features.cells import ELDERLY_AGE, CellLayout
from app.features.elderly import find_elderly_cells
from app.features.labels import RARE_LEVELS_LABEL, format_bin_label
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray
from app.schema.directions import Direction
from app.scoring.model import Model
from app.scoring.scorecard import Scorecard, ScorecardBin, ScorecardField
from app.statistics.scale import Scale


def apply_elderly_rule(sample: TrainingSample, table: FloatArray) -> FloatArray:
    """Return `table` (cells,) with ages of 62 and over set to the lowest log-odds of any age."""
    table = table.copy()
    for field_index, field_cells in enumerate(sample.layout.fields):
        if field_cells.is_age:
            field_table = table[sample.layout.grid.get_field_slice(field_index)]
            best_log_odds = field_table[: field_cells.ordinary_count + field_cells.is_category].min()
            field_table[find_elderly_cells(field_cells)] = best_log_odds
    return table


def add_elderly_turns(layout: CellLayout, directions: tuple[Direction, ...]) -> tuple[Direction, ...]:
    """Replace an age direction that still increases at 62 by a peak just below 62, as `apply_elderly_rule` makes it."""
    direction_by_name = {direction.field: direction for direction in directions}
    for field_cells in layout.fields:
        direction = direction_by_name.get(field_cells.field.name)
        young_cuts = field_cells.cuts[field_cells.cuts < ELDERLY_AGE]
        if direction and field_cells.is_age and not field_cells.is_category:
            turn = np.inf if direction.shape == "increasing" else direction.turn or 0.0
            if turn >= ELDERLY_AGE and len(young_cuts):
                direction_by_name[direction.field] = replace(
                    direction, shape="peak", turn=float(young_cuts[-1])
                )
    return tuple(direction_by_name.values())


def convert_to_scorecard(model: Model, sample: TrainingSample, table: FloatArray, base: float) -> Model:
    """Round `table` (cells,) and `base` to 0.01 point on the default scale, so printed and served scores are equal."""
    scale = Scale()
    step, origin = 0.01 / scale.points_per_log_odds, -math.log(scale.odds)
    table = np.rint(table / step) * step + 0.0
    base = round((base - origin) / step) * step + origin
    replacement = np.arange(model.grid.cell_count)
    fields = []
    for field_index, (field_cells, bins) in enumerate(zip(sample.layout.fields, sample.bins, strict=True)):
        cell_slice = model.grid.get_field_slice(field_index)
        field_table = table[cell_slice]
        # The rule for the elderly may split a bin.
        bin_keys = np.column_stack([bins.bin_by_cell, field_table])
        _, first_cells, bin_by_cell = np.unique(bin_keys, axis=0, return_index=True, return_inverse=True)
        replacement[cell_slice] = cell_slice.start + first_cells[bin_by_cell.ravel()]
        cells_by_bin = (
            np.flatnonzero(bin_by_cell.ravel() == bin_by_cell.ravel()[first])
            for first in np.sort(first_cells)
        )
        scorecard_bins = [
            ScorecardBin(format_bin_label(field_cells, cell_indices), float(field_table[cell_indices[0]]))
            for cell_indices in cells_by_bin
        ]
        if (
            field_table.any() or field_cells.field.force
        ):  # an application with an unnamed level is scored as unseen
            fields.append(
                ScorecardField(
                    field_cells.field.name,
                    tuple(row for row in scorecard_bins if row.label != RARE_LEVELS_LABEL),
                )
            )
    grid = model.grid.merge_cells(replacement)
    return replace(
        model, grid=grid, scorer=AdditiveScorer(table, base), scorecard=Scorecard(base, tuple(fields))
    )

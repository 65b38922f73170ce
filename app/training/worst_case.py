"""Select, for each field of a fitted model, the cells that can be an applicant's worst case."""

from collections.abc import Sequence

import numpy as np

from app.features.cells import CellLayout, FieldCells
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.directions import Direction
from app.scoring.worst_case import WorstCaseCandidates

MAX_ORDINARY_CANDIDATES = 32  # for a number without a direction, or a category of many levels


def select_additive_candidates(
    layout: CellLayout, table: FloatArray, is_rare: BoolArray
) -> WorstCaseCandidates:
    """Select each field's maximum in `table` (cells,): in an additive model it is the worst for every applicant."""
    cell_slices = map(layout.grid.get_field_slice, range(len(layout.fields)))
    cells = np.array([cell_slice.start + table[cell_slice].argmax() for cell_slice in cell_slices])
    return WorstCaseCandidates(cells, np.arange(len(cells) + 1), *_list_rare_codes(layout, is_rare))


def select_candidates(
    layout: CellLayout,
    directions: Sequence[Direction],
    typical_risks: FloatArray,
    is_reachable: BoolArray,
    is_rare: BoolArray,
) -> WorstCaseCandidates:
    """Select the candidates of a non-additive model that enforces `directions`.

    `typical_risks`, `is_reachable` and `is_rare` are (cells,).
    """
    direction_by_name = {direction.field: direction for direction in directions}
    candidates_by_field = []
    for field_index, field_cells in enumerate(layout.fields):
        cell_slice = layout.grid.get_field_slice(field_index)
        risks = typical_risks[cell_slice]
        if field_cells.is_category:
            indices = np.flatnonzero(is_reachable[cell_slice][: field_cells.missing_index])
            indices = indices[np.argsort(-risks[indices], kind="stable")][:MAX_ORDINARY_CANDIDATES]
        else:
            ranges = _select_ranges(field_cells, direction_by_name.get(field_cells.field.name), risks)
            indices = np.append(ranges, np.arange(field_cells.ordinary_count, field_cells.missing_index))
            indices = indices[np.argsort(-risks[indices], kind="stable")]
        candidates_by_field.append(cell_slice.start + np.append(indices, field_cells.missing_index))
    starts = np.cumsum([0, *map(len, candidates_by_field)])
    return WorstCaseCandidates(
        np.concatenate(candidates_by_field), starts, *_list_rare_codes(layout, is_rare)
    )


def _list_rare_codes(layout: CellLayout, is_rare: BoolArray) -> tuple[FloatArray, IntArray]:
    """Return the special codes whose cells are flagged in `is_rare` (cells,), and the field index of each."""
    codes, field_indices = [], []
    for field_index, field_cells in enumerate(layout.fields):
        first_cell = layout.grid.starts[field_index] + field_cells.ordinary_count
        for cell, code in enumerate(field_cells.field.special, first_cell):
            if is_rare[cell]:
                codes.append(code)
                field_indices.append(field_index)
    return np.array(codes, np.float64), np.array(field_indices, np.intp)


def _select_ranges(field_cells: FieldCells, direction: Direction | None, risks: FloatArray) -> IntArray:
    if direction is not None:
        return np.unique([run[-1] for run in field_cells.compute_risk_orders(direction)])
    spaced_indices = np.linspace(0, field_cells.ordinary_count - 1, MAX_ORDINARY_CANDIDATES - 1).astype(
        np.intp
    )
    return np.union1d(spaced_indices, [risks[: field_cells.ordinary_count].argmax()])

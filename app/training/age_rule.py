"""Measure whether applicants of 62 and over score at least as well as they would at any other age."""

import numpy as np

from app.features.binned_loans import BinnedLoans
from app.features.cells import CellLayout
from app.features.elderly import find_elderly_cells
from app.scoring.model import Model
from app.statistics.scale import Scale
from app.training.freezing import predict_in_chunks
from app.training.schemas import AgeRuleResult

MAX_APPLICANTS = 200
MAX_AGES = 40


def measure_age_rule(model: Model, layout: CellLayout, loans: BinnedLoans) -> list[AgeRuleResult]:
    """Return, for each scored age field, the points on the default scale that the best other age would add."""
    results: list[AgeRuleResult] = []
    for field_index, field_cells in enumerate(layout.fields):
        if not field_cells.is_age:
            continue
        first_cell = layout.grid.starts[field_index]
        elderly_rows = np.flatnonzero(
            find_elderly_cells(field_cells)[loans.cells[:, field_index] - first_cell]
        )
        if not len(elderly_rows) or not field_cells.ordinary_count:
            continue
        elderly_cells = loans.cells[elderly_rows[:: -(-len(elderly_rows) // MAX_APPLICANTS)]]
        age_cells = first_cell + np.unique(
            np.linspace(0, field_cells.ordinary_count - 1, MAX_AGES).astype(np.intp)
        )
        counterfactual_cells = np.repeat(elderly_cells, len(age_cells), axis=0)
        counterfactual_cells[:, field_index] = np.tile(age_cells, len(elderly_cells))
        best_log_odds = (
            predict_in_chunks(model, counterfactual_cells).reshape(len(elderly_cells), -1).min(axis=1)
        )
        points_lost = (
            np.maximum(predict_in_chunks(model, elderly_cells) - best_log_odds, 0)
            * Scale().points_per_log_odds
        )
        results.append(
            {
                "field": field_cells.field.name,
                "applicants": len(elderly_cells),
                "share_worse_off": float((points_lost >= 0.5).mean()),
                "mean_points": float(points_lost.mean()),
                "most_points": float(points_lost.max()),
            }
        )
    return results

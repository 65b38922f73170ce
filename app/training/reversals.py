"""Measure how often a model's score moves against a field's direction."""

from dataclasses import dataclass

import numpy as np

from app.features.binned_loans import BinnedLoans
from app.features.binning import LOANS
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray
from app.scoring.model import Model
from app.statistics.scale import Scale
from app.training.freezing import predict_in_chunks

MAX_APPLICANTS, MIN_APPLICANTS = 500, 100
MAX_APPLICANT_FIELDS = 8000  # applicants times fields; bounds the run time on a wide dataset
PROBE_QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)


@dataclass(frozen=True)
class Reversals:
    """Each array is (applicants,). One field changes at a time, and the others stay fixed."""

    log_odds: FloatArray
    lowest_when_worsened: FloatArray  # over the changes that should add risk
    highest_when_improved: FloatArray  # over the changes that should remove risk

    def compute_rates(self, scale: Scale, cutoff: int) -> dict[str, float]:
        """Return the shares of applicants whose score, and whose decision, moves the wrong way."""
        score, worsened, improved = map(
            scale.compute_scores, (self.log_odds, self.lowest_when_worsened, self.highest_when_improved)
        )
        changes_decision = np.where(score >= cutoff, improved < cutoff, worsened >= cutoff)
        return {
            "reversal_rate": float(np.mean((worsened > score) | (improved < score))),
            "reversal_decision_rate": float(changes_decision.mean()),
        }


def measure_reversals(model: Model, sample: TrainingSample, applicants: BinnedLoans) -> Reversals:
    """Move each directed field of a subset of `applicants` to PROBE_QUANTILES. `model` was fitted on `sample`."""
    layout, loan_counts = sample.layout, sample.counts[LOANS]
    applicant_count = np.clip(MAX_APPLICANT_FIELDS // len(layout.fields), MIN_APPLICANTS, MAX_APPLICANTS)
    rows = np.random.default_rng(sample.seed).permutation(len(applicants))[:applicant_count]
    cells = sample.project_loans(applicants.take(rows)).cells
    log_odds = predict_in_chunks(model, cells)
    lowest, highest = log_odds.copy(), log_odds.copy()
    direction_by_name = {
        direction.field: direction for direction in (*sample.directions.directions, *model.directions)
    }
    for field_index, field_cells in enumerate(layout.fields):
        if field_cells.field.name not in direction_by_name:
            continue
        for run in field_cells.compute_risk_orders(direction_by_name[field_cells.field.name]):
            run_cells = layout.grid.starts[field_index] + run
            cumulative = np.cumsum(loan_counts[run_cells])
            probe_ranks = np.unique(cumulative.searchsorted(cumulative[-1] * np.array(PROBE_QUANTILES)))
            rows, current_ranks = np.nonzero(cells[:, field_index, None] == run_cells)
            probe_cells = np.repeat(cells[rows], len(probe_ranks), axis=0)
            probe_cells[:, field_index] = np.tile(run_cells[probe_ranks], len(rows))
            probe_log_odds = predict_in_chunks(model, probe_cells).reshape(len(rows), len(probe_ranks))
            steps = probe_ranks - current_ranks[:, None]
            lowest[rows] = np.minimum(lowest[rows], probe_log_odds.min(1, where=steps > 0, initial=np.inf))
            highest[rows] = np.maximum(highest[rows], probe_log_odds.max(1, where=steps < 0, initial=-np.inf))
    return Reversals(log_odds, lowest, highest)

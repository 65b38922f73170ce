"""Attributing an application's risk to its fields."""

from functools import cached_property
from typing import Literal

import numpy as np

from app.estimators.frozen.scorer import Contrast, apply_in_chunks, compute_raw_risk, compute_typical_risks
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.scoring.cell_risk import EXPANDED_BATCH_SIZE, SCORING_BATCH_SIZE, CellRisk

ReasonReference = Literal["all", "near_cutoff"]

LOSS_TOLERANCE = 1e-5  # in log-odds; a smaller loss is rounding error


class Explainer:
    """Computes the log-odds that each field costs an application, relative to a reference population.

    If no field has a loss against the reference, each fallback is tried in turn, so that there is always a reason.
    """

    def __init__(
        self,
        cell_risk: CellRisk,
        slope: float,
        is_safest: BoolArray | None,
        passing_log_odds: float,
        reference: ReasonReference,
    ) -> None:
        """`slope` and `is_safest` are the attributes of the `Model` to explain."""
        self._cell_risk, self._grid = cell_risk, cell_risk.grid
        self._slope, self._is_safest = slope, is_safest
        self._passing_log_odds = passing_log_odds
        self._contrast = cell_risk.population_contrast if reference == "all" else self._near_cutoff_contrast
        self._fallbacks: list[Contrast] = [
            self._compute_losses_against_best,
            self._attribute_to_strongest_field,
        ]
        if reference == "all":
            self._fallbacks.insert(0, lambda cells: self._near_cutoff_contrast(cells))  # built on first use

    def compute_losses(self, values: FloatArray) -> FloatArray:
        """Return (applications, schema columns) of log-odds. Every row has a positive entry."""
        return apply_in_chunks(self._compute_chunk_losses, values, SCORING_BATCH_SIZE)

    def _compute_chunk_losses(self, values: FloatArray) -> FloatArray:
        cells = self._cell_risk.substitute_unseen_levels(self._grid.locate_cells(values))
        raw_losses = self._contrast(cells)
        if (corrections := self._cell_risk.compute_rare_corrections(cells)) is not None:
            raw_losses += corrections
        tolerance = LOSS_TOLERANCE / self._slope
        for fallback in self._fallbacks:
            if self._is_safest is not None:
                # The safest value of a field can lose only against the reference's blanks and special codes.
                np.minimum(raw_losses, 0, out=raw_losses, where=self._is_safest.take(cells))
            is_unexplained = raw_losses.max(axis=1) <= tolerance
            if not is_unexplained.any():
                break
            raw_losses[is_unexplained] = fallback(cells[is_unexplained])
        losses = np.zeros(values.shape)
        losses[:, self._grid.columns] = np.where(np.abs(raw_losses) > tolerance, raw_losses * self._slope, 0)
        return losses

    @cached_property
    def _near_cutoff_contrast(self) -> Contrast:
        shares = self._cell_risk.reference.compute_near_cutoff_shares(self._grid, self._passing_log_odds)
        return self._cell_risk.build_contrast(shares)

    def _compute_losses_against_best(self, cells: IntArray) -> FloatArray:
        """Return the raw risk that each field would save by moving to its best cell."""
        scorer, field_count = self._cell_risk.scorer, cells.shape[1]
        best_cells, _ = self._best_cells_and_strongest_field
        risks = compute_raw_risk(scorer, cells)
        losses = np.empty(cells.shape)
        is_replaced = np.eye(field_count, dtype=np.bool_)
        for start in range(0, len(cells), EXPANDED_BATCH_SIZE):
            rows = slice(start, start + EXPANDED_BATCH_SIZE)
            variants = np.where(is_replaced, best_cells, cells[rows, None, :]).reshape(-1, field_count)
            losses[rows] = risks[rows, None] - compute_raw_risk(scorer, variants).reshape(-1, field_count)
        return losses

    def _attribute_to_strongest_field(self, cells: IntArray) -> FloatArray:
        """No field can improve, so the cutoff is unreachable: give a minimal loss to the strongest field."""
        _, strongest_field = self._best_cells_and_strongest_field
        losses = np.zeros(cells.shape)
        losses[:, strongest_field] = 2 * LOSS_TOLERANCE / self._slope
        return losses

    @cached_property
    def _best_cells_and_strongest_field(self) -> tuple[IntArray, int]:
        """Each field's best cell for a typical applicant, and the field with the largest mean loss against it."""
        grid, shares, rules = self._grid, self._cell_risk.reference.shares, self._cell_risk.rare_value_rules
        spans = [grid.get_field_slice(field) for field in range(len(grid.columns))]
        candidates = np.flatnonzero((shares > 0) & (True if rules is None else ~rules.is_out_of_distribution))
        risks = np.full(grid.cell_count, np.inf)
        risks[candidates] = compute_typical_risks(self._cell_risk.scorer, grid, shares, candidates)
        best_cells = np.array([span.start + risks[span].argmin() for span in spans])
        excess_risks = np.zeros(grid.cell_count)
        excess_risks[candidates] = risks[candidates] - risks[best_cells][grid.field_by_cell[candidates]]
        return best_cells, int(grid.sum_by_field(excess_risks * shares).argmax())

"""A scorer's uncalibrated risk for rows of grid cells, with the rules for rare values and unseen levels applied."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from app.estimators.frozen.scorer import (
    Contrast,
    Scorer,
    apply_in_chunks,
    compute_chunk_size,
    compute_raw_risk,
)
from app.features.grid import Grid
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.scoring.rare_values import RareValueRules
from app.scoring.reference import ReferencePopulation
from app.scoring.worst_case import WorstCaseCandidates, exceeds_search_limit

SCORING_BATCH_SIZE = 4096
EXPANDED_BATCH_SIZE = 256  # for a step that scores many variants of each row


@dataclass(frozen=True, eq=False, repr=False)
class CellRisk:
    """The computations that prediction and explanation share. Every `cells` array is (applications, fields)."""

    grid: Grid
    scorer: Scorer
    reference: ReferencePopulation
    rare_value_rules: RareValueRules | None
    worst_case: WorstCaseCandidates | None  # None selects the beam search of release 0.1.0

    def substitute_unseen_levels(self, cells: IntArray) -> IntArray:
        """Return `cells` with each unseen level replaced by the riskiest level of its field.

        The levels that `flag_unsearched_levels` flags take the riskiest level for a typical applicant.
        """
        rules = self.rare_value_rules
        if rules is None or not (is_unseen := cells == rules.unseen_cells).any():
            return cells
        cells, unseen_rows = cells.copy(), np.flatnonzero(is_unseen.any(axis=1))
        for start in range(0, len(unseen_rows), EXPANDED_BATCH_SIZE):
            rows = unseen_rows[start : start + EXPANDED_BATCH_SIZE]
            if self.worst_case is None:
                cells[rows] = rules.substitute_unseen_levels(
                    self.grid, cells[rows], self.compute_floored_risk
                )
            else:
                counts = self.worst_case.count_unseen_candidates(is_unseen[rows])
                counts[self.flag_unsearched_levels(cells[rows])] = 1
                cells[rows] = self.worst_case.find_worst_cells(cells[rows], counts, self.compute_floored_risk)
        return cells

    def flag_unsearched_levels(self, cells: IntArray) -> BoolArray:
        """Return, in the shape of `cells`, the unseen levels of each row that has too many combinations."""
        rules = self.rare_value_rules
        if rules is None or self.worst_case is None:
            return np.zeros(cells.shape, np.bool_)
        is_unseen: BoolArray = cells == rules.unseen_cells
        is_corrected = (rules.is_rare.take(cells) & ~is_unseen).any(axis=1)
        counts = self.worst_case.count_unseen_candidates(is_unseen)
        return is_unseen & exceeds_search_limit(counts, is_corrected)[:, None]

    def compute_worst_risk(self, cells: IntArray, is_blank: BoolArray) -> FloatArray:
        """Return each row's highest risk over its unseen levels and the fields flagged in `is_blank`.

        A row with too many combinations gets infinity.
        """
        rules, worst_case = self.rare_value_rules, self.worst_case
        assert worst_case is not None, "a model without `worst_case` checks no blank"
        counts, compute_risk = is_blank * worst_case.counts, partial(compute_raw_risk, self.scorer)
        if rules is None:  # additive, with one candidate per field
            return worst_case.compute_worst_risk(cells, counts, compute_risk)
        # A blank needs no correction: that raises it to its field's average, which is below the field's maximum.
        is_corrected = (rules.is_out_of_distribution.take(cells) > is_blank).any(axis=1)
        if not is_corrected.any() and not exceeds_search_limit(counts, is_corrected).any():
            return worst_case.compute_worst_risk(cells, counts, compute_risk)  # the usual case
        counts += worst_case.count_unseen_candidates((cells == rules.unseen_cells) & ~is_blank)
        is_searched = ~exceeds_search_limit(counts, is_corrected)
        risks = np.full(len(cells), np.inf)
        for is_selected, compute in (
            (~is_corrected, compute_risk),
            (is_corrected, self.compute_floored_risk),
        ):
            if len(rows := (is_searched & is_selected).nonzero()[0]):
                risks[rows] = worst_case.compute_worst_risk(cells[rows], counts[rows], compute)
        return risks

    def compute_floored_risk(self, cells: IntArray) -> FloatArray:
        """Return the raw risk plus the corrections for rare values."""
        risk = compute_raw_risk(self.scorer, cells)
        if (corrections := self.compute_rare_corrections(cells)) is not None:
            risk += corrections.sum(axis=1)
        return risk

    def compute_rare_corrections(self, cells: IntArray) -> FloatArray | None:
        """Return the risk that cancels each rare value's advantage over the average; None if no value is rare."""
        rules = self.rare_value_rules
        if rules is None or not (is_rare := rules.is_rare.take(cells)).any():
            return None
        rows = is_rare.any(axis=1)
        corrections = np.zeros(cells.shape)
        corrections[rows] = np.maximum(-self.population_contrast(cells[rows]), 0) * is_rare[rows]
        if not rules.sums_corrections:
            corrections *= np.arange(cells.shape[1]) == corrections.argmax(axis=1, keepdims=True)
        return corrections

    def build_contrast(self, shares: FloatArray) -> Contrast:
        """Return a function that gives each field's risk relative to a population with cell `shares`."""
        contrast = self.scorer.build_contrast(self.grid, shares)
        return lambda cells: apply_in_chunks(contrast, cells, compute_chunk_size(self.scorer.width, cells))

    @cached_property
    def population_contrast(self) -> Contrast:
        return self.build_contrast(self.reference.shares)

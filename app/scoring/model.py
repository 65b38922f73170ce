"""A trained model, which gives calibrated log-odds of default. It needs only NumPy."""

from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np

from app.estimators.frozen.scorer import Scorer, apply_in_chunks, compute_typical_risks
from app.features.grid import Grid
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.directions import Direction
from app.schema.fields import Field, Schema
from app.scoring.cell_risk import EXPANDED_BATCH_SIZE, SCORING_BATCH_SIZE, CellRisk
from app.scoring.derived_blanks import DerivedBlankCheck
from app.scoring.explainer import Explainer, ReasonReference
from app.scoring.rare_values import RareValueRules
from app.scoring.reference import ReferencePopulation
from app.scoring.scorecard import Scorecard
from app.scoring.worst_case import WorstCaseCandidates


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    family: str
    schema: Schema
    bad_rate: float  # the population bad rate that its PDs assume
    holds_rows: bool  # whether training rows can be recovered from it
    grid: Grid
    scorer: Scorer
    slope: float  # log-odds = slope * raw risk + intercept
    intercept: float
    rare_value_rules: RareValueRules | None  # None if the rules are already applied to the scorer's table
    reference: ReferencePopulation
    scorecard: Scorecard | None
    directions: tuple[Direction, ...]  # the constraints that hold for every applicant
    worst_case: WorstCaseCandidates | None  # None in format 1: see `bound_search_cost`
    # (cells,) True at the lowest-risk end of a direction, which is never a reason; None in format 1
    is_safest: BoolArray | None

    def predict_log_odds(self, values: FloatArray) -> FloatArray:
        """Return ln(PD / (1 - PD)) for each row of the application matrix `values`."""
        return apply_in_chunks(
            lambda rows: self.predict_cell_log_odds(self.grid.locate_cells(rows)), values, SCORING_BATCH_SIZE
        )

    def predict_cell_log_odds(self, cells: IntArray) -> FloatArray:
        risks = self._cell_risk.compute_floored_risk(self._cell_risk.substitute_unseen_levels(cells))
        return risks * self.slope + self.intercept

    def build_explainer(self, passing_log_odds: float, reference: ReasonReference) -> Explainer:
        return Explainer(self._cell_risk, self.slope, self.is_safest, passing_log_odds, reference)

    def bound_search_cost(self) -> Model:
        """Return a model that searches at most MAX_COMBINATIONS for an application's unseen levels.

        Only a model of format 1 changes. Without this it keeps the beam search that its logged decisions used.
        """
        if self.worst_case is not None or self.rare_value_rules is None:
            return self
        compute_risks = partial(compute_typical_risks, self.scorer, self.grid, self.reference.shares)
        return replace(
            self, worst_case=self.rare_value_rules.build_unseen_candidates(self.grid, compute_risks)
        )

    @property
    def scored_fields(self) -> list[Field]:
        return [self.schema.fields[column] for column in self.grid.columns]

    def get_scorecard(self) -> Scorecard | None:
        return self.scorecard

    def __reduce__(self) -> tuple[type[Model], tuple[object, ...]]:
        """Pickle without the cached closures."""
        return Model, tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def _cell_risk(self) -> CellRisk:
        return CellRisk(self.grid, self.scorer, self.reference, self.rare_value_rules, self.worst_case)

    @cached_property
    def checked_columns(self) -> IntArray:
        """The schema columns in which an approval must not depend on a blank."""
        if self._derived_check is None:
            return self._checked_scored_columns
        return np.union1d(self._checked_scored_columns, self._derived_check.input_columns)

    def flag_checked_blanks(self, values: FloatArray) -> BoolArray:
        """Return (applications, `checked_columns`): whether each value is a blank or a rare special code."""
        is_blank, check = self._flag_scored_blanks(values), self._derived_check
        if check is None:
            return is_blank
        # The input is flagged instead of the fields derived from it, since it is what the applicant can supply.
        flags, is_unknown = np.zeros(values.shape, np.bool_), check.flag_unknown_inputs(values)
        flags[:, self._checked_scored_columns] = is_blank
        flags[:, self.grid.columns] &= ~(is_unknown @ check.is_input_of)
        flags[:, check.input_columns] |= is_unknown
        return flags.take(self.checked_columns, axis=1)

    def _flag_scored_blanks(self, values: FloatArray) -> BoolArray:
        checked_values = values.take(self._checked_scored_columns, axis=1)
        is_blank: BoolArray = np.isnan(checked_values)
        indices, codes = self._checked_rare_codes
        if len(codes) and (is_code := checked_values.take(indices, axis=1) == codes).any():
            rows, code_indices = is_code.nonzero()
            is_blank[rows, indices[code_indices]] = True
        return is_blank

    def flag_unsearched_levels(self, values: FloatArray) -> BoolArray:
        """Return, in the shape of `values`, the unseen levels of each row that has too many to search.

        Such a row's score may not be its worst, so it must not be approved.
        """
        flags = np.zeros(values.shape, np.bool_)
        flags[:, self.grid.columns] = self._cell_risk.flag_unsearched_levels(self.grid.locate_cells(values))
        return flags

    def compute_worst_log_odds(self, values: FloatArray) -> FloatArray:
        """Return each row's log-odds with its checked blanks and unseen levels at their worst values.

        A row with too many of them to try every combination gets infinity.
        """
        return apply_in_chunks(self._compute_chunk_worst_log_odds, values, EXPANDED_BATCH_SIZE)

    def _compute_chunk_worst_log_odds(self, values: FloatArray) -> FloatArray:
        if self.worst_case is None:
            return self.predict_log_odds(values)
        cells = self.grid.locate_cells(values)
        is_blank = np.zeros(cells.shape, np.bool_)
        is_blank[:, self._checked_fields] = self._flag_scored_blanks(values)
        if check := self._derived_check:
            is_blank |= check.flag_unknown_inputs(values) @ check.is_input_of
        return self._cell_risk.compute_worst_risk(cells, is_blank) * self.slope + self.intercept

    @cached_property
    def _derived_check(self) -> DerivedBlankCheck | None:
        fields = self.schema.fields if self.scorecard is None else self.scorecard.fields
        return DerivedBlankCheck.build(self.schema, self.grid.columns, {field.name for field in fields})

    @cached_property
    def _checked_scored_columns(self) -> IntArray:
        return self.grid.columns[self._checked_fields]

    @cached_property
    def _checked_rare_codes(self) -> tuple[IntArray, FloatArray]:
        """The index in `checked_columns`, and the value, of each rare special code in a checked field."""
        if self.worst_case is None:
            return np.empty(0, np.intp), np.empty(0)
        code_fields = self.worst_case.rare_code_fields
        is_checked = np.isin(code_fields, self._checked_fields)
        return self._checked_fields.searchsorted(code_fields[is_checked]), self.worst_case.rare_codes[
            is_checked
        ]

    @cached_property
    def _checked_fields(self) -> IntArray:
        """The indices of the scored fields whose blanks are checked; on a scorecard, only those that have points."""
        if self.worst_case is None:
            return np.empty(0, np.intp)
        scored_fields = [self.schema.fields[column] for column in self.grid.columns]
        scorecard_names = None if self.scorecard is None else {field.name for field in self.scorecard.fields}
        is_checked = [
            field.if_missing == "check" and (scorecard_names is None or field.name in scorecard_names)
            for field in scored_fields
        ]
        return np.flatnonzero(is_checked)

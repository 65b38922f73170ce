"""Stepwise term selection. Each term increases as risk decreases, so its coefficient must be negative."""

from collections.abc import Collection

import numpy as np

from app.estimators.logistic import (
    RegressionResult,
    compute_information_criteria,
    fit_logistic_regression,
    sigmoid,
)
from app.estimators.schemas import SelectionAction, SelectionStep
from app.schema.arrays import BoolArray, FloatArray

_TOLERANCE = 0.02  # in log-likelihood; the last Newton step is then predicted, not taken
_MAX_PASSES = 3


class StepwiseSelector:
    """Select rows of `design` (1 + terms, loans), whose terms are in the order in which they may enter.

    After `run`, `selected_rows` indexes `design`, starting with the intercept, and `steps` lists the changes.
    `forced_rows` enter first, and a term that would reverse the sign of one of them does not enter.
    """

    def __init__(
        self,
        design: FloatArray,
        bad: BoolArray,
        weight: FloatArray,
        term_names: list[str],
        criterion: str,
        forced_rows: Collection[int] = (),
    ) -> None:
        self._design, self._bad, self._weight = design, bad.astype(np.float64), weight
        self._term_names = ["intercept", *term_names]
        self._term_penalty = compute_information_criteria(0, 1, float(weight.sum()))[criterion]
        self._nonconstant_rows = [int(row) for row in np.flatnonzero(np.ptp(design, axis=1) > 0)]
        self._forced_rows = set(forced_rows)
        self.steps: list[SelectionStep] = []
        self._set_current_fit([0], fit_logistic_regression(design[:1], bad, weight))

    def run(self, method: str) -> None:
        if method in ("none", "backward"):
            rows = [0, *self._nonconstant_rows]
            if self._has_valid_forced_signs(rows, fit := self._fit_rows(rows, None)):
                self._set_current_fit(rows, fit)
            else:
                self._add_terms(sorted(self._nonconstant_rows, key=lambda row: row not in self._forced_rows))
            self._prune_terms(drop_weak=method == "backward")
        else:
            self._add_terms([row for row in self._nonconstant_rows if row in self._forced_rows])
            for _ in range(_MAX_PASSES if method == "stepwise" else 1):
                previous_rows = set(self.selected_rows)
                for row in self._nonconstant_rows:
                    if row not in self.selected_rows:
                        self._try_add_term(row, may_drop=method == "stepwise")
                if set(self.selected_rows) == previous_rows:
                    break
        if len(self.selected_rows) == 1 and self._nonconstant_rows:
            # A scorecard with no field could give no reason.
            self._try_add_term(self._nonconstant_rows[0], may_drop=False, force=True)

    def _add_terms(self, rows: list[int]) -> None:
        """Add each of `rows` whose sign holds, however little it improves the criterion."""
        for row in rows:
            self._try_add_term(row, may_drop=False, force=True)

    def _has_valid_forced_signs(self, rows: list[int], fit: RegressionResult) -> bool:
        return all(fit.coefficients[index] < 0 for index, row in enumerate(rows) if row in self._forced_rows)

    def _try_add_term(self, row: int, may_drop: bool, force: bool = False) -> None:
        step, score = self._compute_newton_step(row)
        # Rao's score is close to the likelihood ratio's statistic, and rules out most refits.
        if step[-1] >= 0 or (score < 0.8 * self._term_penalty and not force):
            return
        rows = [*self.selected_rows, row]
        fit = self._fit_rows(rows, np.append(self._fit.coefficients, 0) + step / max(1, -step[-1]))
        if not force and self._compute_criterion(fit) >= self._compute_criterion(self._fit):
            return
        if not self._has_valid_forced_signs(rows, fit):
            skip: SelectionStep = {
                "action": "skip for a forced term",
                "term": self._term_names[row],
                "criterion": None,
            }
            self.steps += [] if skip in self.steps else [skip]
        elif (fit.coefficients[-1 if may_drop else 1 :] < 0).all():
            self._accept_step(rows, fit, "add", row)
            self._prune_terms(drop_weak=may_drop)

    def _compute_newton_step(self, row: int) -> tuple[FloatArray, float]:
        """Return the Newton step from the current fit with term `row` added, and the term's score statistic."""
        column = self._design[row]
        weighted_column = column * self._curvatures
        cross_information = (self._design @ weighted_column)[self.selected_rows]
        projection = np.linalg.solve(self._fit.information, cross_information)
        gradient = float(column @ self._residuals)
        step_size = gradient / max(float(column @ weighted_column - cross_information @ projection), 1e-9)
        return step_size * np.append(-projection, 1), gradient * step_size

    def _prune_terms(self, drop_weak: bool) -> None:
        while len(self.selected_rows) > 1:
            z_scores = self._fit.coefficients[1:] / self._fit.standard_errors[1:]
            # A forced term leaves only if dropping another has reversed its sign.
            is_forced = np.array([row in self._forced_rows for row in self.selected_rows[1:]])
            z_scores[is_forced & (z_scores < 0)] = -np.inf
            index = 1 + int(z_scores.argmax())
            has_wrong_sign = z_scores.max() >= 0
            # Wald's statistic is close to the likelihood ratio's, and rules out most refits.
            if not has_wrong_sign and (not drop_weak or z_scores.max() ** 2 > 2 * self._term_penalty):
                return
            rows = self.selected_rows[:index] + self.selected_rows[index + 1 :]
            fit = self._fit_rows(rows, np.delete(self._fit.coefficients, index))
            is_better = self._compute_criterion(fit) < self._compute_criterion(self._fit)
            if not has_wrong_sign and not (is_better and self._has_valid_forced_signs(rows, fit)):
                return
            self._accept_step(
                rows, fit, "drop for its sign" if has_wrong_sign else "drop", self.selected_rows[index]
            )

    def _accept_step(self, rows: list[int], fit: RegressionResult, action: SelectionAction, row: int) -> None:
        self._set_current_fit(rows, fit)
        self.steps.append(
            {"action": action, "term": self._term_names[row], "criterion": self._compute_criterion(fit)}
        )

    def _set_current_fit(self, rows: list[int], fit: RegressionResult) -> None:
        self.selected_rows: list[int] = rows
        self._fit: RegressionResult = fit
        pd = sigmoid(np.bincount(rows, fit.coefficients, len(self._design)) @ self._design)
        self._residuals, self._curvatures = self._weight * (self._bad - pd), self._weight * pd * (1 - pd)

    def _fit_rows(self, rows: list[int], initial_coefficients: FloatArray | None) -> RegressionResult:
        return fit_logistic_regression(
            self._design[rows], self._bad, self._weight, initial_coefficients, tolerance=_TOLERANCE
        )

    def _compute_criterion(self, fit: RegressionResult) -> float:
        return self._term_penalty * len(fit.coefficients) - 2 * fit.log_likelihood

"""Applying one model and one policy to an application matrix, to give decisions and their reasons."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from app.errors import FieldError, InvalidInput
from app.policy.bindings import PolicyBindings
from app.policy.checked_policy import CheckedPolicy
from app.policy.error_locations import locate_errors
from app.policy.evaluator import PolicyBatch, PolicyEvaluator
from app.policy.evaluator import build_empty_history as build_empty_history
from app.policy.reasons import ReasonTable, merge_group_points
from app.policy.schemas import CutoffDefinition, Policy
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.normaliser import OutOfDistributionFlags
from app.scoring.baseline import Baseline
from app.scoring.explainer import Explainer
from app.scoring.model import Model
from app.scoring.offers import OfferBatch, OfferSearch
from app.scoring.results import (
    MAX_REASONS,
    Decision,
)
from app.statistics.cutoffs import build_cutoff_table, find_nearest_approval_rate
from app.statistics.scale import compute_rounded_pd

DECISIONS: tuple[Decision, ...] = ("approve", "refer", "reject")  # by increasing severity
APPROVE, REFER, REJECT = range(3)
NO_REASON = -1
_NO_ROWS: IntArray = np.empty(0, np.intp)
_MAX_LOG_ODDS = 1e9  # fails every cutoff on every scale, and is finite, so that it has an integer score


@dataclass(frozen=True)
class DecisionBatch:
    decision: IntArray  # (applications,) indices into DECISIONS
    score: IntArray
    pd: FloatArray
    reasons: IntArray  # (applications, MAX_REASONS) indices into DecisionEngine.reasons, or NO_REASON
    points: IntArray  # points lost for each of `reasons`; 0 for a rule
    out_of_distribution: OutOfDistributionFlags | None
    blanks: BoolArray | None  # (applications, checked columns); None if no checked field is blank
    policy: (
        PolicyBatch | None
    )  # each rule's result, the segment and the terms; None if the policy had no effect
    offers: OfferBatch | None = None  # None unless the policy defines offers and `explain` was set


class _PolicyDecision(NamedTuple):
    score_decision: IntArray  # by the cutoff and the review band alone
    decision: IntArray
    policy: PolicyBatch | None
    is_held: BoolArray | None  # decided by `missing_value`, for a segment or terms that a null left open

    def truncate_rows(self, row_count: int) -> _PolicyDecision:
        return _PolicyDecision(
            self.score_decision[:row_count],
            self.decision[:row_count],
            None
            if self.policy is None
            else PolicyBatch._make(array[..., :row_count] for array in self.policy),
            None if self.is_held is None else self.is_held[:row_count],
        )


def resolve_cutoff_score(policy: Policy, baseline: Baseline, segment: CutoffDefinition | None = None) -> int:
    cutoff = segment or policy.cutoff
    if cutoff.score is not None:
        return cutoff.score
    if cutoff.approval_rate is not None:
        if not baseline.has_loans:
            detail = "needs past loans, and this model was imported without them; set a score or a pd"
            raise InvalidInput.from_field_errors(FieldError("cutoff.approval_rate", detail))
        table = build_cutoff_table(
            policy.scale.compute_scores(baseline.log_odds), baseline.good, baseline.bad
        )
        return find_nearest_approval_rate(table, cutoff.approval_rate).cutoff
    return policy.scale.convert_pd_to_score(cutoff.pd or 1 / (1 + policy.loss_to_gain))


def _prepend_reasons(rows: IntArray, indices: IntArray, reasons: IntArray, points: IntArray) -> None:
    """Insert each of `indices` before the existing `reasons` of its row, in order. `rows` is ascending."""
    if not len(rows):
        return
    shifts = np.bincount(rows, minlength=len(reasons))
    sources = np.arange(reasons.size).reshape(reasons.shape) - shifts[:, None]
    reasons[:], points[:] = reasons.take(sources, mode="clip"), points.take(sources, mode="clip")
    ranks = np.arange(len(rows)) - rows.searchsorted(rows)
    is_listed = ranks < MAX_REASONS
    targets = (rows * MAX_REASONS + ranks)[is_listed]
    reasons.put(targets, indices[is_listed])
    points.put(targets, 0)


def _build_explainer(model: Model, policy: Policy, cutoff: int) -> Explainer:
    passing_log_odds = policy.scale.compute_passing_log_odds(cutoff + policy.review.above)
    return model.build_explainer(passing_log_odds, policy.reason_reference)


class DecisionEngine:
    def __init__(
        self, model: Model, baseline: Baseline, policy: Policy, other_names: Iterable[str] = ()
    ) -> None:
        """Raise `InvalidInput`, naming the policy key, if `policy` is incompatible with `model`."""
        schema, model = model.schema, model.bound_search_cost() if policy.format > 1 else model
        self.model, self.baseline, self.policy = model, baseline, policy
        self._other_names = tuple(other_names)
        self.cutoff = resolve_cutoff_score(policy, baseline)
        # By segment index; the last is for applications that match no segment.
        self.cutoffs = np.array(
            [
                *(resolve_cutoff_score(policy, baseline, segment) for segment in policy.cutoff.segments),
                self.cutoff,
            ]
        )
        self._thresholds = np.array([self.cutoff - policy.review.below, self.cutoff + policy.review.above])
        self._cutoff_shifts = self.cutoffs - self.cutoff
        self._min_approval_score = int(self.cutoffs.min()) + policy.review.above  # in any segment
        self.offer_search: OfferSearch | None = None
        with locate_errors(policy.toml):
            self.checked_policy = checked = CheckedPolicy(policy, schema)
            self.bindings = PolicyBindings(checked, self._other_names)
            self.evaluator = PolicyEvaluator(checked, self.bindings)
            if checked.offer:
                self.offer_search = OfferSearch(
                    checked.offer, checked, self.bindings, self.evaluator, model, self._min_approval_score
                )
        self.normaliser = self.bindings.normaliser
        self._get_explainer = cache(partial(_build_explainer, model, policy))
        self._get_explainer(self.cutoff)

        self._checked_columns = model.checked_columns if policy.format > 1 else np.empty(0, np.intp)

        self._reason_table = ReasonTable(policy, schema, model.directions)
        self._outcome_reason_indices = self._reason_table.add_reasons(
            outcome.reason for outcome in self.evaluator.outcomes
        )
        self.reasons = self._reason_table.reasons

    def __reduce__(self) -> tuple[type[DecisionEngine], tuple[Model, Baseline, Policy, tuple[str, ...]]]:
        """Pickle only the constructor's arguments, for a remote worker."""
        return DecisionEngine, (self.model, self.baseline, self.policy, self._other_names)

    def decide(
        self,
        values: FloatArray,
        history: FloatArray | None,
        *,
        explain: bool = True,
        log_odds: FloatArray | None = None,
    ) -> DecisionBatch:
        """Decide each row of `values`.

        `history` is (applications, HISTORY_FIELDS), with NaN for an unknown borrower; or None if all are unknown.
        Without `explain`, the batch has neither complete reasons nor offers.
        `log_odds` is the model's prediction for `values`, if the caller already has it.
        """
        if log_odds is None:
            log_odds = self.model.predict_log_odds(values)
        batch = self._decide_scored(values, history, log_odds, explain)
        if self.offer_search is None or not explain:
            return batch
        offers = self.offer_search.find_offers(
            values, history, batch.decision == REJECT, batch.policy, self._check_approval
        )
        return replace(batch, offers=offers)

    def _check_approval(
        self, values: FloatArray, history: FloatArray, log_odds: FloatArray
    ) -> tuple[BoolArray, PolicyBatch | None]:
        batch = self._decide_scored(values, history, log_odds, explain=False)
        return batch.decision == APPROVE, batch.policy

    def _decide_scored(
        self, values: FloatArray, history: FloatArray | None, log_odds: FloatArray, explain: bool
    ) -> DecisionBatch:
        score, pd = self.policy.scale.compute_scores(log_odds), compute_rounded_pd(log_odds)
        blanks = self._find_checked_blanks(values)
        (score_decision, decision, policy_batch, is_held), blank_dependent_rows = (
            self._apply_policy_with_blanks(values, history, score, pd, blanks, explain)
        )
        reasons = np.full((len(values), MAX_REASONS), NO_REASON, dtype=np.int32)
        points = np.zeros(reasons.shape, np.int32)
        if explain:
            self._explain_scores(values, score_decision.nonzero()[0], policy_batch, reasons, points)
        out_of_distribution = self.normaliser.flag_out_of_distribution(values)
        if out_of_distribution is not None:
            rows, columns = out_of_distribution.far_out_of_range.nonzero()
            if len(rows):
                severity = DECISIONS.index(self.policy.far_out_of_range)
                decision[rows] = np.maximum(decision[rows], severity)
                is_decisive = decision[rows] == severity
                indices = self._reason_table.out_of_range_indices[columns[is_decisive]]
                _prepend_reasons(rows[is_decisive], indices, reasons, points)
        if explain and policy_batch is not None:
            stopped_rows, outcomes = self.evaluator.select_outcomes(policy_batch, decision, is_held)
            _prepend_reasons(stopped_rows, self._outcome_reason_indices.take(outcomes), reasons, points)
        if out_of_distribution is not None and self.policy.format > 1:
            self._refer_unsearched_levels(values, out_of_distribution.unseen, decision, reasons)
        if blanks is not None and len(blank_dependent_rows):
            self._apply_missing_value(values, blanks, blank_dependent_rows, decision, reasons)
        return DecisionBatch(decision, score, pd, reasons, points, out_of_distribution, blanks, policy_batch)

    def _apply_policy_with_blanks(
        self,
        values: FloatArray,
        history: FloatArray | None,
        score: IntArray,
        pd: FloatArray,
        blanks: BoolArray | None,
        explain: bool,
    ) -> tuple[_PolicyDecision, IntArray]:
        """Also return the rows with a passing score that their blanks' worst score would stop or reprice."""
        rows = _NO_ROWS
        if blanks is not None and self.policy.missing_value != "pass":
            rows = (blanks.any(axis=1) & (score >= self._min_approval_score)).nonzero()[0]
        if not len(rows):
            return self._apply_policy(values, history, score, pd, explain), rows
        blank_values = values.take(rows, axis=0)
        worst_log_odds = np.minimum(self.model.compute_worst_log_odds(blank_values), _MAX_LOG_ODDS)
        worst_score = self.policy.scale.compute_scores(worst_log_odds)
        if not (self.evaluator.uses_result or self.policy.cutoff.segments):
            rows = rows[worst_score < self._min_approval_score]
            return self._apply_policy(values, history, score, pd, explain), rows
        # The worst cases are appended as further rows, because a policy's cost is per call and not per row.
        combined = self._apply_policy(
            np.concatenate((values, blank_values)),
            None if history is None else np.concatenate((history, history.take(rows, axis=0))),
            np.concatenate((score, worst_score)),
            np.concatenate((pd, compute_rounded_pd(worst_log_odds))),
            explain,
        )
        row_count = len(values)
        depends_on_blank = combined.decision[row_count:] != APPROVE
        if self.policy.terms and combined.policy is not None:
            terms = combined.policy.terms
            depends_on_blank |= (terms[:, row_count:] != terms.take(rows, axis=1)).any(axis=0)
        return combined.truncate_rows(row_count), rows[depends_on_blank]

    def _apply_policy(
        self, values: FloatArray, history: FloatArray | None, score: IntArray, pd: FloatArray, explain: bool
    ) -> _PolicyDecision:
        """Apply the cutoff, the review band, the rules and `missing_value` for segments and terms."""
        if self.evaluator.is_inactive(history):
            score_decision = REJECT - self._thresholds.searchsorted(score, "right")
            return _PolicyDecision(score_decision, score_decision.copy(), None, None)
        batch = self.evaluator.evaluate(values, history, score, pd, explain=explain)
        shifted_score = score - self._cutoff_shifts.take(batch.segment)
        score_decision = REJECT - self._thresholds.searchsorted(shifted_score, "right")
        decision, is_held = np.maximum(score_decision, batch.severity), None
        if self.evaluator.can_be_undetermined:
            is_held = batch.is_undetermined > decision  # undetermined, and otherwise approved
            decision[is_held] = DECISIONS.index(self.policy.missing_value)
        return _PolicyDecision(score_decision, decision, batch, is_held)

    def _refer_unsearched_levels(
        self, values: FloatArray, is_unseen: BoolArray, decision: IntArray, reasons: IntArray
    ) -> None:
        """Update `decision` and `reasons` for each approval with too many unseen levels to find its worst score."""
        rows = (is_unseen.any(axis=1) & (decision == APPROVE)).nonzero()[0]
        if not len(rows):
            return
        flags = self.model.flag_unsearched_levels(values[rows])
        decision[rows[flags.any(axis=1)]] = REFER
        columns = (~flags).argsort(axis=1, kind="stable")[:, :MAX_REASONS]
        indices = self._reason_table.find_points_reasons(columns, values[rows[:, None], columns])
        reasons[rows, : columns.shape[1]] = np.where(
            np.take_along_axis(flags, columns, 1), indices, NO_REASON
        )

    def _find_checked_blanks(self, values: FloatArray) -> BoolArray | None:
        """Return (applications, checked columns), or None if no checked field is blank."""
        if not len(self._checked_columns):
            return None
        blanks = self.model.flag_checked_blanks(values)
        return blanks if blanks.any() else None

    def _apply_missing_value(
        self, values: FloatArray, blanks: BoolArray, rows: IntArray, decision: IntArray, reasons: IntArray
    ) -> None:
        """Update `decision` and `reasons` for each approval among `rows`, which depend on their `blanks`."""
        rows = rows[decision.take(rows) == APPROVE]
        if not len(rows):
            return
        decision[rows] = DECISIONS.index(self.policy.missing_value)
        blanks_first = (~blanks[rows]).argsort(axis=1, kind="stable")[:, :MAX_REASONS]
        columns = self._checked_columns[blanks_first]
        is_sent = ~np.isnan(values[rows[:, None], columns])
        indices = self._reason_table.missing_value_indices[is_sent.astype(np.intp), columns]
        is_blank = blanks[rows[:, None], blanks_first]
        reasons[rows, : indices.shape[1]] = np.where(is_blank, indices, NO_REASON)

    def _explain_scores(
        self,
        values: FloatArray,
        rows: IntArray,
        policy_batch: PolicyBatch | None,
        reasons: IntArray,
        points: IntArray,
    ) -> None:
        """Fill `rows` of `reasons` and `points` with the fields that lost the most points, in descending order."""
        if not len(rows):
            return
        model_values = values[rows, : len(self.model.schema.fields)]
        if policy_batch is None or self.policy.reason_reference == "all" or not self.policy.cutoff.segments:
            losses = self._get_explainer(self.cutoff).compute_losses(model_values)
        else:
            losses, cutoffs = np.empty(model_values.shape), self.cutoffs[policy_batch.segment[rows]]
            for cutoff in set(cutoffs.tolist()):
                losses[cutoffs == cutoff] = self._get_explainer(cutoff).compute_losses(
                    model_values[cutoffs == cutoff]
                )
        losses *= self.policy.scale.points_per_log_odds
        merge_group_points(losses, self._reason_table.groups)
        top_columns = (-losses).argsort(axis=1, kind="stable")[:, :MAX_REASONS]
        top_points = np.rint(losses[np.arange(len(rows))[:, None], top_columns])
        top_points[:, 0] = np.maximum(
            top_points[:, 0], 1
        )  # the largest loss is a reason even if it rounds to 0
        indices = self._reason_table.find_points_reasons(top_columns, values[rows[:, None], top_columns])
        reasons[rows, : top_columns.shape[1]] = np.where(top_points > 0, indices, NO_REASON)
        points[rows, : top_columns.shape[1]] = np.maximum(top_points, 0)

    def get_cutoffs(self, batch: DecisionBatch) -> IntArray:
        """Return the cutoff that applied to each application."""
        return (
            self.cutoffs.repeat(len(batch.score))
            if batch.policy is None
            else self.cutoffs.take(batch.policy.segment)
        )

"""Counter-offers: the largest amount on a grid, with its term, that the model and the whole policy approve."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from app.estimators.frozen.scorer import apply_in_chunks
from app.expressions.kernels import TRUE, UNKNOWN
from app.expressions.program import Program
from app.expressions.tree import ExpressionError
from app.features.grid import Grid
from app.policy.bindings import PolicyBindings
from app.policy.checked_policy import CheckedOffer, CheckedPolicy, list_sent_names
from app.policy.decoding import ValueDecoder
from app.policy.evaluator import PolicyBatch, PolicyEvaluator, build_empty_history
from app.policy.namespace import TERMS_ROW
from app.policy.schemas import Value
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.fields import Field
from app.scoring.cell_risk import SCORING_BATCH_SIZE
from app.scoring.model import Model
from app.statistics.scale import compute_rounded_pd

MAX_GRID_POINTS = 250_000  # amounts x terms x rows of terms; bounds the cost of one decision
_MAX_BLOCK_POINTS = 4_096
_MIN_BLOCK_AMOUNTS = 8
_FIRST_CHECK_POINTS = 48
_NUMBER = re.compile(r"\d+(?:\.\d+)?")

# Takes the applications, their history and their log-odds. Returns whether each is approved, and its terms.
type ApprovalCheck = Callable[[FloatArray, FloatArray, FloatArray], tuple[BoolArray, PolicyBatch | None]]


class OfferBatch(NamedTuple):
    """Arrays whose last axis is the offers."""

    rows: IntArray  # the application of each offer
    fields: FloatArray  # (OfferSearch.field_decoders, offers), encoded
    score: IntArray
    pd: FloatArray
    terms: FloatArray  # (term names, offers), encoded


class _ScoredPoints(NamedTuple):
    """Variants of applications. Those of one application are consecutive, and best first."""

    rows: IntArray  # the application of each point
    values: FloatArray  # (points, columns)
    log_odds: FloatArray
    score: IntArray


class _RecomputeStep(NamedTuple):
    column: int
    program: Program
    reads_derived_field: bool


class _TermChoices:
    """The terms that may be offered. The length of a category's level is the number in it, as in "36 months"."""

    def __init__(self, field: Field, values: Sequence[Value], bindings: PolicyBindings) -> None:
        self.column, self.decoder = bindings.get_column(field.name), bindings.build_field_decoder(field)
        self._lengths_by_code: FloatArray | None = None
        if levels := self.decoder.texts_by_code:  # the last element is for a missing or unseen level
            codes = range(int(max(levels)) + 2)
            self._lengths_by_code = np.array([_parse_length(levels.get(code, "")) for code in codes])
        self.codes: FloatArray = np.unique(list(map(bindings.get_reader(field.name).read, values)))
        self.codes = self.codes[self._measure_lengths(self.codes).argsort(kind="stable")]

    def sort_by_distance(self, requested: FloatArray) -> FloatArray:
        """Return (requests, codes): the terms nearest each request first, and of two as near the shorter."""
        distances = np.abs(self._measure_lengths(self.codes) - self._measure_lengths(requested)[:, None])
        return self.codes[distances.argsort(axis=1, kind="stable")]

    def _measure_lengths(self, codes: FloatArray) -> FloatArray:
        if self._lengths_by_code is None:
            return codes
        return self._lengths_by_code[np.fmin(codes, len(self._lengths_by_code) - 1).astype(np.intp)]


class OfferSearch:
    """Tries amounts from the largest down, in blocks. It assumes no monotonicity, in the score or in the rules."""

    def __init__(
        self,
        offer: CheckedOffer,
        checked: CheckedPolicy,
        bindings: PolicyBindings,
        evaluator: PolicyEvaluator,
        model: Model,
        min_score: int,
    ) -> None:
        """No segment approves a score below `min_score`."""
        self._model, self._scale, self._min_score = model, checked.policy.scale, min_score
        self._normaliser, self._evaluator = bindings.normaliser, evaluator
        self._amount_column = bindings.get_column(offer.amount.name)
        self.field_decoders = {offer.amount.name: ValueDecoder("number", {})}
        self._terms: _TermChoices | None = None
        if offer.term and offer.settings.term:
            self._terms = _TermChoices(offer.term, offer.settings.term.values, bindings)
            self.field_decoders[offer.term.name] = self._terms.decoder
        self.field_decoders |= dict.fromkeys(offer.recompute, ValueDecoder("number", {}))
        self._columns = np.array([bindings.get_column(name) for name in self.field_decoders])
        no_integers, no_terms = np.empty(0, np.intp), np.empty((len(evaluator.term_decoders), 0))
        self._no_offers = OfferBatch(
            no_integers, np.empty((len(self._columns), 0)), no_integers, np.empty(0), no_terms
        )

        compiler, fields = bindings.create_compiler(), checked.namespace.fields
        self._recompute_steps = [
            _RecomputeStep(
                bindings.get_column(name),
                compiler.build_program([compiler.add_result(expression)]),
                any(not item.scope and fields[item.name].derivation for item in expression.variables),
            )
            for name, expression in offer.recompute.items()
        ]
        assumes_terms_row = any(TERMS_ROW in expression.variables for expression in offer.recompute.values())
        self._terms_row_count = len(checked.policy.terms) if assumes_terms_row else 1
        self._points_per_amount = self._terms_row_count * (len(self._terms.codes) if self._terms else 1)
        self._amounts = _build_amounts(offer, MAX_GRID_POINTS // self._points_per_amount)

        varying_names = {
            name for name, field in fields.items() if self.field_decoders.keys() & list_sent_names(field)
        }
        is_varying = np.isin(model.grid.columns, [bindings.get_column(name) for name in varying_names])
        self._varying_fields = is_varying.nonzero()[0]
        self._varying_grid = _select_grid_fields(model.grid, is_varying) if is_varying.any() else None
        # For each rule that no offer can affect, the lowest truth value that stops an application.
        self._stopping_truths = np.array(
            [
                math.inf
                if any(item.scope == "result" or item.name in varying_names for item in condition.variables)
                else (TRUE if rule.if_missing == "pass" else UNKNOWN)
                for rule, condition in zip(checked.rules, checked.rule_conditions, strict=True)
            ]
        ).reshape(-1, 1)

    def find_offers(
        self,
        values: FloatArray,
        history: FloatArray | None,
        is_rejected: BoolArray,
        policy_batch: PolicyBatch | None,
        check_approval: ApprovalCheck,
    ) -> OfferBatch:
        is_eligible = is_rejected & (values[:, self._amount_column] >= self._amounts[0])
        if policy_batch is not None:
            is_eligible &= (policy_batch.rules < self._stopping_truths).all(axis=0)
        rows = is_eligible.nonzero()[0]
        history = build_empty_history(len(values)) if history is None else history
        points_per_amount = self._points_per_amount
        group_size = 1 + _MAX_BLOCK_POINTS // (points_per_amount * _MIN_BLOCK_AMOUNTS)
        batches = [self._no_offers]
        for start in range(0, len(rows), group_size):
            pending = rows[start : start + group_size]
            # For each pending row, the number of amounts that are not above its request and not yet tried.
            counts = self._amounts.searchsorted(values[pending, self._amount_column], "right")
            while len(pending):
                block_size = min(
                    int(counts.max()), 1 + _MAX_BLOCK_POINTS // (points_per_amount * len(pending))
                )
                amount_indices = counts[:, None] - np.arange(1, block_size + 1)
                counts -= block_size
                for batch in self._search_block(values, history, pending, amount_indices, check_approval):
                    batches.append(batch)
                    counts[pending.searchsorted(batch.rows)] = 0
                pending, counts = pending[counts > 0], counts[counts > 0]
        return OfferBatch(*(np.concatenate(arrays, axis=-1) for arrays in zip(*batches, strict=True)))

    def _search_block(
        self,
        values: FloatArray,
        history: FloatArray,
        rows: IntArray,
        amount_indices: IntArray,
        check_approval: ApprovalCheck,
    ) -> list[OfferBatch]:
        """Return the best offer for each of `rows` that has one among its `amount_indices` that are not negative."""
        point_rows, points, terms_rows = self._build_points(values, history, rows, amount_indices)
        log_odds = self._predict_points(point_rows, points)
        score = self._scale.compute_scores(log_odds)
        is_possible = score >= self._min_score
        for step in self._recompute_steps:
            is_possible &= ~np.isnan(points[:, step.column])
        if self._terms_row_count > 1:
            pd, point_history = compute_rounded_pd(log_odds), history.take(point_rows, axis=0)
            is_possible &= self._evaluator.find_terms_rows(points, point_history, score, pd) == terms_rows
        # An offer is usually among its row's best candidates, so the others are checked only if those all fail.
        indices = is_possible.nonzero()[0]
        candidate_rows = point_rows.take(indices)
        is_best = np.arange(len(indices)) - candidate_rows.searchsorted(candidate_rows) < _FIRST_CHECK_POINTS
        scored_points = _ScoredPoints(point_rows, points, log_odds, score)
        offers = self._select_offers(scored_points, indices[is_best], history, check_approval)
        has_offer = np.zeros(len(values), np.bool_)
        has_offer[offers.rows] = True
        remaining = indices[~(is_best | has_offer.take(candidate_rows))]
        return [offers, self._select_offers(scored_points, remaining, history, check_approval)]

    def _select_offers(
        self, points: _ScoredPoints, indices: IntArray, history: FloatArray, check_approval: ApprovalCheck
    ) -> OfferBatch:
        """Return, for each row that has one, its first approved point among `indices`."""
        if not len(indices):
            return self._no_offers
        candidates, today_column = points.values.take(indices, axis=0), self._normaliser.today_column
        rows = points.rows.take(indices)
        is_approved, policy_batch = check_approval(candidates, history[rows], points.log_odds[indices])
        if not is_approved.any():
            return self._no_offers
        today = None if today_column is None else candidates[:, today_column].copy()
        is_approved &= self._normaliser.validate_matrix(
            candidates, {}, allow_missing=True, today=today
        ).is_valid
        terms = np.empty((0, len(indices))) if policy_batch is None else policy_batch.terms
        approved = is_approved.nonzero()[0]
        best = approved[np.diff(rows[approved], prepend=-1) != 0]
        indices = indices[best]
        fields, pd = points.values[indices].T[self._columns], compute_rounded_pd(points.log_odds[indices])
        return OfferBatch(rows[best], fields, points.score[indices], pd, terms[:, best])

    def _build_points(
        self, values: FloatArray, history: FloatArray, rows: IntArray, amount_indices: IntArray
    ) -> tuple[IntArray, FloatArray, IntArray]:
        """Return each point's row, application and assumed row of terms. A row's points are best first."""
        owners, offsets = (amount_indices >= 0).nonzero()
        point_rows = rows[owners].repeat(self._points_per_amount)
        points = values.take(point_rows, axis=0)
        point_grid = points.reshape(len(owners), -1, self._terms_row_count, points.shape[1])
        point_grid[..., self._amount_column] = self._amounts[amount_indices[owners, offsets]][:, None, None]
        if self._terms is not None:
            nearest_first = self._terms.sort_by_distance(values[rows, self._terms.column])
            point_grid[..., self._terms.column] = nearest_first[owners, :, None]
        terms_rows = np.arange(len(points)) % self._terms_row_count
        for column, program, reads_derived_field in self._recompute_steps:
            if reads_derived_field:
                self._normaliser.update_derived(points)
            sources = points, history.take(point_rows, axis=0), terms_rows.astype(np.float64)[:, None]
            points[:, column] = program.evaluate(*sources)[0]
        self._normaliser.update_derived(points)
        return point_rows, points, terms_rows

    def _predict_points(self, point_rows: IntArray, points: FloatArray) -> FloatArray:
        """Return each point's log-odds. The fields that no offer changes are located once per application."""
        grid, varying_grid = self._model.grid, self._varying_grid
        is_first = np.append(True, point_rows[1:] != point_rows[:-1])
        owners, base_cells = is_first.cumsum() - 1, grid.locate_cells(points[is_first])
        if varying_grid is None:
            log_odds: FloatArray = self._model.predict_cell_log_odds(base_cells).take(owners)
            return log_odds
        cells = base_cells.take(owners, axis=0)
        cells[:, self._varying_fields] = varying_grid.locate_cells(points)
        return apply_in_chunks(self._model.predict_cell_log_odds, cells, SCORING_BATCH_SIZE)


def _parse_length(level: str) -> float:
    return float(match[0]) if (match := _NUMBER.search(level)) else math.nan


def _find_highest_amount(field: Field, highest: float | None) -> float | None:
    """Return the lowest of the bounds above which no amount is approved."""
    bounds = highest, field.highest, field.plausible_max if field.role == "feature" else None
    return min((bound for bound in bounds if bound is not None), default=None)


def _build_amounts(offer: CheckedOffer, max_count: int) -> FloatArray:
    """Return the grid, ascending. If the field has no upper bound, it has `max_count` amounts."""
    settings, count = offer.settings.amount, max_count
    if (highest := _find_highest_amount(offer.amount, settings.highest)) is not None:
        count = max(1, math.floor(round((highest - settings.lowest) / settings.step, 6)) + 1)
    if count > max_count:
        detail = f"gives {count:,} amounts up to {highest:.15g}, and the limit is {max_count:,}"
        raise ExpressionError("offer.amount.step", 0, f"{detail}: raise step, or set highest")
    return np.round(settings.lowest + settings.step * np.arange(count, dtype=np.float64), 6)


def _select_grid_fields(grid: Grid, is_selected: BoolArray) -> Grid:
    """Return a grid that locates only the fields in `is_selected`, with the same cell indices."""
    edge_counts = np.diff(grid.edge_starts)
    is_selected_edge = is_selected.repeat(edge_counts)
    return Grid(
        grid.columns[is_selected],
        grid.starts[np.append(is_selected, True)],
        grid.edges[is_selected_edge],
        np.append(0, edge_counts[is_selected].cumsum()),
        grid.cell_above[is_selected_edge],
    )

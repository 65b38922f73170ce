"""Deciding past applications again, under a policy that may declare inputs which they do not have."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import NamedTuple

import numpy as np

from app.policy.decoding import decode_columns
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.matrix import ApplicationMatrix
from app.schema.parsing import normalise_name
from app.scoring.decision_engine import DECISIONS, REJECT, DecisionBatch, DecisionEngine
from app.scoring.results import Terms
from app.services.context import Context
from app.services.decision_log.replay import read_logged_inputs
from app.services.evaluation.absent_inputs import PartKey, skip_absent_inputs
from app.services.registry.loading import load_policy
from app.storage import registry
from app.storage.decisions import DecisionInputRow

UNSCORED = len(DECISIONS)  # the decision code of an invalid application
DECISION_NAMES = (*DECISIONS, "error")


class AdaptedEngine(NamedTuple):
    engine: DecisionEngine
    absent_inputs: tuple[str, ...] = ()
    skipped_parts: frozenset[PartKey] = frozenset()

    @property
    def skipped_rule_codes(self) -> tuple[str, ...]:
        rules = self.engine.checked_policy.rules
        return tuple(rule.code for index, rule in enumerate(rules) if ("rule", index) in self.skipped_parts)


def adapt_engine(
    engine: DecisionEngine,
    absent_inputs: tuple[str, ...],
    rule_codes: Collection[str] = (),
    other_names: Collection[str] = (),
) -> AdaptedEngine:
    """Return an engine that skips what reads `absent_inputs`, and `rule_codes`, and ignores `other_names`."""
    if not (absent_inputs or rule_codes):
        return AdaptedEngine(engine)
    policy, skipped_parts = skip_absent_inputs(engine.policy, engine.model.schema, absent_inputs, rule_codes)
    reduced_engine = DecisionEngine(engine.model, engine.baseline, policy, other_names)
    return AdaptedEngine(reduced_engine, absent_inputs, skipped_parts)


@dataclass(frozen=True)
class RescoredBatch:
    adapted: AdaptedEngine
    matrix: ApplicationMatrix
    history: FloatArray

    @cached_property
    def is_valid(self) -> BoolArray:
        return self.matrix.is_valid

    @cached_property
    def batch(self) -> DecisionBatch:
        """The decisions of the valid rows, without reasons or offers."""
        is_valid = self.is_valid
        return self.adapted.engine.decide(self.matrix.values[is_valid], self.history[is_valid], explain=False)

    @cached_property
    def decisions(self) -> IntArray:
        """Indices into `DECISION_NAMES`, one for each row."""
        decisions = np.full(len(self.is_valid), UNSCORED)
        decisions[self.is_valid] = self.batch.decision
        return decisions

    def find_valid_indices(self, rows: IntArray) -> IntArray:
        """Return the index in `batch` of each of `rows`, which must be valid."""
        indices: IntArray = self.is_valid.cumsum()[rows] - 1
        return indices

    def count_offers(self) -> int:
        engine, is_rejected = self.adapted.engine, self.decisions == REJECT
        if engine.offer_search is None or not is_rejected.any():
            return 0
        offers = engine.decide(self.matrix.values[is_rejected], self.history[is_rejected]).offers
        return 0 if offers is None else len(offers.rows)

    def decode_terms(self, rows: IntArray) -> list[Terms]:
        if self.batch.policy is None:
            return [{}] * len(rows)
        terms = self.batch.policy.terms[:, self.find_valid_indices(rows)]
        return decode_columns(self.adapted.engine.evaluator.term_decoders, terms)

    def count_errors(self) -> Counter[str]:
        return Counter(
            f"{error.field} {error.detail}" for errors in self.matrix.errors.values() for error in errors
        )


def group_by_policy_version(rows: Sequence[DecisionInputRow]) -> Iterator[list[DecisionInputRow]]:
    rows_by_version = defaultdict(list)
    for row in rows:
        rows_by_version[row.policy_version].append(row)
    yield from rows_by_version.values()


class LogRescorer:
    """Decides logged applications with `engine`, each with its own date and borrower history."""

    def __init__(self, context: Context, product: str, engine: DecisionEngine) -> None:
        with context.database.read() as connection:
            field_names = registry.get_product(connection, product).field_names
        self._engine = engine
        self._get_input_keys = cache(
            lambda version: frozenset(map(normalise_name, load_policy(context, product, version).inputs))
        )
        self._adapt_engine = cache(partial(adapt_engine, engine, other_names=field_names))

    def rescore(self, rows: Sequence[DecisionInputRow], rule_codes: tuple[str, ...] = ()) -> RescoredBatch:
        """Decide `rows`, which share a policy version, without the rules in `rule_codes`.

        An input is absent if that version did not declare it and no row has it.
        """
        engine, declared_keys = self._engine, self._get_input_keys(rows[0].policy_version)
        input_names = {normalise_name(name): name for name in engine.policy.inputs}
        matrix, history = read_logged_inputs(engine, rows)
        absent_inputs = tuple(
            name
            for key, name in input_names.items()
            if key not in declared_keys and np.isnan(matrix.values[:, engine.bindings.get_column(name)]).all()
        )
        if not (absent_inputs or rule_codes):
            return RescoredBatch(AdaptedEngine(engine), matrix, history)
        adapted = self._adapt_engine(absent_inputs, rule_codes)
        return RescoredBatch(adapted, *read_logged_inputs(adapted.engine, rows))

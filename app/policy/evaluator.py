"""A policy's segments, terms and rules, compiled into one program and evaluated on scored applications."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.expressions.kernels import TRUE
from app.policy.bindings import PolicyBindings
from app.policy.checked_policy import CheckedPolicy
from app.policy.namespace import GRADE, HISTORY_FIELDS, RESULT_VARIABLES
from app.policy.outcomes import Outcome, OutcomeBuilder
from app.schema.arrays import BoolArray, FloatArray, IntArray

SEVERITIES = frozendict({"pass": 0, "refer": 1, "reject": 2})  # also the indices of the decisions
_INDEX_OUTPUTS = 4  # the outputs that are integers: those of `PolicyBatch`, in its order
_MAX_OUTPUT_CELLS = 1 << 20


class PolicyBatch(NamedTuple):
    """Arrays whose last axis is the applications."""

    severity: IntArray  # of the strictest rule that applies
    is_undetermined: (
        IntArray  # 1 if a null left the segment or the terms open; 0 if `missing_value` is "pass"
    )
    segment: IntArray  # the index of the first match, or the number of segments
    terms_row: IntArray
    terms: FloatArray  # (term names, applications), encoded
    rules: FloatArray  # (rules, applications): 1 if `when` is true, 0.5 if it is unknown, 0 if it is false
    outcomes: BoolArray  # (outcomes, applications); no rows unless `explain` was set


def build_empty_history(row_count: int) -> FloatArray:
    return np.full((row_count, len(HISTORY_FIELDS)), np.nan)


class PolicyEvaluator:
    def __init__(self, checked: CheckedPolicy, bindings: PolicyBindings) -> None:
        policy, namespace, compiler = checked.policy, checked.namespace, bindings.create_compiler()
        builder = OutcomeBuilder(checked, bindings, compiler)
        deciding_outcomes: list[Outcome] = []
        outcome_groups: list[Sequence[Outcome]] = []  # one for each rule, then that of `missing_value`
        for rule, condition in zip(checked.rules, checked.rule_conditions, strict=True):
            deciding, explaining = builder.build_rule_outcomes(rule, condition)
            deciding_outcomes += deciding
            outcome_groups.append(explaining)
        is_undetermined, missing_value_outcomes = builder.build_missing_value_outcomes()
        outcome_groups.append(missing_value_outcomes)
        self.outcomes = [outcome for group in outcome_groups for outcome in group]
        self._outcome_groups = np.repeat(np.arange(len(outcome_groups)), list(map(len, outcome_groups)))
        self._outcome_severities = np.array(
            [SEVERITIES[outcome.action] for outcome in self.outcomes], np.intp
        )
        self.can_be_undetermined = bool(missing_value_outcomes)
        self._rule_count, self._term_count = len(checked.rules), len(namespace.terms)

        tests = [
            compiler.add_operation(
                "or",
                compiler.add_constant(0),
                *(outcome.instruction for outcome in deciding_outcomes if outcome.action == action),
            )
            for action in ("reject", "refer")
        ]
        severity = compiler.add_operation(
            "greatest", compiler.add_operation("+", tests[0], tests[0]), tests[1]
        )
        outputs = [
            severity,
            is_undetermined,
            compiler.add_first_match(checked.segment_conditions),
            compiler.add_first_match(namespace.terms_conditions),
            *map(compiler.add_result, namespace.terms.values()),
            *map(compiler.add_condition, checked.rule_conditions),
        ]
        self._program = compiler.build_program(outputs)
        self._terms_row_program = compiler.build_program(
            [compiler.add_first_match(namespace.terms_conditions)]
        )
        self._explaining_program = compiler.build_program(
            [*outputs, *(item.instruction for item in self.outcomes)]
        )
        self.term_decoders = {
            name: bindings.build_decoder(term, compiler) for name, term in namespace.terms.items()
        }

        self.uses_result = any(variable in checked.variables for variable in RESULT_VARIABLES)
        self._uses_grade = GRADE in checked.variables
        self._uses_only_built_in_rule = not (policy.rules or policy.terms or policy.cutoff.segments)
        self._grade_edges = np.array(sorted(policy.grades.values())[1:])

    def compute_grades(self, score: IntArray) -> IntArray:
        """Return indices into `PolicyBindings.grade_names`. A score below every grade gets the lowest."""
        return self._grade_edges.searchsorted(score, "right")

    def is_inactive(self, history: FloatArray | None) -> bool:
        """Return whether `evaluate` could not affect any decision."""
        return self._uses_only_built_in_rule and (
            history is None or not self._rule_count or not (history[:, 0] > 0).any()
        )

    def build_sources(
        self, values: FloatArray, history: FloatArray | None, score: IntArray, pd: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the arguments of a program that was compiled with this policy's bindings."""
        result = np.empty((len(RESULT_VARIABLES), len(values)))
        if self.uses_result:
            result[0], result[1] = score, pd
            if self._uses_grade:
                result[2] = self.compute_grades(score)
        return values, build_empty_history(len(values)) if history is None else history, result.T

    def evaluate(
        self,
        values: FloatArray,
        history: FloatArray | None,
        score: IntArray,
        pd: FloatArray,
        *,
        explain: bool,
    ) -> PolicyBatch:
        sources = self.build_sources(values, history, score, pd)
        program = self._explaining_program if explain else self._program
        chunk_rows = 1 + _MAX_OUTPUT_CELLS // len(program.outputs)
        if len(values) <= chunk_rows:
            return self._split_outputs(program.evaluate(*sources))
        chunks = [
            self._split_outputs(program.evaluate(*(source[start : start + chunk_rows] for source in sources)))
            for start in range(0, len(values), chunk_rows)
        ]
        return PolicyBatch(*(np.concatenate(arrays, axis=-1) for arrays in zip(*chunks, strict=True)))

    def find_terms_rows(
        self, values: FloatArray, history: FloatArray, score: IntArray, pd: FloatArray
    ) -> FloatArray:
        """Return `PolicyBatch.terms_row` alone, at a fraction of the cost of `evaluate`."""
        terms_rows: FloatArray = self._terms_row_program.evaluate(
            *self.build_sources(values, history, score, pd)
        )[0]
        return terms_rows

    def _split_outputs(self, outputs: FloatArray) -> PolicyBatch:
        rules_start = _INDEX_OUTPUTS + self._term_count
        outcomes_start = rules_start + self._rule_count
        indices = outputs[:_INDEX_OUTPUTS].astype(np.intp)
        numbers = outputs[:outcomes_start].copy()  # a view would keep the outcomes' floats in memory
        return PolicyBatch(
            indices[0],
            indices[1],
            indices[2],
            indices[3],
            numbers[_INDEX_OUTPUTS:rules_start],
            numbers[rules_start:],
            outputs[outcomes_start:] == TRUE,
        )

    def select_outcomes(
        self, batch: PolicyBatch, decision: IntArray, is_held: BoolArray | None
    ) -> tuple[IntArray, IntArray]:
        """Return the rows, ascending, and the indices into `outcomes` of the reasons for `decision`.

        `is_held` marks the rows that `missing_value` alone decided; it is None unless `can_be_undetermined`.
        A rule that only refers is not a reason for a
        rejection.
        """
        rows, indices = batch.outcomes.T.nonzero()
        if not len(rows):
            return rows, indices
        groups = self._outcome_groups.take(indices)
        is_reported = self._outcome_severities.take(indices) == decision.take(rows)
        is_reported[1:] &= (groups[1:] != groups[:-1]) | (rows[1:] != rows[:-1])
        if is_held is not None:
            is_reported &= (groups < self._rule_count) | is_held.take(rows)
        return rows[is_reported], indices[is_reported]

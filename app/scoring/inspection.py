"""Looking inside a policy's decisions: hit counts for a back-test, and the trace of one application."""

from collections import Counter
from typing import TypedDict

import numpy as np

from app.expressions.kernels import TRUE, UNKNOWN
from app.policy.decoding import decode_columns
from app.policy.evaluator import PolicyBatch
from app.policy.schemas import Rule
from app.schema.arrays import FloatArray
from app.scoring.decision_engine import DecisionBatch, DecisionEngine
from app.scoring.results import DecisionResult, Terms
from app.scoring.serialization import serialize_decisions


class RuleTrace(TypedDict):
    code: str
    result: bool | None  # null if a missing value left it unknown


class DecisionTrace(TypedDict):
    """`segment` and `terms_row` are 0-based indices, or null if no row applied."""

    result: DecisionResult
    derived: Terms  # the model's derived fields, then the policy's
    rules: list[RuleTrace]
    segment: int | None
    terms_row: int | None
    terms: Terms  # also for a rejection


def count_hits(engine: DecisionEngine, batch: DecisionBatch) -> Counter[tuple[str, int]]:
    """Count applications by (kind, index). The counts of several batches add up.

    The kinds "rule" and "unknown_rule" index `engine.checked_policy.rules`; "segment" indexes `engine.cutoffs`,
    whose last element is the default; "terms_row" indexes `engine.policy.terms`.
    """
    if batch.policy is None:
        return Counter({("segment", 0): len(batch.score)})
    counts_by_kind = {
        "rule": (batch.policy.rules == TRUE).sum(axis=1),
        "unknown_rule": (batch.policy.rules == UNKNOWN).sum(axis=1),
        "segment": np.bincount(batch.policy.segment),
        "terms_row": np.bincount(batch.policy.terms_row)[: len(engine.policy.terms)],
    }
    if (
        engine.policy.history.earlier_default != "pass"
    ):  # without a borrower, the built-in rule does not apply
        counts_by_kind["unknown_rule"][0] = 0
    return Counter(
        {
            (kind, index): count
            for kind, counts in counts_by_kind.items()
            for index, count in enumerate(counts.tolist())
            if count
        }
    )


def _evaluate_policy(
    engine: DecisionEngine, values: FloatArray, history: FloatArray | None, batch: DecisionBatch
) -> PolicyBatch:
    return batch.policy or engine.evaluator.evaluate(values, history, batch.score, batch.pd, explain=False)


def trace_decision(engine: DecisionEngine, values: FloatArray, history: FloatArray | None) -> DecisionTrace:
    """Decide the one row of `values`, and report each intermediate result."""
    batch, checked = engine.decide(values, history), engine.checked_policy
    policy_batch = _evaluate_policy(engine, values, history, batch)
    compiler, definitions = engine.bindings.create_compiler(), checked.namespace.derived
    program = compiler.build_program([compiler.add_result(expression) for expression in definitions.values()])
    outputs = program.evaluate(*engine.evaluator.build_sources(values, history, batch.score, batch.pd))
    decoders = {
        field.name: engine.bindings.build_field_decoder(field)
        for field in engine.normaliser.fields
        if field.derivation is not None
    }
    numbers = [values[0, engine.bindings.get_column(name)] for name in decoders]
    decoders |= {name: engine.bindings.build_decoder(value, compiler) for name, value in definitions.items()}
    segment = int(policy_batch.segment[0])
    return {
        "result": serialize_decisions(engine, batch)[0],
        "derived": decode_columns(decoders, np.append(numbers, outputs)[:, None])[0],
        "rules": [
            {"code": rule.code, "result": None if truth == UNKNOWN else truth == TRUE}
            for rule, truth in zip(checked.rules, policy_batch.rules[:, 0].tolist(), strict=True)
        ],
        "segment": segment if segment < len(engine.policy.cutoff.segments) else None,
        "terms_row": int(policy_batch.terms_row[0]) if engine.policy.terms else None,
        "terms": decode_columns(engine.evaluator.term_decoders, policy_batch.terms)[0],
    }


def find_non_overridable_rules(
    engine: DecisionEngine, values: FloatArray, history: FloatArray | None
) -> list[Rule]:
    """Return the rules with `overridable = false` that stop the one row of `values`, among its reasons or not.

    A rule that is unknown counts only if its `if_missing` is "reject": an officer must be able to settle a referral.
    """
    policy_batch = _evaluate_policy(engine, values, history, engine.decide(values, history, explain=False))
    return [
        rule
        for rule, truth in zip(engine.checked_policy.rules, policy_batch.rules[:, 0].tolist(), strict=True)
        if not rule.overridable and (truth == TRUE or (truth == UNKNOWN and rule.if_missing == "reject"))
    ]

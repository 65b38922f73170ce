"""Replaying a logged decision with its original model, policy and borrower history."""

from collections.abc import Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any, cast

import msgspec
import numpy as np

from app.policy.earlier_review import apply_earlier_rejection
from app.policy.schemas import Rule
from app.schema.arrays import FloatArray
from app.schema.matrix import ApplicationMatrix
from app.scoring.decision_engine import DecisionEngine
from app.scoring.inspection import find_non_overridable_rules, trace_decision
from app.scoring.results import MAX_REASONS, DecisionResult, Terms
from app.scoring.serialization import serialize_decisions
from app.services.context import Context
from app.services.decision_log.schemas import ReplayFailure, ReplayResult
from app.services.decision_log.search import get_decision_row, parse_logged_response
from app.services.registry.deployments import Deployment
from app.services.registry.loading import load_model, load_policy
from app.storage import registry
from app.storage.decisions import DecisionInputRow, StoredDecisionRow


def read_logged_inputs(
    engine: DecisionEngine, rows: Sequence[DecisionInputRow | StoredDecisionRow]
) -> tuple[ApplicationMatrix, FloatArray]:
    """Return the applications in `rows`, normalised by `engine` as of their dates, and their stored histories."""
    history = np.array([(row.earlier_defaults, row.recent_applications) for row in rows], dtype=np.float64)
    applications = [msgspec.json.decode(row.application) for row in rows]
    days = [row.decided_at.astimezone(UTC).toordinal() for row in rows]
    return engine.normaliser.normalise(applications, days), history


@lru_cache(maxsize=4)
def _load_cached_engine(
    context: Context, product: str, deployment: Deployment, field_names: tuple[str, ...]
) -> DecisionEngine:
    """`field_names` is the one mutable input: a newer model version can add names to the product."""
    artifact = load_model(context, product, deployment.model_version)
    policy = load_policy(context, product, deployment.policy_version)
    return DecisionEngine(artifact.model, artifact.baseline, policy, field_names)


def _load_decision_and_engine(context: Context, decision_id: str) -> tuple[StoredDecisionRow, DecisionEngine]:
    with context.database.read() as connection:
        row = get_decision_row(connection, decision_id)
        field_names = tuple(registry.get_product(connection, row.product).field_names)
    deployment = Deployment(row.model_version, row.policy_version)
    return row, _load_cached_engine(context, row.product, deployment, field_names)


def list_non_overridable_rules(context: Context, decision_id: str) -> list[Rule]:
    """Return the rules of the decision's own policy that stopped it and have `overridable = false`."""
    with context.database.read() as connection:
        row = get_decision_row(connection, decision_id)
    if all(rule.overridable for rule in load_policy(context, row.product, row.policy_version).rules):
        return []  # without loading the model
    row, engine = _load_decision_and_engine(context, decision_id)
    matrix, history = read_logged_inputs(engine, [row])
    return find_non_overridable_rules(engine, matrix.values, history)


def compute_policy_terms(context: Context, decision_id: str) -> Terms:
    """Return the terms that the decision's own policy gives its application, even if it was rejected."""
    row, engine = _load_decision_and_engine(context, decision_id)
    matrix, history = read_logged_inputs(engine, [row])
    return trace_decision(engine, matrix.values, history)["terms"]


def replay_decision(context: Context, decision_id: str) -> ReplayResult:
    row, engine = _load_decision_and_engine(context, decision_id)
    matrix, history = read_logged_inputs(engine, [row])
    original = parse_logged_response(row)
    replayed: DecisionResult | ReplayFailure
    if matrix.errors:
        replayed = ReplayFailure(
            errors=[{"field": error.field, "detail": error.detail} for error in matrix.errors[0]]
        )
    else:
        (result,) = serialize_decisions(engine, engine.decide(matrix.values, history))
        if "earlier_review" in original:  # a stored input, like the borrower's history
            apply_earlier_rejection(cast(dict[str, Any], result), MAX_REASONS)
        replayed = result
    differences = [key for key, value in replayed.items() if original.get(key) != value]
    return {
        "matches": not differences,
        "differences": differences,
        "original": original,
        "replayed": replayed,
    }

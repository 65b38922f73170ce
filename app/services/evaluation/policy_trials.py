"""Checking an unsaved policy, and tracing one application under it. Nothing is stored."""

from collections.abc import Mapping

import numpy as np

from app.errors import FieldError, InvalidInput
from app.policy.schemas import PolicyTestHistory, parse_policy
from app.scoring.decision_engine import DecisionEngine
from app.scoring.inspection import DecisionTrace, trace_decision
from app.services.context import Context
from app.services.evaluation.policy_fit import check_proposed_policy
from app.services.registry.loading import load_decision_engine


def load_draft_engine(context: Context, product: str, toml: str) -> DecisionEngine:
    """Return the live model under the policy `toml`. Raise `InvalidInput` if they do not fit."""
    if not toml.strip():  # it would be a valid policy, with every rule gone
        raise InvalidInput.from_field_errors(FieldError("policy", "is empty"))
    policy = parse_policy(toml)
    engine = load_decision_engine(context, product, policy=policy)
    check_proposed_policy(policy, engine.model.schema)
    return engine


def trace_application(
    engine: DecisionEngine, application: Mapping[str, object], history: PolicyTestHistory
) -> DecisionTrace:
    matrix = engine.normaliser.normalise([application])
    if matrix.errors:
        raise InvalidInput.from_field_errors(*matrix.errors[0])
    history_values = np.array([[history.defaults, history.recent_applications]], np.float64)
    return trace_decision(engine, matrix.values, history_values)

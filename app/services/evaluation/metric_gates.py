"""The promotion gates that need only the metrics stored with each model."""

from collections.abc import Mapping
from typing import cast

from app.errors import FieldError
from app.services.registry.schemas import ModelMetrics
from app.statistics.chance_gate import find_chance_gate_failures

MAX_INVALID_ROW_SHARE = 0.01
MAX_REVERSAL_DECISION_RATE = 0.01


def check_model_metrics(metrics: ModelMetrics) -> list[FieldError]:
    """Return the gate failures that apply to every model, a product's first included."""
    if metrics["auc"] is None:
        return [
            FieldError("not_measured", "it was imported without past loans, so its performance is unknown")
        ]
    failures = find_chance_gate_failures(cast(Mapping[str, float], metrics))
    refused_share = metrics.get("refused_share", 0.0)  # release 0.1.0 did not measure it
    if refused_share > MAX_INVALID_ROW_SHARE:
        detail = (
            f"scoring would refuse {refused_share:.1%} of its own training rows as invalid, "
            f"and the limit is {MAX_INVALID_ROW_SHARE:.0%}"
        )
        failures.append(FieldError("refuses_training_rows", detail))
    return failures


def check_reversals(metrics: ModelMetrics, live_metrics: ModelMetrics) -> list[FieldError]:
    """Return a gate failure if a model with reversals would replace one that keeps its directions."""
    reversal_decision_rate = metrics.get("reversal_decision_rate", 0.0)
    if not live_metrics.get("keeps_directions") or reversal_decision_rate <= MAX_REVERSAL_DECISION_RATE:
        return []
    detail = (
        f"moving a field against its direction changes {reversal_decision_rate:.1%} of its test decisions "
        f"(the limit is {MAX_REVERSAL_DECISION_RATE:.0%}), and the live model keeps every direction"
    )
    return [FieldError("reverses_directions", detail)]

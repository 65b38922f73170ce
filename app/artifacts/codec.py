"""Converting a model's parts to and from built-in types, so that a model file names no class."""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.forest import ForestScorer
from app.estimators.frozen.layered import NetworkScorer, PolynomialScorer, PrototypeScorer
from app.estimators.frozen.rbf import RbfScorer
from app.features.grid import Grid
from app.schema.directions import Direction
from app.schema.fields import Schema
from app.scoring.baseline import Baseline
from app.scoring.model import Model
from app.scoring.rare_values import RareValueRules
from app.scoring.reference import ReferencePopulation
from app.scoring.scorecard import Scorecard, ScorecardBin, ScorecardField
from app.scoring.worst_case import WorstCaseCandidates

_LAYERED_KEYS = ("inputs", "weights", "bias")

# Each stored kind, its class, and its stored keys in the order of the class's constructor parameters.
# Kinds and keys are in model files and must never change. Attributes may be renamed, but not reordered.
_STORED_KINDS: dict[str, tuple[type, tuple[str, ...]]] = {
    "model": (
        Model,
        (
            *("family", "schema", "bad_rate", "holds_rows", "grid", "scorer", "slope", "intercept"),
            *("caution", "reference", "points", "directions", "worst_case", "is_safest"),
        ),
    ),
    "baseline": (
        Baseline,
        ("edges", "levels", "counts", "effective_rows", "log_odds", "good", "bad", "risks", "bad_counts"),
    ),
    "grid": (Grid, ("columns", "starts", "edges", "edge_starts", "cell_above")),
    "caution": (RareValueRules, ("thin", "unseen", "stand_in", "sums_corrections")),
    "reference": (ReferencePopulation, ("shares", "tops", "bands")),
    "direction": (Direction, ("field", "shape", "source", "turn")),
    "worst_case": (WorstCaseCandidates, ("cells", "starts", "rare_codes", "rare_code_fields")),
    "card": (Scorecard, ("base", "fields")),
    "card_field": (ScorecardField, ("name", "bins")),
    "card_bin": (ScorecardBin, ("label", "log_odds")),
    "additive": (AdditiveScorer, ("table", "base")),
    "forest": (ForestScorer, ("allowed", "leaves", "additive")),
    "network": (NetworkScorer, (*_LAYERED_KEYS, "later_weights", "later_biases")),
    "powers": (PolynomialScorer, (*_LAYERED_KEYS, "degree", "coefficients")),
    "prototypes": (PrototypeScorer, (*_LAYERED_KEYS, "goods", "soft")),
    "radial": (RbfScorer, ("inputs", "centres", "coefficients")),
}
_KIND_BY_CLASS = {part_class: kind for kind, (part_class, _) in _STORED_KINDS.items()}


def encode_part(part: object) -> Any:
    """Return `part` as nested dicts, lists, numbers, strings and bytes."""
    if isinstance(part, np.ndarray):
        return {"kind": "array", "dtype": part.dtype.str, "shape": [*part.shape], "bytes": part.tobytes()}
    if isinstance(part, Schema):
        return {"kind": "schema", **part.model_dump(mode="json")}
    if is_dataclass(part):
        kind = _KIND_BY_CLASS[type(part)]
        values = (encode_part(getattr(part, field.name)) for field in fields(part))
        return {"kind": kind, **dict(zip(_STORED_KINDS[kind][1], values, strict=True))}
    if isinstance(part, tuple):
        return [encode_part(item) for item in part]
    return part.item() if isinstance(part, np.generic) else part


def decode_part(encoded: Any) -> Any:
    """Invert `encode_part`."""
    if isinstance(encoded, list):
        return tuple(decode_part(item) for item in encoded)
    if not isinstance(encoded, dict):
        return encoded
    if encoded["kind"] == "array":
        return np.frombuffer(encoded["bytes"], encoded["dtype"]).reshape(encoded["shape"])
    if encoded["kind"] == "schema":
        return Schema.model_validate({key: value for key, value in encoded.items() if key != "kind"})
    part_class, keys = _STORED_KINDS[encoded["kind"]]
    return part_class(*(decode_part(encoded[key]) for key in keys))

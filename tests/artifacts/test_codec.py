"""The stored keys of model format 2. An attribute may be renamed here; changing a key needs a new format."""

import numpy as np
import pytest

from app.artifacts.codec import _STORED_KINDS, decode_part, encode_part
from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.forest import ForestScorer
from app.estimators.frozen.layered import NetworkScorer, PolynomialScorer, PrototypeScorer
from app.estimators.frozen.rbf import RbfScorer
from app.features.grid import Grid
from app.schema.directions import Direction
from app.schema.fields import Field, Schema
from app.scoring.baseline import Baseline
from app.scoring.model import Model
from app.scoring.rare_values import RareValueRules
from app.scoring.reference import ReferencePopulation
from app.scoring.scorecard import Scorecard, ScorecardBin, ScorecardField
from app.scoring.worst_case import WorstCaseCandidates


def map_keys(unrenamed_keys, **renamed_attributes):
    """Return the attribute name of each stored key. `unrenamed_keys` is separated by spaces."""
    return {key: key for key in unrenamed_keys.split()} | renamed_attributes


EXPECTED_KINDS = {
    "model": (
        Model,
        map_keys(
            "family schema bad_rate holds_rows grid scorer slope intercept reference directions worst_case is_safest",
            caution="rare_value_rules",
            points="scorecard",
        ),
    ),
    "baseline": (
        Baseline,
        map_keys("edges levels counts effective_rows log_odds good bad bad_counts", risks="risk_histograms"),
    ),
    "grid": (Grid, map_keys("columns starts edges edge_starts cell_above")),
    "caution": (
        RareValueRules,
        map_keys("sums_corrections", thin="is_rare", unseen="unseen_cells", stand_in="is_substitute"),
    ),
    "reference": (ReferencePopulation, map_keys("shares", tops="band_upper_edges", bands="band_totals")),
    "direction": (Direction, map_keys("field shape source turn")),
    "worst_case": (WorstCaseCandidates, map_keys("cells starts rare_codes rare_code_fields")),
    "card": (Scorecard, map_keys("base fields")),
    "card_field": (ScorecardField, map_keys("name bins")),
    "card_bin": (ScorecardBin, map_keys("label log_odds")),
    "additive": (AdditiveScorer, map_keys("table base")),
    "forest": (ForestScorer, map_keys("additive", allowed="leaf_masks", leaves="leaf_values")),
    "network": (NetworkScorer, map_keys("inputs weights bias later_weights later_biases")),
    "powers": (PolynomialScorer, map_keys("inputs weights bias degree coefficients")),
    "prototypes": (
        PrototypeScorer,
        map_keys("inputs weights bias", goods="good_prototype_count", soft="uses_softmax"),
    ),
    "radial": (RbfScorer, map_keys("inputs centres coefficients")),
}
EXPECTED_FIELD_KEYS = {
    *(
        "name",
        "type",
        "role",
        "label",
        "why",
        "protected_as",
        "required",
        "percent",
        "unit",
        "ordinal",
        "groups",
        "force",
        "missing_values",
        "lowest",
        "highest",
    ),
    *(
        "special",
        "edges",
        "monotone",
        "monotone_by_name",
        "blank_value",
        "if_missing",
        "reason",
        "reason_code",
    ),
    *("levels", "seen_min", "seen_max", "plausible_min", "plausible_max", "typical", "whole", "flag"),
    *("rare_level_count", "derivation"),
    "constant_yes_no_level",
}


def test_every_stored_kind_is_pinned():
    assert _STORED_KINDS.keys() == EXPECTED_KINDS.keys()


@pytest.mark.parametrize("kind", EXPECTED_KINDS)
def test_stored_keys_map_to_attributes(kind):
    part_class, attributes_by_key = EXPECTED_KINDS[kind]
    # Each attribute's value is its own name, so any reordering of attributes changes a key's value.
    attributes = {name: name for name in attributes_by_key.values()}
    document = {"kind": kind, **attributes_by_key}
    assert encode_part(part_class(**attributes)) == document
    decoded = decode_part(document)
    assert (type(decoded), vars(decoded)) == (part_class, attributes)


def test_schema_keys_are_pinned():
    schema = Schema(fields=(Field(name="income", type="number"),))
    document = encode_part(schema)
    assert (document["kind"], document.keys()) == ("schema", {"kind", "fields", "monotone"})
    assert document["fields"][0].keys() == EXPECTED_FIELD_KEYS
    assert decode_part(document) == schema


def test_array_keys_are_pinned():
    document = {"kind": "array", "dtype": "<i2", "shape": [1, 2], "bytes": b"\x01\x00\x02\x00"}
    assert encode_part(np.array([[1, 2]], dtype="<i2")) == document
    assert decode_part(document).tolist() == [[1, 2]]

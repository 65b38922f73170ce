import json
import tomllib

import pytest
import tomlkit
from hypothesis import example, given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.schema.spec import FieldSpec, ReadOptions, Spec, build_spec
from app.schema.validation import sanitise_name

TOML = """
target = "status"
bad = 2
good = [1]
id = "customer"
[reading]
separator = "semicolon"
[fields.income]
special = -1
[models.svm]
kernel = "poly"
"""


def test_nonempty_options_override_toml():
    spec = build_spec(TOML, {"decimal": "comma", "bad_rate": "0.05", "target": None, "bad": [], "weight": ""})
    assert (spec.target, spec.bad, spec.good, spec.id) == ("status", ("2",), ("1",), ("customer",))
    assert spec.reading == ReadOptions(separator=";", decimal=",")
    assert (spec.bad_rate, spec.fields["income"].special) == (0.05, (-1,))
    assert spec.models == {"svm": {"kernel": "poly"}}


def test_spec_round_trips_through_json():
    spec = build_spec(TOML + '[days_past_due]\ncolumn = "dpd"\nas_of = 2026-06-30', {})
    assert Spec.model_validate(spec.model_dump(mode="json")) == spec


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('targte = "x"', "targte"),
        ("bad_rate = 5", "bad_rate"),
        ('[fields.income]\nrole = "featur"', "fields.income.role"),
        ("[fields.income]\nedges = [2, 1]", "fields.income.edges"),
        ("[fields.income]\nlowest = 2\nhighest = 1", "fields.income.highest"),
        ("[fields.income]\nspecial = [nan]", "fields.income.special.0"),
        ('[reading]\nseparator = "ab"', "reading.separator"),
        ('[days_past_due]\ncolumn = "d"\ngood_up_to = 100', "days_past_due"),
        ("target = ", "spec"),
    ],
)
def test_invalid_spec_names_key(text, key):
    with pytest.raises(InvalidInput) as raised:
        build_spec(text, {})
    assert [error.field for error in raised.value.errors] == [key]


KEYS = st.sampled_from([*Spec.model_fields, *FieldSpec.model_fields, *ReadOptions.model_fields])
VALUES = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.dates(),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(KEYS, children, max_size=3),
    max_leaves=6,
)


@given(st.text(max_size=30) | st.dictionaries(KEYS, VALUES, max_size=2).map(tomlkit.dumps))
@example(TOML)
@example("window_months = 0")
def test_any_text_round_trips_or_names_its_key(text):
    try:
        top_level_keys = {sanitise_name(key) for key in tomllib.loads(text.removeprefix("\ufeff"))}
    except tomllib.TOMLDecodeError:
        top_level_keys = {"spec"}
    try:
        spec = build_spec(text, {})
    except InvalidInput as error:
        key_prefixes = tuple(f"{key}." for key in top_level_keys) + (
            ("spec.",) if "" in top_level_keys else ()
        )
        assert error.errors
        assert all(f"{field_error.field}.".startswith(key_prefixes) for field_error in error.errors)
    else:
        assert top_level_keys <= Spec.model_fields.keys()
        reloaded = build_spec(tomlkit.dumps(spec.model_dump(exclude_none=True)), {})
        # Compared as JSON, because `models` may hold NaN.
        assert json.loads(reloaded.model_dump_json()) == json.loads(spec.model_dump_json())

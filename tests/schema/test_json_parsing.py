import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.errors import InvalidInput
from app.schema.json_parsing import parse_json

JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()),
    lambda children: st.lists(children) | st.dictionaries(st.text(), children),
    max_leaves=10,
)


@given(JSON_VALUES)
def test_any_value_matches_standard_parser(value):
    body = json.dumps(value).encode()
    assert repr(parse_json(body)) == repr(parse_json(bytearray(body))) == repr(json.loads(body))


@pytest.mark.parametrize(
    ("body", "expected_repr"),
    [
        (b"NaN", "nan"),
        (b"-1e999", "-inf"),
        (b'"\\ud800"', "'\\ud800'"),
        (b"18446744073709551617", "18446744073709551617"),
        (b"\xef\xbb\xbf{}", "{}"),
        (b'{"a": 1, "a": 2}', "{'a': 2}"),
    ],
)
def test_edge_case_is_parsed(body, expected_repr):
    assert repr(parse_json(body)) == expected_repr


@pytest.mark.parametrize(
    ("body", "expected_detail"),
    [
        (b"", "is not valid JSON at line 1, column 1"),
        (b'{\n"a": 01}', "is not valid JSON at line 2, column 7"),
        (b'"\xff"', "is not valid JSON"),
        (b'{"\xff": 1}', "is not valid JSON"),
        (b"9" * 5000, "is not valid JSON"),
        (b"[" * 500_000 + b"]" * 500_000, "is nested too deeply"),
    ],
    ids=["empty", "leading zero", "invalid UTF-8 value", "invalid UTF-8 key", "digit limit", "nesting"],
)
def test_malformed_body_raises_invalid_json(body, expected_detail):
    with pytest.raises(InvalidInput) as raised:
        parse_json(body)
    assert (raised.value.code, raised.value.errors) == ("invalid_json", [("body", expected_detail)])

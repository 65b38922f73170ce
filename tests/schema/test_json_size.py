import json

import pytest

from app.schema.json_size import measure_json_list


@pytest.mark.parametrize("item_count", [1, 40_000])
def test_measure_ignores_characters_in_strings(item_count):
    item = {"a": 'x\\",{[', "b": "\\", "c": {"d": 1}}
    size = measure_json_list(json.dumps({"requests": [item] * item_count}).encode(), 50_000)
    assert (size.item_count, size.container_count) == (item_count, 2 * item_count + 2)
    assert size.max_item_values == 6  # the first item also counts the envelope's two containers


def test_measure_counts_an_item_across_blocks():
    assert measure_json_list(b'{"requests":[0,[%b0]]}' % (b"0," * 400_000), 10).max_item_values == 400_002

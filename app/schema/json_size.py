"""Measuring a JSON body of the form {"key": [item, ...]} before it is expanded into Python objects.

Three bytes of `{},` become 72 bytes of objects, so a limit on the body's size does not bound memory.
"""

from typing import NamedTuple

import numpy as np

_BLOCK_BYTES = 1 << 18
_ITEM_DEPTH = 2


class JsonListSize(NamedTuple):
    item_count: int
    max_item_values: int  # commas and containers in the largest item
    container_count: int  # objects and arrays


def count_max_values(body: bytes | bytearray) -> int:
    """Return a cheap upper bound on the number of values in `body`."""
    return sum(map(body.count, (b",", b"{", b"["))) + 1


def measure_json_list(body: bytes | bytearray, max_item_count: int) -> JsonListSize:
    """Count the structural characters outside strings, stopping past `max_item_count`. `body` may be invalid."""
    if b"\\" in body:
        body = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    characters = np.frombuffer(body, np.uint8)
    starts_in_string = False
    depth = separator_count = container_count = item_values = max_item_values = 0
    for offset in range(0, len(characters), _BLOCK_BYTES):
        block = characters[offset : offset + _BLOCK_BYTES]
        is_in_string = np.logical_xor.accumulate(block == ord('"')) ^ starts_in_string
        starts_in_string = bool(is_in_string[-1])
        block = block[~is_in_string]
        is_opening = (block == ord("{")) | (block == ord("["))
        is_closing = (block == ord("}")) | (block == ord("]"))
        is_comma = block == ord(",")
        depths = depth + np.cumsum(is_opening.view(np.int8) - is_closing.view(np.int8))
        is_value = is_opening | is_comma
        separators = np.flatnonzero((is_comma & (depths <= _ITEM_DEPTH))[is_value])
        values_by_item = np.diff(separators, prepend=-item_values, append=np.count_nonzero(is_value))
        item_values = int(values_by_item[-1])
        max_item_values = max(max_item_values, int(values_by_item.max()))
        separator_count += len(separators)
        container_count += int(is_opening.sum())
        depth += int(is_opening.sum() - is_closing.sum())
        if separator_count >= max_item_count:
            break
    return JsonListSize(separator_count + 1, max_item_values, container_count)

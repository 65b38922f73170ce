import io
import os
import signal

import pytest

from app.child_processes import ChildFailure, ChildTerminated, iter_in_child
from app.errors import InvalidInput, TooLarge
from app.schema.json_parsing import parse_json


def call_in_child(function, *arguments, max_memory_mb=1000):
    return list(iter_in_child(function, arguments, max_memory_mb))


def test_child_is_reused_after_an_expected_error():
    (child_id,) = call_in_child(os.getpid)
    with pytest.raises(InvalidInput) as raised:
        call_in_child(parse_json, b"{")
    assert (raised.value.code, raised.value.errors[0].field) == ("invalid_json", "body")
    assert call_in_child(os.getpid) == [child_id] != [os.getpid()]


def test_open_file_arrives_as_bytes():
    assert call_in_child(bytes.count, io.BytesIO(b"ab" * 500_000), b"b") == [500_000]


def test_unexpected_error_drops_its_message():
    with pytest.raises(ChildFailure) as raised:
        call_in_child(int, "Acme Ltd")
    assert (raised.value.error_type, "Acme" in repr(raised.value)) == ("ValueError", False)


def test_killed_child_names_the_signal():
    with pytest.raises(ChildTerminated, match="terminated by SIGKILL"):
        call_in_child(signal.raise_signal, signal.SIGKILL)


def test_child_above_memory_limit_names_the_limit():
    with pytest.raises(TooLarge, match="more than 100 MB"):
        call_in_child(os.urandom, 200_000_000, max_memory_mb=100)

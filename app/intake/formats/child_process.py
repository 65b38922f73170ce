"""Decoding a binary file in a child process, since its content can make a native parser abort or expand."""

from collections.abc import Callable, Generator
from typing import Any

from app.child_processes import ChildFailure, ChildTerminated, iter_in_child
from app.intake.formats.sources import build_unreadable_file_error
from app.settings import Settings


def decode_in_child(
    decode: Callable[..., object], *arguments: object, failure_message: str
) -> Generator[Any]:
    """Yield what `decode(*arguments)` yields or returns. Raise `failure_message` if the parser fails."""
    try:
        yield from iter_in_child(decode, arguments, Settings().max_child_memory_mb)
    except ChildFailure:
        raise build_unreadable_file_error(failure_message) from None
    except ChildTerminated as error:
        raise build_unreadable_file_error(f"{failure_message} Its reader {error.reason}.") from None

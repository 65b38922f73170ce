"""Parsing expression text into a `Node`. sqlglot is imported on first use, as stored trees do not need it."""

from app.expressions.tree import ExpressionError, Node

MAX_LENGTH = 4_000


def parse_expression(text: str, key: str) -> Node:
    """Raise `ExpressionError` for `key` unless `text` is one expression of the supported subset of SQL."""
    if len(text) > MAX_LENGTH:
        raise ExpressionError(key, 0, f"is longer than {MAX_LENGTH:,} characters")
    if "\0" in text:
        raise ExpressionError(key, text.index("\0") + 1, "NUL characters are not allowed")
    from app.expressions.sqlglot_converter import convert_text

    return convert_text(text, key)

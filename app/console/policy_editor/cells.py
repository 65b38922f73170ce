"""Converting between a policy's values and the text of table cells.

Text that is invalid for its column is kept as a string, so that policy validation reports it under its key.
"""

import csv
import json
import re
from contextlib import suppress
from typing import Literal

from pydantic import ValidationError

from app.expressions.rendering import render_text
from app.expressions.tree import Node
from app.policy.rules import convert_condition
from app.policy.schemas import Condition

# "scalar": a number or a boolean, otherwise text. "pairs": one `name = value` on each line.
type CellKind = Literal["text", "expression", "scalar", "list", "pairs"]

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")


def _parse_scalar(text: str) -> object:
    return json.loads(text) if text in ("true", "false") or _NUMBER.fullmatch(text) else text


def _format_scalar(value: object) -> str:
    is_json = isinstance(value, bool | dict | list)
    return json.dumps(value, ensure_ascii=False, default=str) if is_json else str(value)


def _reject_null(value: object) -> object:
    if value is None:
        raise ValueError("TOML has no null")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _reject_null(item)
    return value


def _parse_pair_value(text: str) -> object:
    if text.startswith(('"', "{", "[")):
        with suppress(ValueError, RecursionError):
            return _reject_null(json.loads(text))
    return _parse_scalar(text)


def _format_pair_value(value: object) -> str:
    if isinstance(value, str) and (_parse_pair_value(value.strip()) != value or not value.isprintable()):
        return json.dumps(value, ensure_ascii=False)
    return _format_scalar(value)


def _format_list_item(value: object) -> str:
    text = _format_scalar(value)
    return '"' + text.replace('"', '""') + '"' if "," in text or '"' in text else text


def _format_conditions(conditions: list[object]) -> str:
    """Render the list form of `when` as the equivalent expression."""
    try:
        trees = tuple(convert_condition(Condition.model_validate(condition)) for condition in conditions)
    except ValidationError:
        return _format_scalar(conditions)
    return render_text(trees[0] if len(trees) == 1 else Node("and", trees)) if trees else ""


def format_cell(kind: CellKind, value: object) -> str:
    if value is None:
        return ""
    if kind == "expression" and isinstance(value, list):
        return _format_conditions(value)
    if kind == "list" and isinstance(value, list):
        return ", ".join(map(_format_list_item, value))
    if kind == "pairs" and isinstance(value, dict):
        return "\n".join(f"{name} = {_format_pair_value(item)}".strip() for name, item in value.items())
    return _format_scalar(value).replace("\r\n", "\n").strip()


def parse_cell(kind: CellKind, text: str) -> object:
    """Return the value of `text`, or None for an empty cell."""
    if not text:
        return None
    if kind == "scalar":
        return _parse_scalar(text)
    if kind == "list":
        rows = csv.reader(text[: csv.field_size_limit()].splitlines(), skipinitialspace=True)
        return [_parse_list_item(item.strip()) for row in rows for item in row if item.strip()]
    if kind == "pairs":
        pairs = [line.partition("=") for line in text.splitlines() if line.strip()]
        if all(separator for _, separator, _ in pairs):
            return {name.strip(): _parse_pair_value(value.strip()) for name, _, value in pairs}
    return text


def _parse_list_item(text: str) -> object:
    """Only integers are converted, so that a level such as 1.50 keeps its spelling."""
    value = _parse_scalar(text)
    return value if type(value) is int else text

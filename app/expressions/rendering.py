"""Rendering a syntax tree as text that parses back to the same tree."""

import re

from app.expressions.signatures import KEYWORDS
from app.expressions.tree import COMPARISONS, Node

_BARE_NAME = re.compile(r"[^\W\d]\w*")
_PREDICATES = COMPARISONS | {"in", "not in", "between", "is null", "is missing"}
_PRECEDENCE = {"or": 1, "and": 2, "not": 3, "+": 5, "-": 5, "*": 6, "/": 6, "negate": 7} | dict.fromkeys(
    _PREDICATES, 4
)
_ATOM_PRECEDENCE = 8


def quote_text(text: str, quote: str = "'") -> str:
    return quote + text.replace(quote, quote * 2) + quote


def render_name(name: str, scope: str = "") -> str:
    text = name if _BARE_NAME.fullmatch(name) and name.lower() not in KEYWORDS else quote_text(name, '"')
    return f"{render_name(scope)}.{text}" if scope else text


def render_text(node: Node) -> str:
    op, value = node.op, node.value
    if op == "name":
        return render_name(str(value), node.scope)
    if op == "date":
        return f"date '{value}'"
    if not node.args:
        return (
            quote_text(value) if isinstance(value, str) else "null" if value is None else str(value).lower()
        )
    if op not in _PRECEDENCE:
        texts = list(map(render_text, node.args))
        if op != "case":
            return f"{op}({', '.join(texts)})"
        branches = (f"when {when} then {then}" for when, then in zip(texts[:-1:2], texts[1::2], strict=True))
        return f"case {' '.join(branches)}{'' if node.args[-1].op == 'null' else f' else {texts[-1]}'} end"
    if op == "not" and node.args[0].op in ("is null", "is missing"):
        return f"{render_text(node.args[0]).removesuffix('null')}not null"
    precedence = _PRECEDENCE[op]
    is_left_associative = op in ("+", "-", "*", "/")
    first = _render_operand(node.args[0], precedence + (not is_left_associative))
    others = [_render_operand(argument, precedence + 1) for argument in node.args[1:]]
    match op:
        case "not":
            return f"not {first}"
        case "negate":
            return f"-{first}"
        case "is null" | "is missing":
            return f"{first} is null"
        case "in" | "not in":
            return f"{first} {op} ({', '.join(others)})"
        case "between":
            return f"{first} between {others[0]} and {others[1]}"
    return f" {op} ".join([first, *others])


def _render_operand(node: Node, min_precedence: int) -> str:
    text = render_text(node)
    return text if _PRECEDENCE.get(node.op, _ATOM_PRECEDENCE) >= min_precedence else f"({text})"

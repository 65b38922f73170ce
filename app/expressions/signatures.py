"""The keywords and functions of the language, and the arguments that each function takes."""

from typing import Literal, NamedTuple

# "null" is the type of the literal null, which converts to every other type.
type ValueType = Literal["number", "boolean", "date", "text", "null"]

KEYWORDS = frozenset(
    {
        "and",
        "or",
        "not",
        "in",
        "between",
        "is",
        "null",
        "true",
        "false",
        "case",
        "when",
        "then",
        "else",
        "end",
    }
)
_MAX_ARGUMENTS = 100


class Signature(NamedTuple):
    parameters: str  # as shown in errors
    min_count: int
    max_count: int
    argument_type: ValueType | None  # None: the arguments and the result share a type. Else it gives a number


SIGNATURES = frozendict(
    abs=Signature("number", 1, 1, "number"),
    round=Signature("number, optional decimals", 1, 2, "number"),
    floor=Signature("number", 1, 1, "number"),
    ceil=Signature("number", 1, 1, "number"),
    least=Signature("value, value, ...", 2, _MAX_ARGUMENTS, None),
    greatest=Signature("value, value, ...", 2, _MAX_ARGUMENTS, None),
    coalesce=Signature("value, value, ...", 2, _MAX_ARGUMENTS, None),
    ln=Signature("number", 1, 1, "number"),
    exp=Signature("number", 1, 1, "number"),
    power=Signature("base, exponent", 2, 2, "number"),
    days_between=Signature("earlier, later", 2, 2, "date"),
    months_between=Signature("earlier, later", 2, 2, "date"),
    years_between=Signature("earlier, later", 2, 2, "date"),
    annuity=Signature("principal, annual_percent, months", 3, 3, "number"),
)
FUNCTION_NAMES = tuple(SIGNATURES)

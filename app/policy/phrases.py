"""The default wording of reasons. Applicants read it, and replays compare it: a change needs a new policy format."""

import math
import re
from typing import Literal

from app.schema.directions import Direction
from app.schema.fields import Field

# Why a rule could not use a value.
UnusableCause = Literal["blank", "special", "unrecognised"]

UNKNOWN_BORROWER_TEXT = "Your history with us could not be checked, as no customer reference was provided"
MISSING_VALUE_TEXT = "Information that we need was not provided"

_UNUSABLE_PREDICATES: dict[UnusableCause, str] = {
    "blank": "not provided",
    "special": "not available",
    "unrecognised": "not recognised",
}
_AFTER_HEAD_NOUN = re.compile(r"\s(?:of|in|on|at|to|for|per|since|with|from|over|last|past)\s|\s*[(,:]")
_PLURAL_ENDING = re.compile(r"[a-z]{2}[^isu\W\d]s$")


def _is_plural(title: str) -> bool:
    """Return True for "Enquiries in 6 months", and False for "Number of enquiries" or "Marital status"."""
    return bool(_PLURAL_ENDING.search(_AFTER_HEAD_NOUN.split(title.lower(), maxsplit=1)[0]))


def _format_statement(field: Field, predicate: str) -> str:
    return f"{field.title} {'are' if _is_plural(field.title) else 'is'} {predicate}"


def describe_unusable_value(field: Field, cause: UnusableCause) -> str:
    if cause == "blank" and field.derivation is not None:
        return f"{field.title} could not be calculated"
    return f"{field.title} {'were' if _is_plural(field.title) else 'was'} {_UNUSABLE_PREDICATES[cause]}"


def describe_unchecked_rule(reason: str) -> str:
    return f"Could not be checked: {reason}"


def describe_implausible_value(field: Field) -> str:
    return _format_statement(field, "outside the range that we can assess")


def describe_adverse_value(field: Field, direction: Direction | None, value: float) -> str:
    """Describe how `value`, as the normaliser encodes it, lowered the score."""
    if math.isnan(value):
        return describe_unusable_value(field, "blank")
    if value in field.special:
        return describe_unusable_value(field, "special")
    if value in (no_and_yes := (0, 1) if field.flag else field.yes_no_codes or ()):
        return f'The answer for "{field.title}" is {("no", "yes")[no_and_yes.index(int(value))]}'
    if field.type == "category":
        is_known = 0 <= value < len(field.levels)
        predicate = "in a category with higher risk" if is_known else "not in a category that we can assess"
        return _format_statement(field, predicate)
    return _format_statement(field, _describe_amount(field, direction, value))


def _describe_amount(field: Field, direction: Direction | None, value: float) -> str:
    if direction is None:
        if field.typical is not None and value != field.typical:
            return "too low" if value < field.typical else "too high"
    elif direction.shape == "valley" and direction.turn is not None:
        return "too low" if value < direction.turn else "too high"
    elif direction.shape != "peak":
        return "too high" if direction.shape == "increasing" else "too low"
    return "in a range with higher risk"


def list_wording_edges(field: Field, direction: Direction | None) -> list[float]:
    """Return the ascending left edges of the intervals within which `describe_adverse_value` is constant."""
    if field.type == "category":
        return sorted({-math.inf, 0, len(field.levels), *(field.yes_no_codes or ())})
    pivot = field.typical if direction is None else direction.turn
    values = [*field.special, *((0, 1) if field.flag else ()), *(() if pivot is None else (pivot,))]
    return sorted({-math.inf, *values, *(math.nextafter(value, math.inf) for value in values)})

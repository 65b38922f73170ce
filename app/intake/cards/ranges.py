"""Parsing the text of one numeric bin, such as `<25`, `25-40`, `40+` or `[25, 40)`."""

import math
import re
from typing import NamedTuple

from app.schema.parsing import DecimalMark, fold_text, parse_number_candidates

_INFINITY = re.compile(r"([-+]?) ?(?:inf|infinity|∞)")
_SYMBOLS = {"≤": "<=", "≥": ">=", "=<": "<=", "=>": ">=", "–": "-", "—": "-"}
_INTERVAL = re.compile(r"([\[(\]]) ?(.+?) ?([\[\])])")
_VARIABLE = r"(?:[a-z_][\w ]*?|\.\.\.)"
# Each pattern, with whether its low and its high bound are inclusive.
_ONE_SIDED_PATTERNS = tuple(
    (re.compile(pattern), is_low, is_inclusive)
    for pattern, is_low, is_inclusive in (
        (
            r"(?:(?:x ?)?<=|up to|at most) ?(.+)|(.+) (?:or|and) (?:less|fewer|lower|younger|under|below)",
            False,
            True,
        ),
        (r"(?:(?:x ?)?<|under|below|(?:less|fewer) than) ?(.+)", False, False),
        (r"(?:(?:x ?)?>=|at least) ?(.+)|(.+?) ?(?:\+|plus)", True, True),
        (r"(.+?) ?(?:or|and) (?:more|higher|greater|older|over|above|up)", True, True),
        (r"(?:(?:x ?)?>|over|above|(?:more|greater) than) ?(.+)", True, False),
    )
)
_CHAINED = re.compile(rf"(.+?) ?<(=?) ?{_VARIABLE} ?<(=?) ?(.+)")
_RANGE_SEPARATOR = re.compile(r"-|\.\.+| to | and |&")


class Bound(NamedTuple):
    text: str
    is_inclusive: bool | None  # None for the bounds of `25-40`, which its neighbours settle


class RangeText(NamedTuple):
    low: Bound
    high: Bound


_NO_LOW, _NO_HIGH = Bound("-inf", False), Bound("inf", False)


def parse_bound_candidates(text: str) -> dict[DecimalMark, float]:
    """Return the value of a bound under each decimal mark with which it parses."""
    text = text.strip()
    if infinity := _INFINITY.fullmatch(text):
        return dict.fromkeys((".", ","), -math.inf if infinity[1] == "-" else math.inf)
    if text.endswith(("-", ")")):  # accounting notations for a negative, which a range could also end in
        return {}
    return {mark: value for mark, value in parse_number_candidates(text).items() if math.isfinite(value)}


def _parse_one_sided(text: str) -> RangeText | None:
    for pattern, is_low, is_inclusive in _ONE_SIDED_PATTERNS:
        if (match := pattern.fullmatch(text)) and parse_bound_candidates(
            number := match[match.lastindex or 1]
        ):
            bound = Bound(number, is_inclusive)
            return RangeText(bound, _NO_HIGH) if is_low else RangeText(_NO_LOW, bound)
    return None


def _parse_bound(text: str, *, is_low: bool) -> Bound | None:
    """Parse one side of `25-40` or of `>25 and <=40`."""
    if parse_bound_candidates(text):
        return Bound(text, None)
    one_sided = _parse_one_sided(text)
    bound = one_sided and (one_sided.low if is_low else one_sided.high)
    return None if bound in (_NO_LOW, _NO_HIGH) else bound


def list_range_candidates(text: str) -> list[RangeText]:
    """Return each range that `text` can mean."""
    text = fold_text(text)
    for symbol, replacement in _SYMBOLS.items():
        text = text.replace(symbol, replacement)
    candidates = []
    if interval := _INTERVAL.fullmatch(text):
        opening, content, closing = interval.groups()
        separator = next((separator for separator in (";", ", ", ",") if separator in content), "-")
        candidates = [
            RangeText(
                Bound(content[: match.start()], opening == "["), Bound(content[match.end() :], closing == "]")
            )
            for match in re.finditer(separator, content)
        ]
    elif chained := _CHAINED.fullmatch(text):
        candidates = [RangeText(Bound(chained[1], bool(chained[2])), Bound(chained[4], bool(chained[3])))]
    elif one_sided := _parse_one_sided(text):
        candidates = [one_sided]
    else:
        for match in _RANGE_SEPARATOR.finditer(text):
            low = _parse_bound(text[: match.start()].strip(), is_low=True)
            high = _parse_bound(text[match.end() :].strip(), is_low=False)
            candidates += [RangeText(low, high)] if low and high else []
    return [
        candidate
        for candidate in candidates
        if all(parse_bound_candidates(bound.text) for bound in candidate)
    ]

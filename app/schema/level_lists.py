"""The text of a bin that lists levels, as a points card writes and reads it."""

import re
from collections.abc import Sequence

from app.schema.parsing import MISSING_TOKENS, fold_text, parse_date_candidates

MISSING_KEYWORDS = MISSING_TOKENS | {"missing", "missing value", "missing values", "blank", "empty"}
OTHER_KEYWORDS = frozenset(
    {"other", "others", "all other", "all others", "any other", "any other value", "else", "otherwise"}
    | {"other values", "all other values", "anything else", "everything else", "all else"}
)
BASE_KEYWORDS = frozenset({"base points", "basepoints", "base score", "intercept", "constant"})
_RESERVED_WORDS = MISSING_KEYWORDS | OTHER_KEYWORDS | BASE_KEYWORDS | {"true", "false"}
_PLAIN_LEVEL = re.compile(r"[^\W\d_][\w ./&'-]*")
_DAY_AND_MONTH = re.compile(r"\d\d?[-./ ]+[a-z]{3,4}\.?|[a-z]{3,4}[-./ ]+\d\d?")
# A quoted level, or text up to the next separator that is not inside an interval's brackets.
_ITEM = re.compile(
    r'"((?:[^"]|"")*)"\s*(?:[,;]\s*|$)|([\[(\]][^\[\]()]*[\[\])]|.+?)\s*(?:[,;]\s+|$)', re.DOTALL
)


def is_date_text(text: str) -> bool:
    """Return whether `text` is a date, with or without a year, as a spreadsheet displays one."""
    key = fold_text(text)
    dated_text = f"{key.rstrip('.')} 2000" if _DAY_AND_MONTH.fullmatch(key) else key
    return not key.isdigit() and any(day > 0 for day in parse_date_candidates(dated_text).values())


def quote_level(level: str) -> str:
    return '"' + level.replace('"', '""') + '"'


def format_level_list(levels: Sequence[str]) -> str:
    """Join `levels`, quoted unless there is one, which neither a card's reader nor a spreadsheet could misread."""
    return ", ".join(
        level
        if len(levels) == 1
        and _PLAIN_LEVEL.fullmatch(level)
        and fold_text(level) not in _RESERVED_WORDS
        and not re.search(r"\d", level.partition(" ")[2])
        and not is_date_text(level)
        else quote_level(level)
        for level in levels
    )


def split_level_list(text: str) -> list[tuple[str, bool]]:
    """Return each item of `text`, and whether it was quoted."""
    return [
        (match[2], False) if match[1] is None else (match[1].replace('""', '"'), True)
        for match in _ITEM.finditer(text)
    ]

"""Parsing a calendar period, such as "Q4 2023", as the date of its first day."""

import re
from datetime import date

from app.schema.parsing import DateOrder, fold_text, parse_date

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_MONTHS_BY_KIND = {"q": 3, "t": 3, "h": 6, "s": 6, "m": 1}  # t: trimester; s: semester
_PERIOD_PATTERNS = tuple(
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:fy ?)?{_YEAR}[-/_. ]?(?P<kind>[qthsmw])(?P<number>\d\d?)",
        rf"(?P<kind>[qthsmw])(?P<number>\d\d?)[-/_. ](?:fy ?)?{_YEAR}",
        rf"(?P<number>\d)(?P<kind>[qh])[-/_. ]?{_YEAR}",
        r"(?P<kind>q)(?P<number>\d)(?:[-/' ]| ?fy| ')(?P<year>\d\d)",
        r"(?P<number>\d)(?P<kind>q)[-/' ]?(?P<year>\d\d)",
        r"(?:fy)?(?P<year>\d\d)[-/ ]?(?P<kind>q)(?P<number>\d)",
        r"fy ?(?P<year>(?:19|20)?\d\d)",
    )
)


def _parse_period(text: str) -> date | None:
    key = fold_text(text)
    match = next(filter(None, (pattern.fullmatch(key) for pattern in _PERIOD_PATTERNS)), None)
    if match is None:
        return None
    parts, year = match.groupdict(), int(match["year"])
    year += 0 if year > 99 else 2000 if year < 50 else 1900
    kind, number = parts.get("kind", "m"), int(parts.get("number", 1))
    try:
        if kind == "w":
            return date.fromisocalendar(year, number, 1)
        return date(year, (number - 1) * _MONTHS_BY_KIND[kind] + 1, 1)
    except ValueError:
        return None


def parse_iso_date(text: str) -> float | None:
    """Return the ordinal of a valid YYYY-MM-DD, or else None."""
    try:
        return float(date.fromisoformat(text).toordinal()) if _ISO_DATE.fullmatch(text) else None
    except ValueError:
        return None


def parse_date_or_period(text: str, order: DateOrder | None = None) -> float:
    """Return the ordinal of a period's first day, or else the result of `parse_date`."""
    if ordinal := parse_iso_date(text):  # the usual form, which needs none of the slower patterns
        return ordinal
    first_day = _parse_period(text)
    return float(first_day.toordinal()) if first_day else parse_date(text, order)

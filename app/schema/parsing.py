"""Parsing names, levels, numbers and dates from text, one value at a time."""

import math
import re
import unicodedata
from collections.abc import Iterable
from datetime import date
from typing import Literal

DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "(null)", "<null>", "#null!", "\\n"}
    | {"(blank)", "?", "-", "--", "–", "—", "."}
)
# The added tokens are valid levels of a category, but mean missing in a number or a date.
MISSING_NUMBER_TOKENS = MISSING_TOKENS | {"none", "missing", "unknown", "not available", "nat"}
TRUE_TOKENS = frozenset({"yes", "y", "true", "t", "1", "oui", "vrai", "ja", "wahr", "si", "sim", "verdadero"})
FALSE_TOKENS = frozenset(
    {"no", "n", "false", "f", "0", "non", "faux", "nein", "falsch", "nee", "nao", "falso"}
)

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
_INTEGER = re.compile(r"(-?(?:0|[1-9]\d*))(?:\.0+|,(?!000$)0+)")
_DECIMAL_COMMA = re.compile(r"-?\d+,(\d\d?|\d{4,})")
_EXPONENT = re.compile(r"-?\d(\.\d+)?e[-+]\d\d")

_CURRENCY_CODES = (
    "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|ron|rub|try|brl|mxn|zar|ngn|kes"
)
_CURRENCY = rf"(?:(?:us|ca|au|nz|hk|nt|[acrs])?\$|[£¥€₹₽₩₺₦₱₪₫₴฿]|{_CURRENCY_CODES}|sgd|hkd|aed|idr|php|kr\.?|zł|rs\.?)"
_FORMATTED_NUMBER = re.compile(
    rf"(?P<leading_sign>[-+]?) ?(?:{_CURRENCY} ?)?(?P<sign>[-+]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*[\d.])?)"
    rf"(?P<exponent>e[-+]?\d+)?(?P<trailing_sign>-?) ?(?:%|{_CURRENCY})?",
    re.ASCII,
)
# Thousands in threes or, as in India, in twos before the last three.
_GROUPED_DIGITS = (
    r"[1-9]\d{{0,2}}(?:(?P<separator>[{0}' ])\d{{3}}(?:(?P=separator)\d{{3}})*|(?:,\d\d)+,\d{{3}})"
)
_NUMBER_BY_DECIMAL_MARK: dict[DecimalMark, re.Pattern[str]] = {
    ".": re.compile(rf"(?P<integer>\d*|{_GROUPED_DIGITS.format(',')})(?:\.(?P<fraction>\d*))?"),
    ",": re.compile(rf"(?P<integer>\d*|{_GROUPED_DIGITS.format('.')})(?:,(?P<fraction>\d+))?"),
}

_MONTH_NAMES = (
    "january janvier januar enero",
    "february fevrier februar febrero",
    "march mars marz marzo",
    "april avril abril",
    "may mai mayo",
    "june juin juni junio",
    "july juillet juli julio",
    "august aout agosto",
    "september septembre septiembre",
    "october octobre oktober octubre",
    "november novembre noviembre",
    "december decembre dezember diciembre",
)
_TIME = re.compile(
    r"(?:t|,? |:)\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d(?::?\d\d)?)?$"
)
_DATE_PATTERNS = tuple(
    re.compile(pattern.replace("~", "[-/., ]{0,2}").replace("_", "[-/.] ?"), re.ASCII)
    for pattern in (
        r"(?P<y>\d{4})_(?P<m>\d\d?)(?:_(?P<d>\d\d?))?",
        r"(?P<y>(?:19|20)\d\d)(?:(?P<m>\d\d)(?P<d>\d\d)?)?(?:\.0+)?",
        r"(?P<m>\d\d?)[-/](?P<y>\d{4})",
        r"(?:(?P<d>\d\d?)(?:st|nd|rd|th)?~)?(?P<m>[a-z]{3,10})~(?P<y>\d{4}|\d\d)",
        r"(?P<m>[a-z]{3,10})~(?P<d>\d\d?)(?:st|nd|rd|th)?[-/., ]{1,2}(?P<y>\d{4}|\d\d)",
        r"(?P<y>\d{4})~(?P<m>[a-z]{3,10})(?:~(?P<d>\d\d?))?",
    )
)
_AMBIGUOUS_DATE = re.compile(r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)", re.ASCII)
_SERIAL_DAY = re.compile(r"([1-7]\d{4})(?:[.,]\d+)?", re.ASCII)
_SPREADSHEET_EPOCH = date(1899, 12, 30).toordinal()


class ValueParseError(ValueError):
    """The value cannot be parsed. The message gives the cause, and never quotes the value."""


class AmbiguousValueError(ValueParseError):
    """The value has two interpretations, and no format selects one."""


def fold_text(text: str) -> str:
    """Return `text` in lower case, without accents, invisible characters or repeated spaces."""
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
        text = "".join(
            character for character in _INVISIBLE.sub("", decomposed) if not "\u0300" <= character <= "\u036f"
        )
        text = text.replace("’", "'").replace("−", "-")
    return " ".join(text.lower().split())


def normalise_name(name: str) -> str:
    return "_".join(fold_text(name).replace("_", " ").split())


def _build_level_key(text: str) -> str:
    key = fold_text(text)
    if key.startswith('="') and key.endswith('"'):  # the spreadsheet formula that preserves leading zeros
        key = key[2:-1].strip()
    if not key[-1:].isdigit():
        return key
    if integer_match := _INTEGER.fullmatch(key):
        return integer_match[1]
    if _EXPONENT.fullmatch(key) and float(key).is_integer():
        return str(int(float(key)))
    return key.replace(",", ".") if _DECIMAL_COMMA.fullmatch(key) else key


def normalise_level(text: str, missing_tokens: frozenset[str] = MISSING_TOKENS) -> str | None:
    """Return the key that all spellings of one level share, or None if it is one of `missing_tokens`."""
    key = _build_level_key(text)
    return None if key in missing_tokens else key


def build_missing_tokens(missing_values: Iterable[str] | None) -> frozenset[str]:
    """Return the level keys of `missing_values`, or the defaults if it is None. Empty text is always missing."""
    return (
        MISSING_TOKENS if missing_values is None else frozenset({"", *map(_build_level_key, missing_values)})
    )


def exclude_from_missing_tokens(values: Iterable[str]) -> frozenset[str]:
    """Return the default missing tokens without `values`, which the user named as levels."""
    return MISSING_TOKENS.difference(map(_build_level_key, values)) | {""}


def parse_number_candidates(text: str, unit: str = "") -> dict[DecimalMark, float]:
    """Return the value of `text` under each decimal mark with which it parses."""
    key = fold_text(text)
    if key in MISSING_NUMBER_TOKENS:
        return {".": math.nan, ",": math.nan}
    if unit:
        singular = fold_text(unit).removesuffix("s")
        key = key.removesuffix(singular + "s").removesuffix(singular).rstrip()
    is_bracketed = key.startswith("(") and key.endswith(")")  # accounting notation for a negative
    match = _FORMATTED_NUMBER.fullmatch(key[1:-1].strip() if is_bracketed else key)
    if not match:
        return {}
    sign = "-" * is_bracketed + match["leading_sign"] + match["sign"] + match["trailing_sign"]
    if len(sign) > 1:
        return {}
    candidates = {}
    for mark, pattern in _NUMBER_BY_DECIMAL_MARK.items():
        parts = pattern.fullmatch(match["digits"])
        if parts and mark not in parts["integer"] and not (match["exponent"] and parts["separator"]):
            integer_digits = "".join(filter(str.isdigit, parts["integer"]))
            candidates[mark] = float(
                f"{sign}0{integer_digits}.{parts['fraction'] or ''}{match['exponent'] or ''}"
            )
    return candidates


def parse_number(text: str, decimal: DecimalMark | None = None, unit: str = "") -> float:
    """Return the number, or NaN if `text` means missing. `decimal` applies only if `text` is ambiguous."""
    candidates = parse_number_candidates(text, unit)
    if not candidates:
        raise ValueParseError("must be a number")
    if decimal is not None and decimal in candidates:
        return candidates[decimal]
    first, *others = candidates.values()
    if others and others[0] != first and not math.isnan(first):
        raise AmbiguousValueError("is ambiguous, as its point or comma may mark either thousands or decimals")
    return first


def _build_date_ordinal(year: str, month: str, day: str) -> float | None:
    if month.isalpha():
        months = [
            number
            for number, names in enumerate(_MONTH_NAMES, start=1)
            if any(name.startswith(month) for name in names.split())
        ]
        month = str(months[0]) if len(months) == 1 else "0"
    century = 0 if len(year) == 4 else 2000 if int(year) < 50 else 1900
    try:
        return float(date(century + int(year), int(month), int(day)).toordinal())
    except ValueError:
        return None


def parse_date_candidates(text: str) -> dict[DateOrder | None, float]:
    """Return the ordinal of `text` under each order in which it parses; the key is None if the order is explicit."""
    key = _TIME.sub("", fold_text(text))
    if key in MISSING_NUMBER_TOKENS:
        return {None: math.nan}
    ordinals: dict[DateOrder | None, float | None] = {}
    if numbers := _AMBIGUOUS_DATE.fullmatch(key):
        first, second, third = numbers.groups()
        ordinals = {
            "dmy": _build_date_ordinal(third, second, first),
            "mdy": _build_date_ordinal(third, first, second),
        }
        if len(first) == len(third) == 2:
            ordinals["ymd"] = _build_date_ordinal(first, second, third)
    elif serial := _SERIAL_DAY.fullmatch(key):
        ordinals = {None: float(_SPREADSHEET_EPOCH + int(serial[1]))}
    elif match := next(filter(None, (pattern.fullmatch(key) for pattern in _DATE_PATTERNS)), None):
        ordinals = {
            None: _build_date_ordinal(match["y"], match["m"] or "1", match.groupdict().get("d") or "1")
        }
    return {order: day for order, day in ordinals.items() if day is not None}


def parse_date(text: str, order: DateOrder | None = None) -> float:
    """Return the date's ordinal, or NaN if `text` means missing. `order` applies only if `text` is ambiguous."""
    candidates = parse_date_candidates(text)
    if not candidates:
        raise ValueParseError("must be a date such as 2027-01-31")
    if order in candidates:
        return candidates[order]
    ordinals = set(candidates.values())
    if len(ordinals) > 1:
        raise AmbiguousValueError("is ambiguous, as its day and month may be in either order")
    return ordinals.pop()

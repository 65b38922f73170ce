"""Parsing ordered text as a number: a duration ("3yrs 8mon"), a bound ("10+ years", "3+") or a range of durations."""

import re
from typing import NamedTuple

from app.schema.parsing import ValueParseError, fold_text

DAYS_BY_UNIT = {"years": 365.25, "months": 365.25 / 12, "weeks": 7.0, "days": 1.0}
_SPELLINGS_BY_UNIT = {
    "years": "y yr yrs year years an ans annee annees jahr jahre jahren ano anos",
    "months": "m mo mos mon mons mth mths month months mois monat monate monaten mes meses",
    "weeks": "w wk wks week weeks semaine semaines woche wochen semana semanas",
    "days": "d day days jour jours tag tage tagen dia dias",
}
_UNIT_BY_SPELLING = {
    spelling: unit for unit, spellings in _SPELLINGS_BY_UNIT.items() for spelling in spellings.split()
}
# An exclusive bound is the nearest whole number that satisfies it.
_OFFSET_BY_PREFIX = {
    "<=": 0, "≤": 0, "up to": 0, ">=": 0, "≥": 0, "at least": 0,
    "<": -1, "less than": -1, "under": -1, ">": 1, "more than": 1, "over": 1,
}  # fmt: skip
_MAX_TEXT_LENGTH = 60
_AMOUNT = r"\d{1,9}(?:[.,]\d\d?)?"
_ORDINAL = re.compile(
    rf"(?P<prefix>{'|'.join(_OFFSET_BY_PREFIX)})? ?(?P<amount>{_AMOUNT})"
    rf"(?P<range> ?(?:-|–|to) ?{_AMOUNT})?(?P<plus> ?\+| or more)?"
    rf"(?: ?(?P<unit>[a-z]+)\.?(?P<terms>(?:,? ?(?:and |et |und |y )?{_AMOUNT} ?[a-z]+\.?)*))?"
    r"(?P<suffix> ?\+| or more| or less)?",
    re.ASCII,
)
_TERM = re.compile(rf"({_AMOUNT}) ?([a-z]+)", re.ASCII)


class OrdinalTerm(NamedTuple):
    amount: float
    unit: str  # a key of `DAYS_BY_UNIT`, or "" for a count


def get_duration_unit(spelling: str) -> str | None:
    """Return the key of `DAYS_BY_UNIT` that `spelling` stands for."""
    return _UNIT_BY_SPELLING.get(fold_text(spelling))


def split_ordinal(text: str) -> list[OrdinalTerm]:
    """Return the terms whose sum is `text`. The list is empty for a plain number and for any other text."""
    match = _ORDINAL.fullmatch(fold_text(text)) if len(text) <= _MAX_TEXT_LENGTH else None
    if not match:
        return []
    amount, offset = float(match["amount"].replace(",", ".")), _OFFSET_BY_PREFIX.get(match["prefix"], 0)
    if offset and (not amount.is_integer() or match["range"]):
        return []
    if not match["unit"]:
        is_bound = (match["prefix"] or match["plus"] or match["suffix"]) and not match["range"]
        return [OrdinalTerm(amount + offset, "")] if is_bound else []
    terms = [OrdinalTerm(amount, _UNIT_BY_SPELLING.get(match["unit"], ""))] + [
        OrdinalTerm(float(digits.replace(",", ".")), _UNIT_BY_SPELLING.get(spelling, ""))
        for digits, spelling in _TERM.findall(match["terms"])
    ]
    units = {term.unit for term in terms}
    if "" in units or len(units) < len(terms):
        return []
    return [*terms[:-1], OrdinalTerm(terms[-1].amount + offset, terms[-1].unit)]


def parse_ordinal(text: str, unit: str) -> float | None:
    """Return `text` as a number of `unit`, or None if it is not a duration or a bound. A range is its lower end."""
    terms, target_unit = split_ordinal(text), get_duration_unit(unit)
    if not terms:
        return None
    if not terms[0].unit:
        return terms[0].amount
    if target_unit is None:
        raise ValueParseError("must be a number, not a duration")
    return round(sum(term.amount * DAYS_BY_UNIT[term.unit] for term in terms) / DAYS_BY_UNIT[target_unit], 6)

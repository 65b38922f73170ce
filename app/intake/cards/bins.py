"""Interpreting the rows of one field of a points card as ranges or as levels."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from app.features.labels import UNSEEN_LABEL
from app.intake.cards.number_bins import Range, build_number_bins
from app.intake.cards.ranges import list_range_candidates, parse_bound_candidates
from app.intake.cards.schemas import CardField, CardRow, CategoryBins
from app.schema.fields import FieldType
from app.schema.level_lists import (
    MISSING_KEYWORDS,
    OTHER_KEYWORDS,
    is_date_text,
    quote_level,
    split_level_list,
)
from app.schema.parsing import MISSING_NUMBER_TOKENS, DecimalMark, fold_text, normalise_level
from app.schema.validation import sanitise_name

_SPECIAL_PREFIX = re.compile(r"special(?: codes?| values?)?:? ?(?=[-+\d])")
_RANGE_SHAPE = re.compile(
    r"^[<>≤≥]|[<>≤≥]=? ?-?\d|^\W*\d[\d.,]* ?\w? ?(?:[-–]|to|or) ?\W?\d|\d ?\+|^[\[(]-?\d"
    r"|^(?:under|below|over|above|\w+ than|up to|at least|at most|from|between|low ?-) ?\W?\d"
    r"|^\W*\d.*(?: (?:or|and) (?:more|less|fewer|higher|lower|over|under|above|below|up)|plus|- ?high)$"
)
_OR_MISSING = re.compile(r"(?: or | ?/ ?)(?=missing$)|(?<=^missing)(?: or | ?/ ?)", re.IGNORECASE)
_POSSIBLE_SEPARATOR = re.compile(r" or |[/|\n]")  # also common inside one level
# As `models card` writes a range: the comma separates, and no decimal ends in a zero.
_CANONICAL_INTERVAL = re.compile(r"[\[(]-?(?:inf|\d+(?:\.\d*[1-9])?), -?(?:inf|\d+(?:\.\d*[1-9])?)[\])]")
_RANGE_HINT = "write a range such as <25, [25, 40) or 40+, without units"


class _Item(NamedTuple):
    """One of the comma-separated parts of a row's bin."""

    row: CardRow
    text: str
    is_quoted: bool

    @property
    def key(self) -> str:
        """The text to compare with keywords and numbers, which a quoted level never is."""
        return quote_level(self.text) if self.is_quoted else fold_text(self.text)

    @property
    def is_range(self) -> bool:
        return bool(list_range_candidates(self.key))

    @property
    def single_value_text(self) -> str:
        return _SPECIAL_PREFIX.sub("", self.key).removeprefix("=")


def _split_rows(rows: Iterable[CardRow], *, is_exported: bool = False) -> list[_Item]:
    return [
        _Item(row, *item)
        for row in rows
        for item in split_level_list(row.bin if is_exported else _OR_MISSING.sub(", ", row.bin))
    ]


def find_decimal_marks(rows: Iterable[CardRow]) -> set[DecimalMark]:
    """Return the decimal marks that the bounds of the ranges in `rows` show."""
    marks: set[DecimalMark] = set()
    for item in _split_rows(rows):
        if len(candidates := list_range_candidates(item.key)) == 1:
            for bound in candidates[0]:
                values = parse_bound_candidates(bound.text)
                marks.update(values if len(values) == 1 else ())
    return marks


def _parse_number(item: _Item, text: str, decimal: DecimalMark | None) -> float:
    values = parse_bound_candidates(text)
    decimal = decimal or ("." if _CANONICAL_INTERVAL.fullmatch(item.key) else None)
    if decimal in values:
        return values[decimal]
    if len(set(values.values())) > 1:
        raise item.row.build_error(
            f"is ambiguous: the mark in {text.strip()} may be for thousands or for decimals; "
            "write it without a thousands separator, or pass --decimal"
        )
    return next(iter(values.values()))


def _check_not_list(item: _Item, decimal: DecimalMark | None) -> None:
    values = parse_bound_candidates(item.single_value_text)
    if "," in item.text and not item.is_quoted and decimal not in values:
        raise item.row.build_error(
            "may be one value or several; write a space after each comma between values, "
            "or double quotes around a level that contains a comma"
        )


def _check_not_date(item: _Item) -> None:
    if not item.is_quoted and not parse_bound_candidates(item.key) and is_date_text(item.text):
        raise item.row.build_error(
            "is a date, which is what a spreadsheet makes of a range such as 1-5; write the range as "
            "'1 to 5' or [1, 5], or a level in double quotes"
        )


def _parse_range(item: _Item, decimal: DecimalMark | None) -> Range:
    candidates = list_range_candidates(item.key)
    if not candidates:
        if not parse_bound_candidates(item.single_value_text):
            raise item.row.build_error(
                f"is not a number or a range, as the field's other rows are; {_RANGE_HINT}, "
                "or put every level of the field in double quotes"
            )
        _check_not_list(item, decimal)
        value = _parse_number(item, item.single_value_text, decimal)
        return Range(item.row, value, value, True, True)
    if len(candidates) > 1:
        raise item.row.build_error("is ambiguous; write a space after the comma between the bounds")
    low, high = candidates[0]
    low_value, high_value = (_parse_number(item, bound.text, decimal) for bound in (low, high))
    if low_value == high_value and False not in (low.is_inclusive, high.is_inclusive):
        return Range(item.row, low_value, high_value, True, True)
    if low_value >= high_value:
        raise item.row.build_error("is empty; write the lower bound first")
    return Range(item.row, low_value, high_value, low.is_inclusive, high.is_inclusive)


def _find_keyword_points(items: Sequence[_Item]) -> float | None:
    if duplicate := next((item for item in items if item.row != items[0].row), None):
        raise duplicate.row.build_error(
            f"repeats row {items[0].row.number}; delete one of them, or put a level of that name in double quotes"
        )
    return items[0].row.points if items else None


def _group_levels(items: Sequence[_Item]) -> tuple[tuple[tuple[str, ...], float], ...]:
    rows_by_key: dict[str | None, CardRow] = {}
    levels_by_row: dict[CardRow, list[str]] = {}
    for item in items:
        if (key := normalise_level(item.text, frozenset({""}))) is None:
            raise item.row.build_error("has an empty level; write missing")
        if key in rows_by_key:
            raise item.row.build_error(
                f"repeats the level '{sanitise_name(item.text)}' of row {rows_by_key[key].number}; list each "
                "level once, in double quotes if it contains a comma"
            )
        rows_by_key[key] = item.row
        levels_by_row.setdefault(item.row, []).append(item.text)
    return tuple((tuple(levels), row.points) for row, levels in levels_by_row.items())


def _check_typed_level(item: _Item, decimal: DecimalMark | None, notes: list[str]) -> None:
    """Raise, or add a note, if an unquoted level may be a range or several levels."""
    if item.is_quoted:
        return
    if _RANGE_SHAPE.search(item.key) or _SPECIAL_PREFIX.match(item.key):
        raise item.row.build_error(f"may be a range or a level; {_RANGE_HINT}, or a level in double quotes")
    if item.key.startswith(("['", '["')):
        raise item.row.build_error("is a list in brackets; write its levels with commas, such as own, rent")
    _check_not_list(item, decimal)
    if _POSSIBLE_SEPARATOR.search(item.text):
        notes.append(
            f"Row {item.row.number}: '{sanitise_name(item.text)}' of {sanitise_name(item.row.field)} was read as "
            "one level. If it is several, separate them with commas."
        )


def _is_exported(rows: Sequence[CardRow]) -> bool:
    """Return whether `models card` wrote these rows for a category. Release 0.1.0 quoted no level."""
    return {UNSEEN_LABEL, "missing"} <= {row.bin for row in rows}


def check_exported_lists(rows: Sequence[CardRow]) -> None:
    """Raise for a comma that release 0.1.0 may have written between levels or inside one."""
    for row in rows if _is_exported(rows) else ():
        items = split_level_list(row.bin)
        if len(items) > 1 and not any(is_quoted for _, is_quoted in items):
            raise row.build_error(
                "may be one level or several; put each level in double quotes, or pass --data to check them"
            )


def parse_card_field(
    rows: Sequence[CardRow], stated_type: FieldType | None, decimal: DecimalMark | None, notes: list[str]
) -> tuple[CardField, list[str]]:
    """Return the field, and which of `missing` and `other` it needs and has no row for."""
    is_exported = _is_exported(rows)  # then `Other` and `<25` are levels
    items = _split_rows(rows, is_exported=is_exported)
    missing_items = [
        item for item in items if (item.row.bin == "missing" if is_exported else item.key in MISSING_KEYWORDS)
    ]
    other_items = [
        item
        for item in items
        if (item.row.bin == UNSEEN_LABEL if is_exported else item.key in OTHER_KEYWORDS)
    ]
    items = [item for item in items if item not in missing_items and item not in other_items]
    if len(rows) == 1:  # it would give every applicant the same points
        raise rows[0].build_error("is the field's only row; check the field's name, or add its other rows")
    if is_exported and not stated_type and items and all(item.is_range for item in items):
        raise items[0].row.build_error(
            f"may be a range or a level; put each level in double quotes, or write other for '{UNSEEN_LABEL}'"
        )
    has_range = not is_exported and any(item.is_range for item in items)
    is_number = stated_type == "number" if stated_type else has_range
    is_guessed = not is_exported and stated_type != "category"
    for item in items if is_number or is_guessed else ():
        if not item.is_range:
            _check_not_date(item)
    if is_number:
        if none_item := next((item for item in items if item.key == "none"), None):
            raise none_item.row.build_error("may mean 0 or a blank; write 0 or missing")
        missing_items += [item for item in items if item.key in MISSING_NUMBER_TOKENS]
    missing_points, other_points = _find_keyword_points(missing_items), _find_keyword_points(other_items)
    min_points = min(row.points for row in rows)
    absent_rows = ["missing"] * (missing_points is None) + ["other"] * (
        other_points is None and not is_number
    )
    missing_points = min_points if missing_points is None else missing_points
    if is_number:
        ranges, codes = list[Range](), list[Range]()
        for item in items:
            if item not in missing_items:
                is_code = _SPECIAL_PREFIX.match(fold_text(item.row.bin))
                (codes if is_code and not item.is_range else ranges).append(_parse_range(item, decimal))
        if not ranges:
            raise rows[0].build_error(f"belongs to a number without a range; {_RANGE_HINT}")
        number_bins = build_number_bins(ranges, codes, other_points, min_points, notes)
        is_percent = any("%" in item.key for item in items)
        return CardField(rows[0].field, number_bins, missing_points, is_percent), absent_rows
    for item in items if is_guessed else ():
        _check_typed_level(item, decimal, notes)
    bins = CategoryBins(_group_levels(items), min_points if other_points is None else other_points)
    return CardField(rows[0].field, bins, missing_points), absent_rows

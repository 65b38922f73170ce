"""Encoding one value of one field as a float of the application matrix.

A number is itself, a date its ordinal, and a category its index in the field's levels.
Missing is NaN. A category that training never saw is UNSEEN_CODE, or an index past the last level.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from app.schema import parsing
from app.schema.fields import BooleanField, Field
from app.schema.ordinals import parse_ordinal
from app.schema.parsing import AmbiguousValueError, DateOrder, DecimalMark, ValueParseError
from app.schema.periods import parse_date_or_period

UNSEEN_CODE = -1.0
MAX_ABSOLUTE_VALUE = 1e18
MAX_TEXT_LENGTH = 10_000
_MAX_CACHED_ORDINALS = 2_000
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class ColumnFormat(NamedTuple):
    """The number and date formats that were detected for one column of a file."""

    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None


UNKNOWN_FORMAT = ColumnFormat()


def check_storable_text(text: str) -> None:
    if "\0" in text:
        raise ValueParseError("must not contain a NUL character")
    if not text.isascii() and _SURROGATE.search(text):
        raise ValueParseError("must be valid Unicode text")


def check_storable(value: object) -> None:
    """Raise `ValueParseError` unless `value` is a scalar that both SQLite and PostgreSQL can store."""
    if isinstance(value, str):
        if len(value) > MAX_TEXT_LENGTH:
            raise ValueParseError(f"must be at most {MAX_TEXT_LENGTH:,} characters long")
        check_storable_text(value)
    elif isinstance(value, int | float):
        if not -MAX_ABSOLUTE_VALUE <= value <= MAX_ABSOLUTE_VALUE:
            raise ValueParseError(f"must be a finite number no larger than {MAX_ABSOLUTE_VALUE:g}")
    elif value is not None:
        raise ValueParseError("must be a single value, not a list or an object")


def _parse_boolean(text: str) -> float:
    key = parsing.normalise_level(text, parsing.MISSING_NUMBER_TOKENS)
    if key is None:
        return math.nan
    if key not in parsing.TRUE_TOKENS and key not in parsing.FALSE_TOKENS:
        raise ValueParseError("must be yes or no (true or false, 1 or 0)")
    return float(key in parsing.TRUE_TOKENS)


class FieldReader:
    def __init__(self, field: Field, extra_levels: Sequence[str] = (), *, is_yes_no: bool = False) -> None:
        """`extra_levels` are those that a policy names, which training may never have seen.

        With `is_yes_no`, every spelling of yes and of no is read, even if training saw only one, or neither.
        """
        self.field = field
        self.is_boolean = isinstance(field, BooleanField)
        self._reads_yes_no = field.flag or is_yes_no
        self._missing_tokens = parsing.build_missing_tokens(field.missing_values)
        # By normalised key, and by the training file's spelling so that most look-ups need no normalising.
        # For an ordinal number, it caches the value of each text that was parsed.
        self.codes: dict[str, float] = {}
        keys = [parsing.normalise_level(level, self._missing_tokens) for level in field.levels]
        for code, (level, key) in enumerate(zip(field.levels, keys, strict=True)):
            self.codes[level] = self.codes[key or level] = float(code)
        if keys and all(key in parsing.TRUE_TOKENS | parsing.FALSE_TOKENS for key in keys):
            for code, key in enumerate(keys):
                for synonym in parsing.TRUE_TOKENS if key in parsing.TRUE_TOKENS else parsing.FALSE_TOKENS:
                    self.codes.setdefault(synonym, float(code))
        amounts_and_units = [key.partition(" ") for key in keys if key]
        if len({unit for _, _, unit in amounts_and_units}) == 1:  # 36 stands for "36 months"
            for code, (amount, _, _) in enumerate(amounts_and_units):
                if amount.isdigit():
                    self.codes.setdefault(amount, float(code))
        next_code = len(field.levels)
        for synonyms in (parsing.FALSE_TOKENS, parsing.TRUE_TOKENS) if is_yes_no else ():
            self.codes = dict.fromkeys(synonyms, float(next_code)) | self.codes
            next_code += 1
        for code, level in enumerate(extra_levels, start=next_code):
            self.codes.setdefault(parsing.normalise_level(level, self._missing_tokens) or level, float(code))

    @property
    def holds_fractions(self) -> bool:
        """Whether the training values were fractions (0.135) that a caller might send as percentages (13.5%)."""
        field = self.field
        if field.percent or field.whole or field.typical is None or field.seen_max is None:
            return False
        return 0 < field.typical < 1 or field.seen_max <= 1

    def read(self, value: object, style: ColumnFormat = UNKNOWN_FORMAT) -> float:
        check_storable(value)
        if value is None:
            return math.nan
        if self.field.type == "category":
            key = parsing.normalise_level(str(value), self._missing_tokens)
            return math.nan if key is None else self.codes.get(key, UNSEEN_CODE)
        if self.field.missing_values and parsing.normalise_level(str(value), self._missing_tokens) is None:
            return math.nan
        if self.field.type == "date":
            return parse_date_or_period(str(value), style.date_order)
        if self.is_boolean:
            return _parse_boolean(str(value))
        if isinstance(value, str | bool):
            return self._parse_number(str(value), style.decimal)
        return float(value)  # type: ignore[arg-type]  # check_storable leaves only numbers

    def _parse_number(self, text: str, decimal: DecimalMark | None) -> float:
        if (
            self._reads_yes_no
            and (key := parsing.fold_text(text)) in parsing.TRUE_TOKENS | parsing.FALSE_TOKENS
        ):
            return float(key in parsing.TRUE_TOKENS)
        if self.field.ordinal and (ordinal := parse_ordinal(text, self.field.unit)) is not None:
            if len(self.codes) < _MAX_CACHED_ORDINALS:
                self.codes[text] = ordinal
            return ordinal
        if "%" in text and self.holds_fractions:
            raise ValueParseError("must be a fraction such as 0.135, as in training, not a percentage")
        try:
            number = parsing.parse_number(text, decimal, self.field.unit)
        except AmbiguousValueError:
            number = parsing.parse_number(text, ".", self.field.unit)
            if "," in text or not self._is_decimal_more_likely(number):
                raise
        except ValueParseError:
            if not self._reads_yes_no:
                raise
            expected = "yes or no (true or false, 1 or 0)" if self.field.flag else "yes, no or a number"
            raise ValueParseError(f"must be {expected}") from None
        if not math.isnan(number):
            check_storable(number)
        return number

    def _is_decimal_more_likely(self, number: float) -> bool:
        """Return whether the training range fits `number` (7.125) better than its thousands reading (7125)."""
        field, magnitude = self.field, abs(number)
        if field.seen_min is None or field.seen_max is None or (field.whole and not number.is_integer()):
            return False
        max_magnitude = max(-field.seen_min, field.seen_max)
        return max_magnitude < 500 * magnitude or abs(field.typical or max_magnitude) < magnitude * math.sqrt(
            1000
        )

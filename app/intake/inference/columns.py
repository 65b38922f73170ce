"""One column of a training file, with its cells parsed as its type."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from app.errors import FieldError, InvalidInput
from app.intake.formats.cell_parsing import parse_distinct_values
from app.intake.rounded_ids import ROUNDED_ID_PATTERN
from app.schema import parsing
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.fields import FieldType, find_yes_no_codes
from app.schema.parsing import (
    FALSE_TOKENS,
    TRUE_TOKENS,
    fold_text,
    normalise_level,
)

HIGH_CARDINALITY_THRESHOLD = 20
_MAX_NORMALISED_LEVELS = 1_000  # above this, counts use the raw text
_MISSING_PATTERN = "(?i)^(?:{})$".format("|".join(map(pl.escape_regex, sorted(parsing.MISSING_TOKENS))))
_UNIX_EPOCH_ORDINAL = 719_163


@dataclass(frozen=True)
class Levels:
    names: tuple[str, ...]  # most frequent first
    codes: FloatArray


def is_boolean_pair(keys: set[str]) -> bool:
    """Return whether `keys` are only spellings of yes and no. A lone T beside Y and N may be a third level."""
    if not (keys <= TRUE_TOKENS | FALSE_TOKENS and keys & TRUE_TOKENS and keys & FALSE_TOKENS):
        return False
    pairs = [pair for pair in ({"y", "n"}, {"t", "f"}, {"1", "0"}) if pair & keys]
    return len(pairs) < 2 or all(pair <= keys for pair in pairs)


def extract_levels(cells: pl.Series, missing_tokens: frozenset[str] = parsing.MISSING_TOKENS) -> Levels:
    """Encode `cells` as levels, each named by its most frequent spelling."""
    counts = dict(cells.drop_nulls().alias("cell").value_counts().iter_rows())
    keys = {text: key for text in counts if (key := normalise_level(text, missing_tokens)) is not None}
    if is_boolean_pair(set(keys.values())):
        keys = {text: str(int(key in TRUE_TOKENS)) for text, key in keys.items()}
    totals: Counter[str] = Counter()
    display_names: dict[str, str] = {}
    for text in sorted(keys, key=lambda text: (-counts[text], text)):
        totals[keys[text]] += counts[text]
        normalised_text = normalise_level(text, missing_tokens) or text
        display_names.setdefault(
            keys[text], " ".join(text.split()) if normalised_text == fold_text(text) else normalised_text
        )
    codes_by_key = {key: code for code, key in enumerate(sorted(totals, key=lambda key: (-totals[key], key)))}
    codes = parse_distinct_values(
        cells, lambda text: float(codes_by_key[keys[text]]) if text in keys else math.nan
    )
    return Levels(tuple(display_names[key] for key in codes_by_key), codes.values)


def normalise_ids(cells: pl.Series) -> pl.Series:
    """Normalise ids for comparison: 1001.0 becomes 1001, and a missing-value token such as NA becomes null.

    An id that was rounded to scientific notation also becomes null.
    """
    ids = cells.str.replace(r"^(\d+)[.,]0+$", "${1}") if cells.str.contains("[.,]0").any() else cells
    is_missing = ids.str.contains(f"{_MISSING_PATTERN}|{ROUNDED_ID_PATTERN}").fill_null(False)
    return ids.set(is_missing, None) if is_missing.any() else ids


@dataclass(frozen=True)
class Column:
    cells: pl.Series
    type: FieldType
    parsed_values: FloatArray | None = None  # for a number or a date
    percent: bool = False
    unit: str = ""
    notes: list[str] = field(default_factory=list)  # shown only if the column is used
    ambiguity: FieldError | None = None  # raised only if the column is used
    # Non-empty cells that are invalid for `type`, excluding ambiguous ones.
    unreadable_indices: IntArray = field(default_factory=lambda: np.empty(0, dtype=np.int64))
    ordinal: bool = False
    missing_tokens: frozenset[str] = parsing.MISSING_TOKENS

    @property
    def unreadable_count(self) -> int:
        return len(self.unreadable_indices)

    @property
    def name(self) -> str:
        return self.cells.name

    @cached_property
    def levels(self) -> Levels:
        return extract_levels(self.cells, self.missing_tokens)

    @property
    def values(self) -> FloatArray:
        return self.levels.codes if self.parsed_values is None else self.parsed_values

    @cached_property
    def is_present(self) -> BoolArray:
        if (
            self.parsed_values is None
            and self.distinct_count > _MAX_NORMALISED_LEVELS
            and self.missing_tokens == parsing.MISSING_TOKENS
        ):  # avoid normalising each id
            return normalise_ids(self.cells).is_not_null().to_numpy()
        return ~np.isnan(self.values)

    @cached_property
    def sorted_values(self) -> FloatArray:
        """The non-missing values in ascending order."""
        return np.sort(self.values[self.is_present])

    @cached_property
    def distinct_count(self) -> int:
        if self.parsed_values is not None:
            return int(np.count_nonzero(np.diff(self.sorted_values))) + bool(len(self.sorted_values))
        spelling_count = self.cells.drop_nulls().n_unique()
        return spelling_count if spelling_count > _MAX_NORMALISED_LEVELS else len(self.levels.names)

    @cached_property
    def is_integer(self) -> bool:
        return self.type == "number" and bool(np.all(self.sorted_values == np.round(self.sorted_values)))

    @property
    def is_yes_no(self) -> bool:
        if self.type != "category" or self.distinct_count > 3:
            return False
        return self.is_yes_or_blank or bool(find_yes_no_codes(self.levels.names))

    @property
    def is_yes_or_blank(self) -> bool:
        """Whether this is an exported checkbox: every cell is yes, 1 or blank."""
        if self.distinct_count != 1 or self.is_present.all():
            return False
        return (
            bool(self.sorted_values[0] == 1)
            if self.type == "number"
            else normalise_level(self.levels.names[0]) in TRUE_TOKENS
        )

    def select_amounts(self, special_codes: tuple[float, ...]) -> FloatArray:
        """Return the non-missing values in ascending order, without `special_codes`."""
        return (
            self.sorted_values[~np.isin(self.sorted_values, special_codes)]
            if special_codes
            else self.sorted_values
        )

    def to_canonical_text(self) -> pl.Series:
        """Return the cells in the canonical text format, which parses back to the same values."""
        values = pl.Series(self.name, self.values, nan_to_null=True)
        if self.type == "number":
            return values.cast(pl.String).str.strip_suffix(".0")
        if self.type == "date":
            return (values - _UNIX_EPOCH_ORDINAL).cast(pl.Int32).cast(pl.Date).cast(pl.String)
        return pl.Series(self.name, self.levels.names, dtype=pl.String).gather(values.cast(pl.UInt32))


def check_unambiguous(column: Column) -> None:
    if column.ambiguity:
        raise InvalidInput.from_field_errors(column.ambiguity, code="ambiguous_column")

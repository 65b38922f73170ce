"""Unscored columns whose only training value shows that they are yes/no."""

import re

from app.intake.inference.column_names import split_words
from app.intake.inference.columns import Column
from app.schema.fields import Field
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, normalise_level

# The excluded tokens also occur as counts and codes.
_UNAMBIGUOUS_SPELLINGS = (TRUE_TOKENS | FALSE_TOKENS) - {"0", "1", "t", "f", "si", "sim"}
_LOCALE_NAME_PATTERN = re.compile(
    r"\b(country|nationality|region|language)( code)?$"
)  # NO is Norway, and N north


def add_constant_level(field: Field, column: Column) -> Field:
    """Return `field` with `constant_yes_no_level` set if the only value of `column` is a yes/no word."""
    if field.role != "ignored" or field.type != "category" or column.distinct_count != 1:
        return field
    level = column.levels.names[0]
    if normalise_level(level) not in _UNAMBIGUOUS_SPELLINGS or _LOCALE_NAME_PATTERN.search(
        split_words(field.name)
    ):
        return field
    return field.model_copy(update={"constant_yes_no_level": level})

"""Notes on spellings: cells that training takes as missing, and levels that may be one level."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from app.anonymity import select_named_levels
from app.intake.inference.columns import Column
from app.schema.parsing import fold_text
from app.schema.validation import format_name_list, sanitise_name

# Signs that carry meaning stay: those of A+, B-, <5, 1.5 and 1-2.
_INSIGNIFICANT_PUNCTUATION_PATTERN = re.compile(
    r"""(?<!\d)[\s.,;:!?_'"’]|[\s.,;:!?_'"’](?!\d)"""
    r"|(?<=[^\W\d])[-/](?=[^\W\d])"
)
_MAX_LISTED_GROUPS = 3


def list_similar_level_notes(column: Column) -> list[str]:
    """Return a note if levels of `column` differ only in punctuation or spaces, since each is scored apart."""
    levels_by_key = defaultdict(list)
    for level in column.levels.names:
        levels_by_key[_INSIGNIFICANT_PUNCTUATION_PATTERN.sub("", fold_text(level))].append(level)
    named_levels = set(select_named_levels(column.levels.names, column.values))
    groups = [
        " and ".join(
            f"'{sanitise_name(level)}'" if level in named_levels else "a rare level" for level in levels[:2]
        )
        for key, levels in levels_by_key.items()
        if key and len(levels) > 1
    ]
    if not groups:
        return []
    return [
        f"{sanitise_name(column.name)}: separate levels that differ only in punctuation or spaces: "
        f"{format_name_list(groups, _MAX_LISTED_GROUPS)}. If they mean the same, use one spelling in the file."
    ]


def list_merged_missing_notes(column: Column) -> list[str]:
    """Return a note if category `column` has several spellings of missing, since one may be a level."""
    missing_cells = column.cells.filter(~column.is_present).fill_null("")
    spellings = {fold_text(text): text for text in missing_cells.unique().sort()}
    if len(spellings) < 2:
        return []
    name = sanitise_name(column.name)
    names = format_name_list([f"'{sanitise_name(text)}'" if text else "blank" for text in spellings.values()])
    return [
        f"{name}: all taken as missing: {names}. If one is a level, list only the others "
        f'in fields.{name}.missing_values, such as [""].'
    ]


def list_unreadable_row_notes(features: Sequence[Column]) -> list[str]:
    """Return a note that counts the rows with a cell that is missing in training but invalid in scoring."""
    columns = [column for column in features if column.unreadable_count]
    if not columns:
        return []
    row_count = len(np.unique(np.concatenate([column.unreadable_indices for column in columns])))
    names = format_name_list([sanitise_name(column.name) for column in columns])
    return [
        f"Scoring would refuse {row_count:,} of these {len(columns[0].cells):,} rows, for invalid numbers in "
        f"{names}. Correct the cells, or list their spellings in the field's missing_values."
    ]

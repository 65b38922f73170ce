"""Finding scored columns that may be protected although neither their names nor their values were recognised."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from app.clock import get_current_time
from app.intake.inference import lexicon
from app.intake.inference.columns import HIGH_CARDINALITY_THRESHOLD, Column
from app.intake.inference.protected_attributes import (
    MAX_ADULT_AGE,
    MIN_ADULT_AGE,
    are_adult_ages,
    detect_attribute_by_name,
    detect_attribute_by_values,
    detect_attribute_by_word_pairs,
    detect_hinted_attribute,
    has_age_term,
)
from app.statistics.fairness import DAYS_PER_YEAR

_MAX_MARITAL_LEVELS = 8
_MAX_CODE = 9
_MAX_MODE_SHARE = 0.97  # above this, the column is a rare flag
_SAMPLE_SIZE = 2_000


def _resembles_age(column: Column) -> bool:
    """Test for an age in years, in months or days before the application, in bands, or as a year of birth."""
    if column.type == "category":
        if column.distinct_count > MAX_ADULT_AGE:
            return False
        numbers = [
            float(text) for level in column.levels.names for text in re.findall(r"(?<![A-Za-z\d])\d+", level)
        ]
        return len(numbers) >= column.distinct_count - 1 and are_adult_ages(np.sort(numbers))
    values = column.sorted_values[:: max(1, len(column.sorted_values) // _SAMPLE_SIZE)]
    candidates = [values, get_current_time().year - values]
    for years in (np.abs(values) / DAYS_PER_YEAR, np.abs(values) / 12):
        if np.count_nonzero(years < MIN_ADULT_AGE) <= 0.02 * len(values):  # unlike most amounts
            candidates.append(years)
    return column.distinct_count > 2 and any(are_adult_ages(np.sort(years)) for years in candidates)


def _describe_resemblance(column: Column) -> str | None:
    if _resembles_age(column):
        return "an age"
    if not 1 <= column.distinct_count <= HIGH_CARDINALITY_THRESHOLD:
        return None
    values, counts = np.unique(column.values, return_counts=True)  # blanks count as one value
    is_common = counts >= 0.01 * counts.sum()
    common_values = values[is_common & ~np.isnan(values)]
    if counts.max() > _MAX_MODE_SHARE * counts.sum() or len(common_values) > _MAX_MARITAL_LEVELS:
        return None
    if column.type == "category":
        levels = column.levels.names
        if 2 * sum(map(lexicon.is_understood, levels)) > len(levels):
            return None
    elif len(common_values) > 2 and not (column.is_integer and np.median(np.abs(common_values)) <= _MAX_CODE):
        return None
    return "a sex or a marital status"


def _describe_hint(column: Column, names: Sequence[str]) -> str | None:
    """Return a doubt that applies even if the name is understood."""
    if attribute := detect_hinted_attribute(names):
        return f"name may reveal {attribute}"
    if column.type == "category" and column.distinct_count <= HIGH_CARDINALITY_THRESHOLD:
        levels = column.levels.names
        attribute = detect_hinted_attribute(levels) or detect_attribute_by_word_pairs(levels)
        return attribute and f"levels may reveal {attribute}"
    # `age_loan_start` names a loan, but has no values below the minimum age of a borrower.
    if column.type == "number" and any(map(has_age_term, names)):
        is_minor = (column.sorted_values > 0) & (column.sorted_values < MIN_ADULT_AGE)
        if are_adult_ages(column.sorted_values) and is_minor.mean() <= 0.02:
            return "values like an age"
    return None


def find_doubtful_columns(columns: Sequence[Column], labels: Mapping[str, str]) -> dict[str, str]:
    """Return why each of the scored `columns` may be protected, those with doubtful values first.

    `labels` has a second name for every scored or protected column of the file.
    """
    unreadable_names = {
        name
        for name, label in labels.items()
        if not any(lexicon.has_subject_word(text) or detect_attribute_by_name(text) for text in (name, label))
    }
    doubts = {}
    for column in columns:
        names = (column.name, labels[column.name])
        # A spec that was resolved with an earlier lexicon scores columns that are recognised today.
        attribute = next(filter(None, map(detect_attribute_by_name, names)), None)
        if attribute := attribute or detect_attribute_by_values(column):
            doubts[column.name] = f"recognised as {attribute}"
        elif hint := _describe_hint(column, names):
            doubts[column.name] = hint
        elif not any(map(lexicon.is_understood, names)) and (resemblance := _describe_resemblance(column)):
            doubts[column.name] = f"values like {resemblance}"
    if 2 * len(unreadable_names) > len(labels):
        for column in columns:
            if column.name in unreadable_names:
                doubts.setdefault(column.name, "name not understood")
    return doubts

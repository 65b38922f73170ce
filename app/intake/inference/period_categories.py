"""Detecting categories whose levels name periods, and so would be unseen for every future applicant."""

import re

import numpy as np

from app.intake.inference.columns import Column

PERIOD_REASON = "its levels are periods, which future applicants will not have"
_YEAR_PATTERN = re.compile(r"(?<!\d)(?:199|20[0-4])\d(?!\d)")
_MIN_LEVELS = 3
_MAX_LEVELS = 1_000
_MAX_PERIODS_PER_YEAR = 12
_MAX_SPAN_RATIO = 1.5  # loans dated within a level's date range, per loan of that level


def _has_year_in_every_level(levels: tuple[str, ...]) -> bool:
    years = [_YEAR_PATTERN.search(level) for level in levels]
    if not all(years):
        return False
    remainders = {_YEAR_PATTERN.sub("", level, count=1) for level in levels}
    year_count = len({year[0] for year in years if year})
    return year_count > 1 and "" not in remainders and len(remainders) <= _MAX_PERIODS_PER_YEAR


def _partitions_dates(column: Column, dates: Column) -> bool:
    """Return whether each level of `column` has a range of `dates` nearly to itself."""
    is_known = column.is_present & dates.is_present
    codes, days = column.values[is_known].astype(np.int64), dates.values[is_known]
    counts = np.bincount(codes)
    # One dominant level spans most dates whatever the other levels are.
    if not len(codes) or 2 * counts.max() > len(codes):
        return False
    first_days, last_days = np.full(len(counts), np.inf), np.full(len(counts), -np.inf)
    np.minimum.at(first_days, codes, days)
    np.maximum.at(last_days, codes, days)
    sorted_days = np.sort(days)
    spans = np.searchsorted(sorted_days, last_days, "right") - np.searchsorted(sorted_days, first_days)
    return bool(counts @ spans <= _MAX_SPAN_RATIO * (counts @ counts))


def is_period_category(column: Column, dates: Column | None) -> bool:
    """Return whether the levels of `column` are periods. `dates` is the loans' date column, if there is one."""
    if column.type != "category" or not _MIN_LEVELS <= column.distinct_count <= _MAX_LEVELS:
        return False
    return _has_year_in_every_level(column.levels.names) or (
        dates is not None and _partitions_dates(column, dates)
    )

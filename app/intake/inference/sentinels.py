"""Detecting sentinel values: numbers that mean "unknown" or "no record" instead of an amount."""

import re

import numpy as np

from app.schema.arrays import FloatArray

_SENTINEL_PATTERN = re.compile(r"9+[5-9]|9{3,}(0|\.9+)|8{4,}|7{4,}")
_MAX_CANDIDATES = 6
_MIN_AMOUNTS_FOR_GAP = 5


def _looks_like_code(value: float) -> bool:
    return bool(_SENTINEL_PATTERN.fullmatch(f"{abs(value):.15g}")) or abs(value) >= 1e15


def _is_isolated(code: float, amounts: FloatArray) -> bool:
    """Return whether the gap below `code` is far wider than those between the largest of the sorted `amounts`."""
    if len(amounts) < _MIN_AMOUNTS_FOR_GAP or amounts[-1] % 100 in (49, 95, 99):  # prices: 299, 499 and 999
        return False
    widest_gap = np.diff(amounts[-_MIN_AMOUNTS_FOR_GAP:]).max()
    return bool(code > 1.5 * abs(amounts[-1]) and code - amounts[-1] > 3 * widest_gap)


def _count_high_sentinels(values: FloatArray, counts: FloatArray) -> int:
    """Count the largest `values` that have the form of a code and are far from the amounts."""
    for code_count in range(min(_MAX_CANDIDATES, len(values) - 1), 0, -1):
        codes, largest_amount, row_count = (
            values[-code_count:],
            abs(values[-code_count - 1]),
            counts[-code_count:].sum(),
        )
        if all(code > 0 and _looks_like_code(code) for code in codes):
            is_repeated = row_count >= max(5, counts.sum() / 200)
            if is_repeated and _is_isolated(codes[0], values[:-code_count]):
                return code_count
            is_frequent = is_repeated and row_count > 5 * counts[-code_count - 1] and codes[0] >= 999
            if (codes[0] > 3 * largest_amount and (row_count > 1 or codes[0] > 9999)) or (
                is_frequent and codes[0] > 1.1 * largest_amount
            ):
                return code_count
    is_frequent_outlier = (
        counts[-1] >= max(5, counts.sum() / 100) and values[-1] > 10 * np.abs(values[:-1]).max()
    )
    return int(len(values) > 20 and is_frequent_outlier)


def _count_low_sentinels(values: FloatArray, counts: FloatArray) -> int:
    negative_values = values[values < 0]
    if 0 < len(negative_values) <= _MAX_CANDIDATES and len(negative_values) < len(values):
        # Next to 0, 1 and 2, a run up to -1 continues the scale, as in months of arrears.
        continues_scale = negative_values[-1] == -1 and (
            len(negative_values) > 2 or len(values) - len(negative_values) <= 20
        )
        are_typical_codes = all(
            (code in range(-9, 0) or _looks_like_code(code)) and (count > 1 or code <= -999)
            for code, count in zip(negative_values, counts, strict=False)
        )
        if are_typical_codes and not continues_scale:
            return len(negative_values)
    return _count_high_sentinels(-values[::-1], counts[::-1])


def find_sentinels(sorted_values: FloatArray) -> tuple[float, ...]:
    values, counts = np.unique(sorted_values, return_counts=True)
    if len(values) < 3:
        return ()
    float_counts = counts.astype(np.float64)
    low_count = _count_low_sentinels(values, float_counts)
    high_count = (
        _count_high_sentinels(values[low_count:], float_counts[low_count:])
        if len(values) - low_count > 2
        else 0
    )
    return (*values[:low_count].tolist(), *values[len(values) - high_count :].tolist())

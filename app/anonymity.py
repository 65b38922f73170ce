"""Replacing values that would identify a borrower, before they reach a model, a report or a schema.

A value is rare if fewer than `MIN_SHARED_LOANS` loans have it. Only the stored loans and the decision log may
hold a rare value, so that an erasure removes it. In every function, `sorted_values` is one field's non-missing
values in ascending order.
"""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import numpy as np

from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, normalise_level

MIN_SHARED_LOANS = 3
RARE_LEVEL_CODE = -2.0  # in a training matrix only; an application with such a level is read as unseen
_MAX_YES_NO_LEVELS = 3
_QUANTILE_WINDOW_SHARE = 0.005  # of the loans, on each side of a quantile
_DECIMAL_PLACES = np.arange(-18, 13).repeat(2)[:, None]  # fewest first; each is tried rounded up, then down
_POWERS = np.array([10.0 ** abs(places) for places in _DECIMAL_PLACES.ravel().tolist()])[:, None]
_MANTISSA_INCREMENTS = np.resize([1.0, 0.0], _DECIMAL_PLACES.shape)


def select_named_levels(names: Sequence[str], codes: FloatArray) -> tuple[str, ...]:
    """Return the `names` that are not rare among `codes` (loans,). A yes/no field keeps both of its words."""
    loan_counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp), minlength=len(names))
    may_be_yes_no = len(names) <= _MAX_YES_NO_LEVELS
    return tuple(
        name
        for name, loan_count in zip(names, loan_counts.tolist(), strict=True)
        if loan_count >= MIN_SHARED_LOANS
        or (may_be_yes_no and normalise_level(name) in TRUE_TOKENS | FALSE_TOKENS)
    )


def flag_rare_values(numbers: FloatArray, sorted_values: FloatArray) -> BoolArray:
    """Flag each of `numbers` that is a rare value. 0 and 1 never are: they also mean no and yes."""
    loan_counts = sorted_values.searchsorted(numbers, "right") - sorted_values.searchsorted(numbers)
    is_rare: BoolArray = (
        (loan_counts > 0) & (loan_counts < MIN_SHARED_LOANS) & (numbers != 0) & (numbers != 1)
    )
    return is_rare


def find_shortest_decimals(low: FloatArray, high: FloatArray) -> FloatArray:
    """Return, for each pair, the number in (`low`, `high`] that has the fewest significant digits."""
    middle, is_fraction = (low + high) / 2, _DECIMAL_PLACES > 0
    mantissas = np.floor(np.where(is_fraction, middle * _POWERS, middle / _POWERS)) + _MANTISSA_INCREMENTS
    candidates = np.where(is_fraction, mantissas / _POWERS, mantissas * _POWERS)
    is_in_range = (low < candidates) & (candidates <= high) & (np.abs(mantissas) < 1e15)
    shortest = candidates[is_in_range.argmax(axis=0), np.arange(len(low))]
    decimals: FloatArray = np.where(is_in_range.any(axis=0), shortest, high)
    return decimals + 0.0  # converts -0.0 to 0.0


def anonymise_edges(edges: FloatArray, sorted_values: FloatArray) -> FloatArray:
    """Move each of `edges` that is a rare value into the gap below it, so that every loan stays in its bin.

    Bins are closed on the left, and every edge is above the minimum.
    """
    is_rare = flag_rare_values(edges, sorted_values)
    if not is_rare.any():
        return edges
    rare_edges, moved_edges = edges[is_rare], edges.copy()
    previous_values = sorted_values[sorted_values.searchsorted(rare_edges) - 1]
    moved_edges[is_rare] = find_shortest_decimals(previous_values, np.nextafter(rare_edges, -np.inf))
    return moved_edges


def anonymise_quantiles(indices: IntArray, sorted_values: FloatArray) -> FloatArray:
    """Return `sorted_values[indices]`, with each rare value replaced by a short decimal of nearly the same rank."""
    quantiles = sorted_values[indices]
    is_rare = flag_rare_values(quantiles, sorted_values)
    if not is_rare.any():
        return quantiles
    if sorted_values[0] == sorted_values[-1]:
        return np.full(len(indices), anonymise_range(sorted_values)[1])
    window = max(MIN_SHARED_LOANS, int(_QUANTILE_WINDOW_SHARE * len(sorted_values)))
    low, high = (sorted_values.take(indices[is_rare] + offset, mode="clip") for offset in (-window, window))
    quantiles[is_rare] = anonymise_edges(find_shortest_decimals(low, high), sorted_values)
    return quantiles


def anonymise_range(sorted_values: FloatArray) -> tuple[float, float]:
    """Return the minimum and the maximum of the non-empty `sorted_values`, each rounded outward if it is rare."""
    extremes = sorted_values[[0, -1]]
    minimum, maximum = extremes.tolist()
    is_minimum_rare, is_maximum_rare = flag_rare_values(extremes, sorted_values)
    width = maximum - minimum or math.inf
    return (
        _round_outward(minimum, width, ROUND_FLOOR) if is_minimum_rare else minimum,
        _round_outward(maximum, width, ROUND_CEILING) if is_maximum_rare else maximum,
    )


def _round_outward(extreme: float, width: float, rounding: str) -> float:
    """Return the next number past `extreme` with two significant digits, or more if `width` is the smaller."""
    exponent = math.floor(math.log10(min(abs(extreme), width))) - 1
    step = Decimal(10) ** (max(exponent, 0) if extreme.is_integer() else exponent)
    beyond = math.nextafter(extreme, math.inf if rounding == ROUND_CEILING else -math.inf)
    return float((Decimal(repr(beyond)) / step).to_integral_value(rounding) * step) + 0.0

"""Approval rates by protected group, and each rate's ratio to the highest."""

import math
from collections.abc import Sequence
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from app.features.cells import ELDERLY_AGE
from app.schema.arrays import FloatArray, IntArray
from app.schema.fields import BooleanField, Field
from app.statistics.ranking import Z_95

AGE_EDGES = (25, 35, 45, 55, ELDERLY_AGE)
FOUR_FIFTHS = 0.8
MIN_GROUP_SIZE = 30
MIN_ANONYMOUS_GROUP_SIZE = 10  # the rates of a smaller group could disclose one applicant's decision
MAX_GROUPS = 20
MISSING_GROUP_LABEL = "(not given)"
DAYS_PER_YEAR = 365.2425
_MIN_BIRTH_YEAR = 1850
_MAX_CODES = 10


class GroupRate(NamedTuple):
    group: str
    applicants: float
    approval_rate: float
    ratio: float | None  # to the highest rate; None where there are too few applicants to compare
    adverse: bool  # the ratio is under four fifths


class GroupedField(NamedTuple):
    field: Field
    labels: list[str]  # the last is MISSING_GROUP_LABEL
    codes: IntArray  # each row's index in `labels`


def find_reference_rate(rates: Sequence[GroupRate]) -> GroupRate | None:
    """Return the rate that the ratios of `rates` are relative to."""
    return next((rate for rate in rates if rate.ratio == 1 and rate.group != MISSING_GROUP_LABEL), None)


def compute_rate_interval(rate: GroupRate) -> tuple[float, float]:
    """Return Wilson's 95% interval of the approval rate."""
    share, count, z_squared = rate.approval_rate, rate.applicants, Z_95**2
    centre = (share * count + z_squared / 2) / (count + z_squared)
    margin = Z_95 * math.sqrt(count * share * (1 - share) + z_squared / 4) / (count + z_squared)
    return max(min(centre - margin, share), 0.0), min(max(centre + margin, share), 1.0)


def compute_ratio_interval(rate: GroupRate, reference: GroupRate) -> tuple[float, float]:
    """Return the 95% interval of the ratio of two rates, from their Wilson intervals (MOVER-R)."""

    def compute_lower_bound(numerator: GroupRate, denominator: GroupRate) -> float:
        low, high = compute_rate_interval(numerator)[0], compute_rate_interval(denominator)[1]
        product = numerator.approval_rate * denominator.approval_rate
        low_term = low * (2 * numerator.approval_rate - low)
        high_term = high * (2 * denominator.approval_rate - high)
        # The smaller root of high_term x^2 - 2 product x + low_term, in a form that allows high_term = 0.
        return low_term and low_term / (product + math.sqrt(max(product**2 - low_term * high_term, 0)))

    return compute_lower_bound(rate, reference), 1 / compute_lower_bound(reference, rate)


def compute_approval_rates(
    groups: Sequence[str], applicants: ArrayLike, approved: ArrayLike
) -> list[GroupRate]:
    """Return a rate for each non-empty group. A small or missing group is never the reference rate."""
    counts = zip(groups, np.asarray(applicants).tolist(), np.asarray(approved).tolist(), strict=True)
    rates = [
        (group, applicant_count, approved_count / applicant_count)
        for group, applicant_count, approved_count in counts
        if applicant_count > 0
    ]
    highest_rate = max(
        (
            rate
            for group, applicant_count, rate in rates
            if applicant_count >= MIN_GROUP_SIZE and group != MISSING_GROUP_LABEL
        ),
        default=0.0,
    )
    table = []
    for group, applicant_count, rate in rates:
        ratio = rate / highest_rate if highest_rate and applicant_count >= MIN_GROUP_SIZE else None
        table.append(
            GroupRate(group, applicant_count, rate, ratio, ratio is not None and ratio < FOUR_FIFTHS - 1e-12)
        )
    return table


def compute_approval_by_group(
    field: Field,
    values: FloatArray,
    approved: ArrayLike,
    weight: FloatArray | None = None,
    as_of_days: ArrayLike | None = None,
) -> list[GroupRate]:
    """Return approval rates from one row per applicant. `values` is the field's normalised column."""
    labels, codes = assign_groups(field, values, as_of_days)
    weight = np.ones(len(codes)) if weight is None else weight
    applicants = np.bincount(codes, weight, len(labels))
    return compute_approval_rates(
        labels, applicants, np.bincount(codes, weight * np.asarray(approved), len(labels))
    )


def is_protected(field: Field) -> bool:
    return field.role == "protected" or (field.role == "feature" and bool(field.protected_as))


def list_grouped_fields(
    fields: Sequence[Field], values: FloatArray, as_of_days: ArrayLike | None
) -> list[GroupedField]:
    """Assign the rows of the application matrix `values` to the groups of each protected field."""
    return [
        GroupedField(field, *assign_groups(*_fit_to_values(field, values[:, column]), as_of_days))
        for column, field in enumerate(fields)
        if is_protected(field)
    ]


def _fit_to_values(field: Field, values: FloatArray) -> tuple[Field, FloatArray]:
    """Learn from `values` what a policy's input does not declare: its most frequent levels, or its range."""
    present = values[~np.isnan(values)]
    if field.type == "category" and len(field.levels) > MAX_GROUPS:
        is_named = (values >= 0) & (values < len(field.levels))
        codes = np.where(is_named, values, 0).astype(np.intp)
        order = np.argsort(-np.bincount(codes, is_named, len(field.levels)), kind="stable")
        levels = tuple(field.levels[code] for code in order[:MAX_GROUPS])
        return field.model_copy(update={"levels": levels}), np.where(is_named, order.argsort()[codes], values)
    if field.type == "number" and field.typical is None and len(present):
        typical = float(f"{np.median(present):.2g}")  # rounded, since it may be one applicant's value
        update = {"seen_min": float(present.min()), "seen_max": float(present.max()), "typical": typical}
        return field.model_copy(update=update), values
    return field, values


def assign_groups(
    field: Field, values: FloatArray, as_of_days: ArrayLike | None = None
) -> tuple[list[str], IntArray]:
    """Return the group labels, which depend on `field` alone, and each value's index among them.

    `as_of_days` is the ordinal day, or days, on which a birth date is converted to an age; today by default.
    """
    is_missing = np.isnan(values) | np.isin(values, field.special)
    values = np.where(is_missing, 0.0, values)
    if field.type == "category":
        labels = [*field.levels[:MAX_GROUPS], "(other)"]
        codes = np.where((values < 0) | (values >= len(labels)), len(labels) - 1, values).astype(np.intp)
    elif isinstance(field, BooleanField):
        labels, codes = ["no", "yes"], values.astype(np.intp)
    elif field.protected_as == "age":
        labels = _format_band_labels(AGE_EDGES)
        codes = np.searchsorted(AGE_EDGES, _compute_ages(field, values, as_of_days), side="right")
    else:
        edges, labels = _build_number_bands(field)
        codes = np.searchsorted(edges, values, side="right")
    return [*labels, MISSING_GROUP_LABEL], np.where(is_missing, len(labels), codes)


def is_birth_date(field: Field) -> bool:
    return field.type == "date" and field.role == "protected" and field.protected_as == "age"


def convert_birth_dates_to_ages(birth_days: FloatArray, as_of_days: FloatArray | int) -> FloatArray:
    """Return ages in years from ordinal days. An age may be off by one day around a birthday."""
    return (as_of_days - birth_days + 0.5) / DAYS_PER_YEAR


def _compute_ages(field: Field, values: FloatArray, as_of_days: ArrayLike | None) -> FloatArray:
    today = date.today().toordinal()
    days = np.nan_to_num(np.asarray(today if as_of_days is None else as_of_days, np.float64), nan=today)
    if field.type == "date":
        return convert_birth_dates_to_ages(values, days)
    # Some files hold the year of birth, and some the age as days before the application.
    ages = np.where(values < 0, -values / DAYS_PER_YEAR, values)
    return np.where(values > _MIN_BIRTH_YEAR, np.floor(days / DAYS_PER_YEAR) + 1 - values, ages)


def _build_number_bands(field: Field) -> tuple[Sequence[float], list[str]]:
    """Return edges and labels: one group per value for a few integer codes, otherwise a split at the median."""
    low, high = field.seen_min, field.seen_max
    if low is not None and high is not None and low % 1 == high % 1 == 0 and high - low <= _MAX_CODES:
        codes = range(math.floor(low), math.floor(high) + 1)
        return codes[1:], [str(code) for code in codes]
    if field.typical is None or field.type == "date":
        return [], ["(given)"]
    return [field.typical], _format_band_labels([field.typical])


def _format_band_labels(edges: Sequence[float]) -> list[str]:
    inner_labels = [f"{low:g} to {high - 1:g}" for low, high in pairwise(edges)]
    return [f"under {edges[0]:g}", *inner_labels, f"{edges[-1]:g} and over"]

"""Joining a numeric field's rows into ranges that cover every number exactly once."""

import math
import re
from dataclasses import dataclass
from itertools import pairwise

from app.features.labels import format_number
from app.intake.cards.schemas import CardRow, Cut, NumberBins
from app.schema.validation import format_name_list, sanitise_name

_CONVENTIONAL_CODE = re.compile(r"-\d+|9+\d")  # read as a special code without the word `special`


@dataclass
class Range:
    row: CardRow
    low: float
    high: float
    includes_low: bool | None  # None if the text does not say
    includes_high: bool | None


def _is_step(lower: Range, upper: Range) -> bool:
    """Return whether the ranges are consecutive in whole numbers (25 and 26) or in cents (9.99 and 10)."""
    if lower.includes_high is False or upper.includes_low is False or not upper.low.is_integer():
        return False
    return round(upper.low - lower.high, 9) in (1, 0.01, 0.001, 0.0001)


def _format_fix(lower: Range, upper: Range) -> str:
    low, cut, high = map(format_number, (lower.low, upper.low, upper.high))
    return f"write ranges that meet, such as {'(' if low == '-inf' else '['}{low}, {cut}) and [{cut}, {high})"


def _describe_row(row: CardRow) -> str:
    return f"'{sanitise_name(row.bin)}' in row {row.number}"


def _check_adjacent(lower: Range, upper: Range) -> None:
    neighbour, fix = _describe_row(lower.row), _format_fix(lower, upper)
    is_in_lower, is_in_upper = lower.includes_high, upper.includes_low
    if (lower.low, lower.high) == (upper.low, upper.high):
        raise upper.row.build_error(f"repeats {neighbour}; delete one of them")
    if lower.high > upper.low or (lower.high == upper.low and is_in_lower and is_in_upper):
        raise upper.row.build_error(f"overlaps {neighbour}; {fix}")
    if lower.high < upper.low or is_in_lower is is_in_upper is False:
        raise upper.row.build_error(f"leaves a gap after {neighbour}; add a row, or {fix}")


def _find_cuts(ranges: list[Range], notes: list[str]) -> list[Cut]:
    """Return the cut between each two of the sorted `ranges`. Raise on a gap, an overlap or an ambiguous bound."""
    pairs = list(pairwise(ranges))
    for lower, upper in pairs:  # first, since a gap or an overlap can make another row's bound ambiguous
        if not _is_step(lower, upper):
            _check_adjacent(lower, upper)
    steps = [(lower, upper) for lower, upper in pairs if _is_step(lower, upper)]
    # Beside `26-40`, the bounds of `40-60` are inclusive too.
    is_inclusive_style = any(None in (lower.includes_high, upper.includes_low) for lower, upper in steps)
    # Where `<25` or `40+` settles a bound of `25-40`, that convention settles the field's other bounds.
    conventions = {
        not upper.includes_low if lower.includes_high is None else lower.includes_high
        for lower, upper in pairs
        if lower.high == upper.low and (lower.includes_high is None) != (upper.includes_low is None)
    }
    cuts: list[Cut] = []
    for lower, upper in pairs:
        neighbour, fix = _describe_row(lower.row), _format_fix(lower, upper)
        is_in_lower, is_in_upper = lower.includes_high, upper.includes_low
        if _is_step(lower, upper):
            is_lower_worse = lower.row.points <= upper.row.points
            cuts.append(Cut(upper.low, False) if is_lower_worse else Cut(lower.high, True))
            continue
        if is_in_lower is None and is_in_upper is not None:
            is_in_lower = not is_in_upper
        elif is_in_lower is None and len(conventions) == 1:
            (is_in_lower,) = conventions
        excludes_unstated_bound = (is_in_upper if is_in_lower else lower.includes_high) is None
        has_lost_low = lower.includes_low is None and cuts[-1:] == [Cut(lower.low, True)]
        if is_in_lower is None or (
            excludes_unstated_bound and (is_inclusive_style or (has_lost_low and not is_in_lower))
        ):
            raise upper.row.build_error(f"and {neighbour} may both include {format_number(upper.low)}; {fix}")
        cuts.append(Cut(upper.low, is_in_lower))
    if steps:
        lower, upper = steps[0]
        notes.append(
            f"{sanitise_name(lower.row.field)}: a value between two rows, such as between "
            f"{format_number(lower.high)} and {format_number(upper.low)}, scores the lower of their points."
        )
    return cuts


def _separate_special_codes(ranges: list[Range]) -> tuple[list[Range], list[Range]]:
    """Split `ranges` into the sorted ranges and the single values that are special codes."""
    wide_ranges = [item for item in ranges if item.low < item.high]
    ordinary_ranges, codes = list[Range](), list[Range]()
    for item in ranges:
        is_single = item.low == item.high
        container = next(
            (wide for wide in wide_ranges if is_single and wide.low < item.low < wide.high), None
        )
        is_conventional = is_single and _CONVENTIONAL_CODE.fullmatch(format_number(item.low))
        if container and not (is_conventional and math.isinf(container.high - container.low)):
            raise item.row.build_error(
                f"overlaps {_describe_row(container.row)}; if it is a code, write special {format_number(item.low)}"
            )
        (codes if container else ordinary_ranges).append(item)
    ordinary_ranges.sort(key=lambda item: (item.low, item.high))
    # A code may also lie beyond the ranges: -9 before `0-10`.
    is_ordinary = [
        item.low < item.high or not _CONVENTIONAL_CODE.fullmatch(format_number(item.low))
        for item in ordinary_ranges
    ]
    if not any(is_ordinary):
        return ordinary_ranges, codes
    start, stop = is_ordinary.index(True), len(is_ordinary) - is_ordinary[::-1].index(True)
    return ordinary_ranges[start:stop], codes + ordinary_ranges[:start] + ordinary_ranges[stop:]


def build_number_bins(
    ranges: list[Range],
    stated_codes: list[Range],
    other_points: float | None,
    min_points: float,
    notes: list[str],
) -> NumberBins:
    """`other_points` are those of the field's `other` row, and `min_points` the lowest of all its rows."""
    ranges, inferred_codes = _separate_special_codes(ranges)
    name, rows_by_code = sanitise_name(ranges[0].row.field), dict[float, CardRow]()
    for code in sorted(stated_codes + inferred_codes, key=lambda item: item.row.number):
        if code.low in rows_by_code:
            raise code.row.build_error(f"repeats {_describe_row(rows_by_code[code.low])}; delete one of them")
        rows_by_code[code.low] = code.row
    if inferred_codes:
        notes.append(
            f"{name}: read as special codes: {format_name_list([format_number(code.low) for code in inferred_codes])}."
        )
    cuts, points = _find_cuts(ranges, notes), [item.row.points for item in ranges]
    first, last = ranges[0], ranges[-1]
    outside_points = min_points if other_points is None else other_points
    covered_min = covered_max = None
    uncovered_parts = []
    if math.isfinite(first.low):
        is_excluded = first.includes_low is False
        cuts, points = [Cut(first.low, is_excluded), *cuts], [outside_points, *points]
        covered_min = math.nextafter(first.low, math.inf) if is_excluded else first.low
        uncovered_parts.append(f"{'up to' if is_excluded else 'below'} {format_number(first.low)}")
    if math.isfinite(last.high):
        is_excluded = last.includes_high is False
        cuts, points = [*cuts, Cut(last.high, not is_excluded)], [*points, outside_points]
        covered_max = math.nextafter(last.high, -math.inf) if is_excluded else last.high
        uncovered_parts.append(f"{'from' if is_excluded else 'above'} {format_number(last.high)}")
    if other_points is not None:
        covered_min = covered_max = None
    elif uncovered_parts:
        notes.append(
            f"{name} has no row for values {' or '.join(uncovered_parts)}: they score its lowest points, "
            "and are out of range, so they are not approved automatically."
        )
    special_points = {code: row.points for code, row in rows_by_code.items()}
    return NumberBins(tuple(cuts), tuple(points), special_points, covered_min, covered_max)

"""Labelling each loan as bad, good or indeterminate."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from app.anonymity import select_named_levels
from app.errors import FieldError, InvalidInput
from app.intake.formats.cell_parsing import parse_distinct_values
from app.intake.formats.layout import looks_like_data
from app.intake.formats.tables import Table
from app.intake.inference.column_types import read_column
from app.intake.inference.columns import Levels, check_unambiguous, extract_levels
from app.schema.arrays import BoolArray
from app.schema.fields import Field
from app.schema.parsing import exclude_from_missing_tokens, normalise_level, normalise_name
from app.schema.readers import FieldReader
from app.schema.spec import DaysPastDue, FieldSpec, Spec
from app.schema.validation import format_name_list, sanitise_name

_DAYS_PER_MONTH = 365.25 / 12
_MAX_NAMES_SHOWN = 12
_MAX_OUTCOME_VALUES = 30
_BLANK_ONLY = frozenset({""})  # a value that the user names is never missing


@dataclass(frozen=True)
class TargetLabels:
    column: str
    bad: BoolArray
    good: BoolArray
    notes: list[str]
    good_values: tuple[str, ...] = ()


def _describe_columns(table: Table) -> str:
    if table.frame.width == 1:
        return "Only one column was found; --separator says what divides them"
    if looks_like_data(table.frame.columns):
        return "If its first row is a loan, pass --no-header"
    return (
        "Its columns are "
        f"{format_name_list([sanitise_name(name) for name in table.frame.columns], _MAX_NAMES_SHOWN)}"
    )


def get_named_column(table: Table, name: str, spec_key: str) -> str:
    """Return the column that matches `name`. Raise an error on `spec_key` if there is none."""
    if column_name := table.find_column(name):
        return column_name
    names_by_key = {normalise_name(column): sanitise_name(column) for column in table.frame.columns}
    close_matches = difflib.get_close_matches(normalise_name(sanitise_name(name)), names_by_key, n=1)
    hint = f"Did you mean '{names_by_key[close_matches[0]]}'?" if close_matches else _describe_columns(table)
    raise InvalidInput.from_field_errors(
        FieldError(spec_key, f"the file has no column '{sanitise_name(name)}'. {hint}")
    )


def _describe_levels(levels: Levels, row_mask: BoolArray | None = None) -> str:
    codes = levels.codes if row_mask is None else levels.codes[row_mask]
    counts = np.bincount(codes[~np.isnan(codes)].astype(np.int64), minlength=len(levels.names))
    if np.count_nonzero(counts) > _MAX_OUTCOME_VALUES:  # not an outcome, and perhaps people's names
        return f"{np.count_nonzero(counts):,} different values"
    named_levels = select_named_levels(levels.names, levels.codes)
    count_by_level = {name: count for name, count in zip(levels.names, counts, strict=True) if count}
    descriptions = [
        f"'{sanitise_name(name)}' ({count_by_level.pop(name):,})"
        for name in named_levels
        if name in count_by_level
    ]
    if count_by_level:
        descriptions.append(f"rare values ({sum(count_by_level.values()):,})")
    return format_name_list(descriptions, _MAX_NAMES_SHOWN) or "only empty cells"


def _map_level_codes(cells: pl.Series, levels: Levels) -> dict[str | None, float]:
    """Map each normalised value of `cells` to its level code."""
    first_indices = (index for index in cells.arg_unique() if not np.isnan(levels.codes[index]))
    return {normalise_level(cells[index], _BLANK_ONLY): levels.codes[index] for index in first_indices}


def _match_levels(cells: pl.Series, levels: Levels, values: Sequence[str]) -> BoolArray:
    codes = _map_level_codes(cells, levels)
    return np.isin(levels.codes, [codes.get(normalise_level(value, _BLANK_ONLY), np.nan) for value in values])


def _check_values(cells: pl.Series, levels: Levels, spec: Spec) -> None:
    codes = _map_level_codes(cells, levels)
    for key, values in (("bad", spec.bad), ("good", spec.good)):
        absent_values = [value for value in values if normalise_level(value, _BLANK_ONLY) not in codes]
        if absent_values and not (spec.reused and len(absent_values) < len(values)):
            detail = f"'{sanitise_name(absent_values[0])}' does not occur in {sanitise_name(cells.name)}"
            raise InvalidInput.from_field_errors(
                FieldError(key, f"{detail}, which has {_describe_levels(levels)}")
            )


def _label_by_value(table: Table, spec: Spec, target: str) -> TargetLabels:
    cells = table.frame[get_named_column(table, target, "target")]
    levels = extract_levels(cells, exclude_from_missing_tokens([*spec.bad, *spec.good]))
    name = sanitise_name(cells.name)
    if not spec.bad:
        raise InvalidInput.from_field_errors(
            FieldError("bad", f"say with --bad which of {_describe_levels(levels)} in {name} is bad")
        )
    _check_values(cells, levels, spec)
    bad = _match_levels(cells, levels, spec.bad)
    is_present = ~np.isnan(levels.codes)
    good = _match_levels(cells, levels, spec.good) if spec.good else is_present & ~bad
    if (bad & good).any():
        raise InvalidInput.from_field_errors(
            FieldError("good", f"{_describe_levels(levels, bad & good)} cannot be both good and bad")
        )
    if not good.any():
        detail = f"no loan is good: {name} has {_describe_levels(levels)}"
        if len(missing_cells := cells.filter(~is_present).drop_nulls()):
            detail += f". '{sanitise_name(missing_cells[0])}' counts as missing unless --good names it"
        raise InvalidInput.from_field_errors(FieldError("target", detail))
    if not spec.good and len(levels.names) > 2:
        rarest_row_number = table.row_numbers[np.argmax(levels.codes == len(levels.names) - 1)]
        detail = (
            f"{name} has more than two values: {_describe_levels(levels)}, "
            f"the rarest first in row {rarest_row_number}. "
            "Say with --good which are good; the rest are left out"
        )
        raise InvalidInput.from_field_errors(FieldError("good", detail))
    notes = []
    if (is_indeterminate := is_present & ~bad & ~good).any():
        notes.append(f"Left out as neither bad nor good: {_describe_levels(levels, is_indeterminate)}.")
    if not is_present.all():
        notes.append(
            f"Left out with no {name}: {(~is_present).sum():,}, first in row {table.row_numbers[~is_present][0]}."
        )
    good_values = spec.good or tuple(levels.names[int(code)] for code in np.unique(levels.codes[good]))
    return TargetLabels(cells.name, bad, good, notes, good_values)


def _label_by_arrears(table: Table, spec: Spec, rule: DaysPastDue) -> TargetLabels:
    name = get_named_column(table, rule.column, "days_past_due.column")
    days_past_due = read_column(table, name, FieldSpec(type="number"))
    check_unambiguous(days_past_due)
    bad, good = days_past_due.values > rule.bad_above, days_past_due.values <= rule.good_up_to
    notes = list(days_past_due.notes)
    if indeterminate_count := int((days_past_due.is_present & ~bad & ~good).sum()):
        notes.append(
            f"Left out as over {rule.good_up_to} but not over {rule.bad_above} days late: {indeterminate_count:,}."
        )
    if not days_past_due.is_present.all():
        notes.append(f"Left out with no {sanitise_name(name)}: {(~days_past_due.is_present).sum():,}.")
    if spec.date:
        loan_dates = read_column(table, get_named_column(table, spec.date, "date"), FieldSpec(type="date"))
        as_of = rule.as_of or date.today()
        # Exclude immature bads too: keeping them without the immature goods would inflate the bad rate.
        is_immature = loan_dates.values > as_of.toordinal() - int(spec.window_months * _DAYS_PER_MONTH)
        if immature_count := int((is_immature & (bad | good)).sum()):
            notes.append(f"Left out as under {spec.window_months} months old on {as_of}: {immature_count:,}.")
        bad, good = bad & ~is_immature, good & ~is_immature
    return TargetLabels(name, bad, good, notes)


def derive_target_labels(table: Table, spec: Spec) -> TargetLabels:
    if spec.days_past_due and (spec.target or spec.bad or spec.good):
        raise InvalidInput.from_field_errors(
            FieldError("days_past_due", "replaces target, bad and good; give one or the other")
        )
    if spec.days_past_due:
        labels = _label_by_arrears(table, spec, spec.days_past_due)
        if not (labels.bad.any() and labels.good.any()):
            detail = (
                f"gives {labels.bad.sum():,} bad and {labels.good.sum():,} good loans; both kinds are needed"
            )
            raise InvalidInput.from_field_errors(FieldError("days_past_due", detail))
        return labels
    if spec.target is None:
        detail = f"name the file's outcome with --target COLUMN --bad VALUE. {_describe_columns(table)}"
        raise InvalidInput.from_field_errors(FieldError("target", detail))
    return _label_by_value(table, spec, spec.target)


def read_known_outcomes(table: Table, spec: Spec) -> list[bool | None]:
    """Return whether each loan is bad, or None if unknown. `table` may have one class, or no outcome column."""
    rule = spec.days_past_due
    name = rule.column if rule else spec.target or ""
    table = table.select_header([name])
    column = table.find_column(name)
    # Without a header, a file that omits the outcome has a different column at its index.
    if column is None or not (table.headers or table.frame.width > len(spec.column_fields)):
        return [None] * len(table)
    if rule:
        labelling_spec = (
            spec if table.find_column(spec.date or "") else spec.model_copy(update={"date": None})
        )
        labels = _label_by_arrears(table, labelling_spec, rule)
        bad, good = labels.bad, labels.good
    else:
        cells = table.frame[column]
        bad, good = _match_values(cells, spec.bad), _match_values(cells, spec.good)
    return [True if is_bad else False if is_good else None for is_bad, is_good in zip(bad, good, strict=True)]


def _match_values(cells: pl.Series, values: Sequence[str]) -> BoolArray:
    """Return a mask of the `cells` that match any of `values`, as an application's category levels are matched."""
    reader = FieldReader(Field(name=cells.name, type="category", levels=tuple(values), missing_values=()))
    return parse_distinct_values(cells, reader.read).values >= 0

"""Inferring the definition of every field from a table and a spec."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from app.errors import FieldError, InvalidInput
from app.intake.formats.tables import Table
from app.intake.inference.column_types import read_column
from app.intake.inference.columns import Column, check_unambiguous
from app.intake.inference.labels import build_label
from app.intake.inference.leakage import find_leaks
from app.intake.inference.name_directions import infer_field_direction
from app.intake.inference.notes import Note, NoteCode
from app.intake.inference.period_categories import PERIOD_REASON, is_period_category
from app.intake.inference.plausible_range import compute_plausible_range
from app.intake.inference.roles import LEAKAGE_REASON, RAW_DATE_REASON, RoleAssignment, assign_role
from app.intake.inference.sentinels import find_sentinels
from app.intake.inference.spelling_notes import (
    list_merged_missing_notes,
    list_similar_level_notes,
    list_unreadable_row_notes,
)
from app.intake.inference.target import get_named_column
from app.schema.arrays import BoolArray
from app.schema.fields import Field, Role
from app.schema.spec import FieldSpec, Spec
from app.schema.validation import format_name_list, sanitise_name

_MAX_UNREADABLE_SHARE = 0.01  # above this, a number-only key does not make a column a number
_MAX_LABEL_LENGTH = 500  # the limit of `FieldSpec.label`
_NUMBER_KEYS = ("percent", "unit", "ordinal", "lowest", "highest", "special", "edges", "monotone")
_COPIED_KEYS = {"lowest", "highest", "edges", "force", "monotone", "reason", "reason_code", "missing_values"}


@dataclass(frozen=True)
class InferredFields:
    columns: list[Column]
    fields: list[Field]
    field_specs: dict[str, FieldSpec]  # with the inferred keys set
    notes: list[Note]


def _is_forced_feature(field_spec: FieldSpec) -> bool:
    """Return whether the analyst set the feature role, instead of keeping the output of `inspect`."""
    return field_spec.role == "feature" and not field_spec.leak_check


def resolve_field_specs(table: Table, spec: Spec, target: str | None) -> dict[str, FieldSpec]:
    """Return a `FieldSpec` for each column except `target`, with the `id`, `date` and `weight` keys applied."""
    field_specs = {name: FieldSpec() for name in table.frame.columns}
    for spec_name, field_spec in spec.column_fields.items():
        if field_spec.role == "ignored" and field_spec.why and not table.find_column(spec_name):
            continue  # a later export may omit a column that was ignored
        name = get_named_column(table, spec_name, f"fields.{sanitise_name(spec_name)}")
        if field_specs[name] != FieldSpec():
            raise InvalidInput.from_field_errors(
                FieldError(f"fields.{sanitise_name(spec_name)}", "is given more than once")
            )
        field_specs[name] = field_spec
    roles_by_column: dict[str, Role] = {}
    role_columns: list[tuple[Role, str | None]] = [("date", spec.date), ("weight", spec.weight)]
    for role, column in [*role_columns, *(("id", column) for column in spec.id)]:
        if column:
            name = get_named_column(table, column, role)
            if name == target or roles_by_column.setdefault(name, role) != role:
                raise InvalidInput.from_field_errors(
                    FieldError(role, f"{sanitise_name(name)} already has another use")
                )
            if _is_forced_feature(field_specs[name]):
                raise InvalidInput.from_field_errors(
                    FieldError(role, f"{sanitise_name(name)} is also a feature; drop one use")
                )
            field_specs[name] = field_specs[name].model_copy(update={"role": role})
    field_specs.pop(target or "", None)
    for role, field_type in (("date", "date"), ("weight", "number")):
        column_names = [name for name, field_spec in field_specs.items() if field_spec.role == role]
        if len(column_names) > 1:
            raise InvalidInput.from_field_errors(
                FieldError(role, f"only one column may have this role: {format_name_list(column_names)}")
            )
        for name in column_names:
            field_specs[name] = field_specs[name].model_copy(update={"type": field_type})
    return field_specs


def _list_number_keys(field_spec: FieldSpec) -> list[str]:
    """Return the keys set in `field_spec` that apply only to numbers; `monotone` also applies to yes/no."""
    keys = [key for key in _NUMBER_KEYS if getattr(field_spec, key) not in (None, False, "", (), "none")]
    return keys + [key for key in ("lowest", "highest") if getattr(field_spec, key) == 0]


def _read_specified_column(table: Table, name: str, field_spec: FieldSpec) -> Column:
    if field_spec.role == "id":
        return Column(table.frame[name], "category")
    if field_spec.groups and field_spec.type is None:
        field_spec = field_spec.model_copy(update={"type": "category"})
    column = read_column(table, name, field_spec)
    number_keys = _list_number_keys(field_spec)
    if column.type == "number" or not number_keys:
        return column
    if number_keys == ["monotone"] and column.is_yes_no:
        return column
    detail = "is only for numbers" + (" and yes/no fields" if number_keys[0] == "monotone" else "")
    if field_spec.type is None:
        numeric_column = read_column(table, name, field_spec.model_copy(update={"type": "number"}))
        present_count = int(column.is_present.sum())
        if numeric_column.unreadable_count <= _MAX_UNREADABLE_SHARE * present_count:
            return numeric_column
        detail += f", but {numeric_column.unreadable_count:,} of {present_count:,} cells are not numbers"
    if field_spec.role == "ignored":
        return column
    raise InvalidInput.from_field_errors(FieldError(f"fields.{sanitise_name(name)}.{number_keys[0]}", detail))


def _compute_field_statistics(column: Column, field_spec: FieldSpec, notes: list[str]) -> dict[str, object]:
    if column.type == "category":
        notes += list_merged_missing_notes(column) if field_spec.missing_values is None else []
        notes += list_similar_level_notes(column)
        return {"levels": column.levels.names}
    special, name = field_spec.special, sanitise_name(column.name)
    if special is None and (special := find_sentinels(column.sorted_values)):
        notes.append(
            f"{name}: taken as special codes, not amounts: {', '.join(f'{code:.15g}' for code in special)}."
        )
    amounts = column.select_amounts(special or ())
    statistics: dict[str, object] = {
        "special": special,
        "percent": column.percent if field_spec.percent is None else field_spec.percent,
        "unit": column.unit,
    }
    if not len(amounts):
        return statistics
    lowest = -np.inf if field_spec.lowest is None else field_spec.lowest
    highest = np.inf if field_spec.highest is None else field_spec.highest
    if out_of_bounds_count := np.count_nonzero((amounts < lowest) | (amounts > highest)):
        notes.append(
            f"{name}: {out_of_bounds_count:,} loans are beyond the spec's limits, and would be refused today."
        )
    return statistics | {
        "seen_min": float(amounts[0]),
        "seen_max": float(amounts[-1]),
        "typical": float(amounts[len(amounts) // 2]),
        "whole": column.is_integer,
        "flag": column.is_integer and bool(amounts[0] >= 0 and amounts[-1] <= 1),
    }


def _build_field(
    column: Column,
    default_label: str,
    field_spec: FieldSpec,
    assignment: RoleAssignment,
    role: Role,
    notes: list[str],
) -> Field:
    attributes = field_spec.model_dump(include=_COPIED_KEYS, exclude_none=True)
    attributes |= {
        "special": field_spec.special or (),
        "percent": bool(field_spec.percent),
        "unit": column.unit if column.ordinal else field_spec.unit or "",
        "ordinal": column.ordinal,
    }
    if role in ("feature", "protected", "date", "weight"):
        check_unambiguous(column)
        notes += column.notes
    if role in ("feature", "protected"):
        attributes |= _compute_field_statistics(column, field_spec, notes)
    is_never_missing = role == "feature" and bool(column.is_present.all())
    field = Field(
        name=column.name,
        type=column.type,
        role=role,
        label=field_spec.label or default_label,
        why=assignment.reason if role == "ignored" else None,
        protected_as=assignment.protected_as,
        required=is_never_missing if field_spec.required is None else field_spec.required,
        **attributes,
    )
    return _add_safeguards(field, column, field_spec) if role == "feature" else field


def _build_default_label(table: Table, name: str) -> str:
    file_label = " ".join(table.column_labels.get(name, "").replace("\0", " ").split())
    return file_label[:_MAX_LABEL_LENGTH] if file_label not in ("", name) else build_label(name)


def _add_safeguards(field: Field, column: Column, field_spec: FieldSpec) -> Field:
    """Set the keys that constrain how a scored field may lead to an approval."""
    is_mostly_blank = 2 * int(column.is_present.sum()) < len(column.cells)
    if column.is_yes_or_blank and not field.special:
        field, is_mostly_blank = _read_blank_as_no(field), True
    update: dict[str, object] = {
        "monotone_by_name": infer_field_direction(field),
        "if_missing": field_spec.if_missing or ("score" if is_mostly_blank else "check"),
    }
    if field.type == "number" and len(amounts := column.select_amounts(field.special)):
        update["plausible_min"], update["plausible_max"] = compute_plausible_range(field, amounts)
    return field.model_copy(update=update)


def _read_blank_as_no(field: Field) -> Field:
    if field.type == "number":
        return field.model_copy(update={"blank_value": 0.0, "seen_min": 0.0})
    return field.model_copy(update={"blank_value": 1.0, "levels": (*field.levels, "No")})


def _build_resolved_spec(field: Field, field_spec: FieldSpec, assignment: RoleAssignment) -> FieldSpec:
    """Return `field_spec` with the inferred keys set, except those that must be inferred again from new data."""
    is_scorable = assignment.role in ("feature", "protected")
    is_optional = field.role == "feature" and not field.required
    return field_spec.model_copy(
        update={
            "type": field.type,
            "role": assignment.role,
            "why": assignment.reason,
            "protected_as": field.protected_as or field_spec.protected_as,
            "leak_check": True if is_scorable and not _is_forced_feature(field_spec) else None,
            "label": field.label,
            "required": False if is_optional else field_spec.required,
            "percent": field.percent or field_spec.percent,
            "unit": field.unit or field_spec.unit,
            "ordinal": field.ordinal or field_spec.ordinal,
            "special": field.special or field_spec.special,
        }
    )


def _exclude_leaks(
    columns: list[Column], field_specs: dict[str, FieldSpec], bad: BoolArray, notes: list[Note]
) -> dict[str, str]:
    """Return the exclusion reason of each column that leaks the outcome, and append to `notes`."""
    reasons = {}
    for column_name, finding in find_leaks(columns, bad).items():
        name = sanitise_name(column_name)
        if not finding.is_certain:
            text = f"{name} is suspicious: {finding.evidence}. Check that it is known at application."
            notes.append(Note(text, NoteCode.LEAKAGE_WARNING))
        elif _is_forced_feature(field_specs[column_name]):
            text = f"{name} is scored as the spec asks, but looks like a leak: {finding.evidence}."
            notes.append(Note(text, NoteCode.LEAKAGE_WARNING))
        else:
            reasons[column_name] = f"{LEAKAGE_REASON}: {finding.evidence}"
            notes.append(Note(f"{name} is not scored, as {reasons[column_name]}.", NoteCode.NOT_SCORED))
    return reasons


def _list_role_notes(fields: list[Field]) -> list[Note]:
    names_by_heading: defaultdict[tuple[str, NoteCode], list[str]] = defaultdict(list)
    for field in fields:
        name = sanitise_name(field.name)
        protected_name = f"{name} ({field.protected_as})"
        if field.protected_as and field.role == "feature":
            names_by_heading["Protected, and scored as asked", NoteCode.GENERAL].append(protected_name)
        elif field.protected_as and field.role == "protected":
            names_by_heading["Protected, so not scored", NoteCode.NOT_SCORED].append(protected_name)
        elif field.role == "id":
            names_by_heading["Ids, so not scored", NoteCode.NOT_SCORED].append(name)
        elif field.why and not field.why.startswith(LEAKAGE_REASON):
            names_by_heading[f"Not scored ({field.why})", NoteCode.NOT_SCORED].append(name)
    notes = [
        Note(f"{heading}: {', '.join(names)}.", code) for (heading, code), names in names_by_heading.items()
    ]
    has_unused_date = any(field.why == RAW_DATE_REASON for field in fields)
    if has_unused_date and all(field.role != "date" for field in fields):
        notes.append(
            Note("Name the application date with --date, and the latest loans become the test sample.")
        )
    return notes


def infer_fields(
    table: Table, field_specs: dict[str, FieldSpec], bad: BoolArray, score_protected: bool
) -> InferredFields:
    columns = [_read_specified_column(table, name, field_spec) for name, field_spec in field_specs.items()]
    assignments: dict[str, RoleAssignment] = {}
    has_weight = any(field_spec.role == "weight" for field_spec in field_specs.values())
    for index, column in enumerate(columns):
        assignment = assignments[column.name] = assign_role(
            column, field_specs[column.name], detect_weight=not has_weight
        )
        has_weight |= assignment.role == "weight"
        if assignment.role == "id" and column.type != "category":  # a numeric id is not an amount
            columns[index] = Column(column.cells, "category")
    dates = next((column for column in columns if assignments[column.name].role == "date"), None)
    for column in columns:
        is_inferred_feature = (
            field_specs[column.name].role is None and assignments[column.name].role == "feature"
        )
        if is_inferred_feature and is_period_category(column, dates):
            assignments[column.name] = RoleAssignment("ignored", PERIOD_REASON)

    def is_scored(column: Column) -> bool:
        role = assignments[column.name].role
        return role == "feature" or (role == "protected" and score_protected and column.type != "date")

    leak_notes: list[Note] = []
    column_notes: list[str] = []
    candidates = list(filter(is_scored, columns))
    for name, reason in _exclude_leaks(candidates, field_specs, bad, leak_notes).items():
        assignments[name] = RoleAssignment("ignored", reason, assignments[name].protected_as)

    fields, resolved_specs = [], {}
    for column in columns:
        field_spec, assignment = field_specs[column.name], assignments[column.name]
        field = _build_field(
            column,
            _build_default_label(table, column.name),
            field_spec,
            assignment,
            "feature" if is_scored(column) else assignment.role,
            column_notes,
        )
        fields.append(field)
        resolved_specs[column.name] = _build_resolved_spec(field, field_spec, assignment)
    column_notes += list_unreadable_row_notes(
        [column for column, field in zip(columns, fields, strict=True) if field.role == "feature"]
    )
    return InferredFields(
        columns, fields, resolved_specs, [*_list_role_notes(fields), *leak_notes, *map(Note, column_notes)]
    )

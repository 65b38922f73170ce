"""Notes on spec keys that intake overrides, or that have no effect on this file."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from app.intake.inference.columns import Column
from app.schema.fields import Field
from app.schema.parsing import normalise_name
from app.schema.spec import FieldSpec, Spec
from app.schema.validation import sanitise_name

_MODEL_KEYS = ("edges", "groups", "force", "monotone", "if_missing", "reason", "reason_code")
_VALIDATION_KEYS = ("lowest", "highest", "required")

Finding = tuple[str, str]  # a key of `FieldSpec`, and the rest of the sentence


def list_unused_key_notes(spec: Spec, fields: Sequence[Field], columns: Sequence[Column]) -> list[str]:
    """Return one note for each key under `spec.fields` that does not apply as written."""
    fields_by_key = {
        normalise_name(field.name): (field, column) for field, column in zip(fields, columns, strict=True)
    }
    outcome_column = spec.days_past_due.column if spec.days_past_due else spec.target
    input_names = {
        name
        for field in fields
        if field.derivation and field.role == "feature"
        for name in field.derivation.inputs
    }
    notes = []
    for name, field_spec in spec.fields.items():
        findings: Iterable[Finding] = ()
        if normalise_name(name) in fields_by_key:
            field, column = fields_by_key[normalise_name(name)]
            if field.name in input_names and field.role != "feature":  # these apply through the derived field
                field_spec = field_spec.model_copy(update=dict.fromkeys((*_VALIDATION_KEYS, "if_missing")))
            findings = _check_field(field_spec, field, column)
        elif normalise_name(name) == normalise_name(outcome_column or ""):
            keys = field_spec.model_dump(exclude_none=True)
            findings = [(key, "has no effect: this column is the outcome") for key in keys]
        notes += [f"Spec key fields.{sanitise_name(name)}.{key} {detail}." for key, detail in findings]
    return notes


def _check_field(field_spec: FieldSpec, field: Field, column: Column) -> Iterator[Finding]:
    if field_spec.type not in (None, field.type):
        yield "type", f'is overridden: a column with role "{field.role}" is read as a {field.type}'
    if field_spec.protected_as and not field.protected_as:
        yield "protected_as", f'has no effect: the role is "{field.role}"'
    if field.role in ("feature", "protected") and (absent_codes := _find_absent_codes(field_spec, column)):
        yield "special", f"lists codes that no loan has: {_format_numbers(absent_codes)}"
    if field.role == "feature":
        yield from _check_scored_field(field_spec, field)
        return
    cause = f'the role is "{field.role}"' + (f" ({field.why})" if field.why else "")
    for key in _select_set_keys(field_spec, _MODEL_KEYS):
        yield key, f"has no effect: {cause}"
    for key in _select_set_keys(field_spec, _VALIDATION_KEYS):
        yield key, f"applies only if a policy rule tests the field: {cause}"


def _check_scored_field(field_spec: FieldSpec, field: Field) -> Iterator[Finding]:
    if field_spec.if_missing and field.required:
        yield "if_missing", "has no effect: the field is required, so set required = false to accept blanks"
    if field.edges and field.seen_min is not None and field.seen_max is not None:
        out_of_range_edges = [edge for edge in field.edges if not field.seen_min < edge <= field.seen_max]
        if out_of_range_edges:
            seen_range = f"{field.seen_min:.15g} to {field.seen_max:.15g}"
            yield (
                "edges",
                f"leaves a bin empty at {_format_numbers(out_of_range_edges)}: the loans range from {seen_range}",
            )


def _select_set_keys(field_spec: FieldSpec, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if (value := getattr(field_spec, key)) is not None and value is not False]


def _find_absent_codes(field_spec: FieldSpec, column: Column) -> list[float]:
    return [code for code in field_spec.special or () if not np.any(column.sorted_values == code)]


def _format_numbers(numbers: Iterable[float]) -> str:
    return ", ".join(f"{number:.15g}" for number in numbers)

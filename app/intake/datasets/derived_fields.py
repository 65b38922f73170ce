"""Adding a spec's `[derived]` fields to those that were inferred from a file's columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from app.anonymity import RARE_LEVEL_CODE
from app.errors import FieldError, InvalidInput
from app.expressions.checker import Expression
from app.expressions.parser import parse_expression
from app.expressions.tree import ExpressionError, serialize_tree
from app.intake.datasets.anonymisation import anonymise_dataset
from app.intake.datasets.loan_dataset import CANONICAL_FORMAT
from app.intake.formats.tables import Table
from app.intake.inference.columns import Column, check_unambiguous
from app.intake.inference.fields import InferredFields, infer_fields
from app.intake.inference.leakage import find_leaks
from app.intake.inference.notes import Note, NoteCode
from app.intake.inference.protected_attributes import detect_attribute_by_name, detect_attribute_by_values
from app.intake.inference.roles import EMPTY_REASON, LEAKAGE_REASON, should_store_column
from app.schema.arrays import BoolArray, FloatArray
from app.schema.dataset import Dataset
from app.schema.derived import (
    TODAY,
    DerivedProgram,
    check_derived_trees,
    compile_derived_columns,
    format_derived_key,
)
from app.schema.fields import Derivation, Field, FieldType, Schema
from app.schema.matrix import build_matrix
from app.schema.parsing import normalise_name
from app.schema.readers import UNSEEN_CODE
from app.schema.spec import FieldSpec, Spec
from app.schema.validation import format_name_list, sanitise_name

_FIELD_TYPES: dict[str, FieldType] = {
    "number": "number",
    "boolean": "number",
    "text": "category",
    "date": "date",
}
_DATE_REASON = "it is a derived date"


def _describe_unscored_inputs(
    table: Table, inferred: InferredFields, name_keys: set[str], bad: BoolArray
) -> list[Field]:
    """Return the fields, with the levels, ranges and checks of a feature on each unscored one in `name_keys`."""
    field_specs = {
        field.name: inferred.field_specs[field.name].model_copy(
            update={"role": "feature", "leak_check": None}
        )
        for field in inferred.fields
        if normalise_name(field.name) in name_keys and field.role in ("ignored", "protected")
        if field.type != "date"
    }
    features = {field.name: field for field in infer_fields(table, field_specs, bad, False).fields}
    fields = []
    for field, column in zip(inferred.fields, inferred.columns, strict=True):
        update: dict[str, object] = {}
        if normalise_name(field.name) in name_keys and field.role != "feature":
            field_spec, feature = inferred.field_specs[field.name], features.get(field.name)
            if feature and feature.role == "feature":
                update = dict(feature) | {"role": field.role, "why": field.why, "monotone_by_name": None}
            else:  # a date, or a constant
                is_mostly_blank = 2 * int(column.is_present.sum()) < len(column.cells)
                update["if_missing"] = field_spec.if_missing or ("score" if is_mostly_blank else "check")
                if field.type == "category":
                    update["levels"] = column.levels.names
                elif len(column.sorted_values):
                    update["typical"] = float(column.sorted_values[len(column.sorted_values) // 2])
            update["protected_as"], update["required"] = field.protected_as, field.required
            if field.protected_as is None and field_spec.protected_as is None and field.role == "ignored":
                update["protected_as"] = detect_attribute_by_values(column)
        fields.append(field.model_copy(update=update))
    return fields


def _check_inputs(name: str, inputs: Sequence[Field], columns: Mapping[str, Column]) -> None:
    key = format_derived_key(name)
    if not inputs:
        raise ExpressionError(key, 0, "must use at least one field of the application")
    for field in inputs:
        check_unambiguous(columns[field.name])
        is_stored = should_store_column(field, columns[field.name]) or field.why == EMPTY_REASON
        if field.role in ("id", "weight") or not is_stored:
            cause = (
                f"its role is {field.role}" if is_stored else "free text and contact details are not stored"
            )
            raise ExpressionError(key, 0, f"cannot use '{sanitise_name(field.name)}': {cause}")


def _find_leaking_names(inputs: Sequence[Field], columns: Mapping[str, Column], bad: BoolArray) -> set[str]:
    """An input that the spec ignores was not checked for leakage, so it is checked here."""
    unscored = [field for field in inputs if field.role in ("ignored", "protected") and field.type != "date"]
    findings = find_leaks([columns[field.name] for field in unscored], bad) if len(bad) else {}
    return {name for name, finding in findings.items() if finding.is_certain} | {
        field.name for field in inputs if (field.why or "").startswith(LEAKAGE_REASON)
    }


def _resolve_field_spec(
    name: str,
    field_spec: FieldSpec,
    expression: Expression,
    inputs: Sequence[Field],
    leaking_names: set[str],
    notes: list[Note],
) -> FieldSpec:
    """Set the type from `expression`, and the role from the protected or leaking status of its `inputs`."""
    field_type, role = _FIELD_TYPES[expression.type], field_spec.role
    if role not in (None, "feature", "protected", "ignored"):
        detail = "must be feature, protected or ignored for a derived field"
        raise InvalidInput.from_field_errors(FieldError(f"fields.{sanitise_name(name)}.role", detail))
    is_forced = role == "feature" and not field_spec.leak_check
    inherited_attribute = next((field.protected_as for field in inputs if field.protected_as), None)
    protected_as = field_spec.protected_as or inherited_attribute
    if protected_as is None and field_spec.protected_as is None:
        protected_as = detect_attribute_by_name(name)
    update: dict[str, object] = {
        "type": field_type,
        "protected_as": protected_as or field_spec.protected_as,
        "required": bool(field_spec.required),
        "special": field_spec.special or (() if field_type == "number" else None),
    }
    leak = next((sanitise_name(field.name) for field in inputs if field.name in leaking_names), None)
    if leak and is_forced:
        text = f"{sanitise_name(name)} is scored as the spec asks, but is derived from the leak {leak}."
        notes.append(Note(text, NoteCode.LEAKAGE_WARNING))
    elif leak and role != "ignored":
        why = f"{LEAKAGE_REASON}: it is derived from {leak}"
        notes.append(Note(f"{sanitise_name(name)} is not scored, as {why}.", NoteCode.NOT_SCORED))
        update |= {"role": "ignored", "why": why}
    elif role is None and field_type == "date":
        update |= {"role": "ignored", "why": _DATE_REASON}
    elif role is None or (role == "feature" and not is_forced and not field_spec.protected_as):
        update |= {"role": "protected" if protected_as else "feature", "leak_check": True}
    return field_spec.model_copy(update=update)


def _format_results(name: str, results: FloatArray, field_type: FieldType, texts: Sequence[str]) -> pl.Series:
    if field_type == "category":
        return pl.Series(name, texts, pl.String).gather(pl.Series(results, nan_to_null=True).cast(pl.UInt32))
    return Column(pl.Series(name, [], pl.String), field_type, results).to_canonical_text()


def _list_direction_notes(fields: Sequence[Field]) -> list[Note]:
    derived_names: dict[str, list[str]] = {field.name: [] for field in fields if field.role == "feature"}
    for field in fields:
        for input_name in field.derivation.inputs if field.derivation and field.role == "feature" else ():
            derived_names.get(input_name, []).append(sanitise_name(field.name))
    return [
        Note(
            f"{sanitise_name(name)} is scored both itself and through {format_name_list(names)}. A direction "
            "holds for each with the others fixed, not for their total effect. To score it only through "
            'the derived fields, give it role = "ignored".'
        )
        for name, names in derived_names.items()
        if names
    ]


def _require_scored_inputs(inferred: InferredFields) -> InferredFields:
    """Like a feature, an input of a scored derived field is required if the file never lacks it."""
    input_names = {
        name
        for field in inferred.fields
        if field.role == "feature" and field.derivation
        for name in field.derivation.inputs
    }
    fields, field_specs = list(inferred.fields), dict(inferred.field_specs)
    for index, (field, column) in enumerate(zip(fields, inferred.columns, strict=True)):
        if field.name in input_names and field_specs[field.name].required is None:
            fields[index] = field.model_copy(update={"required": bool(column.is_present.all())})
            if not fields[index].required:
                field_specs[field.name] = field_specs[field.name].model_copy(update={"required": False})
    return replace(inferred, fields=fields, field_specs=field_specs)


def _get_loan_days(inferred: InferredFields) -> FloatArray | float:
    """Return `today` in training: each loan's date, or NaN where it has none."""
    pairs = zip(inferred.fields, inferred.columns, strict=True)
    return next((column.values for field, column in pairs if field.role == "date"), math.nan)


def compute_derived_columns(dataset: Dataset, inferred: InferredFields) -> None:
    """Fill the derived columns of `dataset` as scoring will: from its final schema, with rare levels pooled."""
    build_matrix(compile_derived_columns(dataset.schema), dataset.values, _get_loan_days(inferred))
    for field, codes in zip(dataset.schema.fields, dataset.values.T, strict=True):
        if field.derivation and field.rare_level_count:
            codes[codes == UNSEEN_CODE] = RARE_LEVEL_CODE


def add_derived_fields(table: Table, spec: Spec, inferred: InferredFields, bad: BoolArray) -> InferredFields:
    """Return `inferred` followed by the derived fields, each inferred from its computed values like a column."""
    if not spec.derived:
        return inferred
    for name in spec.derived:
        if table.find_column(name):
            raise ExpressionError(format_derived_key(name), 0, "is also a column of the file; rename one")
    trees = {name: parse_expression(text, format_derived_key(name)) for name, text in spec.derived.items()}
    name_keys = {
        normalise_name(str(node.value))
        for tree in trees.values()
        for node in tree.walk()
        if node.op == "name"
    }
    fields = _describe_unscored_inputs(table, inferred, name_keys, bad)
    expressions = check_derived_trees(trees, fields)
    fields_by_name = {field.name: field for field in fields}
    columns = {column.name: column for column in inferred.columns}
    used_fields = [field for field in fields if normalise_name(field.name) in name_keys]
    leaking_names = _find_leaking_names(used_fields, columns, bad)

    stated_specs = {normalise_name(name): field_spec for name, field_spec in spec.fields.items()}
    field_specs, derivations = {}, {}
    notes: list[Note] = []
    for name, expression in expressions.items():
        inputs = [fields_by_name[variable.name] for variable in expression.variables if variable != TODAY]
        _check_inputs(name, inputs, columns)
        if expression.type not in _FIELD_TYPES:
            raise ExpressionError(format_derived_key(name), 0, "is always null")
        if (uses_today := TODAY in expression.variables) and all(field.role != "date" for field in fields):
            detail = "uses today, which in training is the loan's date: name that column with the key date"
            raise ExpressionError(format_derived_key(name), 0, detail)
        stated_spec = stated_specs.get(normalise_name(name), FieldSpec())
        field_specs[name] = _resolve_field_spec(name, stated_spec, expression, inputs, leaking_names, notes)
        derivations[name] = Derivation(
            expression=spec.derived[name],
            tree=serialize_tree(trees[name]),
            inputs=tuple(field.name for field in inputs),
            uses_today=uses_today,
        )

    # Rare levels are pooled first: the model will not know their names, so they are null at scoring too.
    used_columns = [columns[field.name] for field in used_fields]
    values = np.column_stack([column.values for column in used_columns])
    used_inputs = Dataset(Schema(fields=tuple(used_fields)), values, bad, np.ones(len(bad)))
    program = DerivedProgram(expressions, anonymise_dataset(used_inputs, used_columns, spec).schema.fields)
    notes += [
        Note(f"[derived] names '{sanitise_name(text)}', which no loan has in {sanitise_name(field_name)}.")
        for field_name, text in program.list_unknown_levels()
    ]
    frame = pl.DataFrame(
        _format_results(name, results, _FIELD_TYPES[expression.type], program.texts_by_name.get(name, ()))
        for (name, expression), results in zip(
            expressions.items(), program.evaluate(values, _get_loan_days(inferred)), strict=True
        )
    )
    derived_table = Table(frame, table.row_numbers, formats=dict.fromkeys(frame.columns, CANONICAL_FORMAT))
    derived = infer_fields(derived_table, field_specs, bad, spec.score_protected)
    fields += [field.model_copy(update={"derivation": derivations[field.name]}) for field in derived.fields]
    return _require_scored_inputs(
        InferredFields(
            [*inferred.columns, *derived.columns],
            fields,
            inferred.field_specs | derived.field_specs,
            [*inferred.notes, *notes, *derived.notes, *_list_direction_notes(fields)],
        )
    )

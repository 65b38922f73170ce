"""Inputs: fields that a policy declares and callers send, which the training file need not have."""

from collections.abc import Mapping
from typing import Literal, Self

import pydantic

from app.errors import FieldError, InvalidInput
from app.schema.fields import BooleanField, Field, Schema
from app.schema.parsing import normalise_level, normalise_name
from app.schema.spec import ShortText, Texts
from app.schema.validation import StrictModel, sanitise_name

MAX_INPUTS = 500
_MAX_NAME_LENGTH = 100
_MAX_LEVELS = 1_000


class InputSpec(StrictModel):
    type: Literal["number", "category", "boolean", "date"]
    levels: Texts = pydantic.Field(default=(), max_length=_MAX_LEVELS)
    required: bool = False
    protected_as: ShortText | None = None
    label: ShortText = ""
    lowest: float | None = None
    highest: float | None = None

    @pydantic.model_validator(mode="after")
    def _check_keys_for_type(self) -> Self:
        if bool(self.levels) != (self.type == "category"):
            raise ValueError("levels must be given for a category, and for no other type")
        keys = [normalise_level(level) for level in self.levels]
        if None in keys or len(set(keys)) < len(keys):
            raise ValueError("levels must be distinct, and none may be a spelling of missing, such as NA")
        if self.type != "number" and (self.lowest, self.highest) != (None, None):
            raise ValueError("lowest and highest apply only to a number")
        if self.lowest is not None and self.highest is not None and self.highest < self.lowest:
            raise ValueError("highest must not be below lowest")
        return self


def _build_input_field(name: str, spec: InputSpec) -> Field:
    is_boolean, words = spec.type == "boolean", name.replace("_", " ")
    return (BooleanField if is_boolean else Field)(
        name=name,
        type="number" if spec.type == "boolean" else spec.type,
        role="protected" if spec.protected_as else "ignored",
        label=spec.label or words[0].upper() + words[1:],
        protected_as=spec.protected_as or None,
        required=spec.required,
        lowest=spec.lowest,
        highest=spec.highest,
        levels=spec.levels,
        flag=is_boolean,
        whole=is_boolean,
    )


def _merge_input(field: Field, spec: InputSpec, is_read_by_model: bool, key: str) -> Field:
    """Apply `spec` to the model's `field` of the same name. Values that the model reads keep their encoding."""
    declared = _build_input_field(field.name, spec)
    protected_as = field.protected_as or declared.protected_as
    if not is_read_by_model:
        return declared.model_copy(update={"protected_as": protected_as, "label": spec.label or field.label})
    if field.type != declared.type and not (spec.type == "boolean" and field.yes_no_codes):
        detail = f"must be {field.type}, as the model reads a field of this name"
        raise InvalidInput.from_field_errors(FieldError(f"{key}.type", detail))
    return field.model_copy(
        update={
            "protected_as": protected_as,
            "required": field.required or spec.required,
            "lowest": max(
                (bound for bound in (field.lowest, spec.lowest) if bound is not None), default=None
            ),
            "highest": min(
                (bound for bound in (field.highest, spec.highest) if bound is not None), default=None
            ),
        }
    )


def build_fields(schema: Schema, inputs: Mapping[str, InputSpec]) -> tuple[Field, ...]:
    """Return the field of each matrix column: the model's fields, then the `inputs` that it lacks.

    An input that the model also has shares its column, so a policy stays valid after retraining on that input.
    """
    if len(inputs) > MAX_INPUTS:
        raise InvalidInput.from_field_errors(FieldError("inputs", f"must have at most {MAX_INPUTS} keys"))
    fields = list(schema.fields)
    columns_by_key = {normalise_name(field.name): column for column, field in enumerate(fields)}
    derivation_keys = {
        normalise_name(name) for field in fields if field.derivation for name in field.derivation.inputs
    }
    declared_keys = set()
    for name, spec in inputs.items():
        name_key, error_key = normalise_name(name), f"inputs.{sanitise_name(name)}"
        if not name_key or not name.isprintable() or len(name) > _MAX_NAME_LENGTH:
            detail = f"must be a printable name of at most {_MAX_NAME_LENGTH} characters"
            raise InvalidInput.from_field_errors(FieldError(error_key, detail))
        if name_key in declared_keys:
            raise InvalidInput.from_field_errors(FieldError(error_key, "is declared more than once"))
        declared_keys.add(name_key)
        if (column := columns_by_key.get(name_key)) is None:
            fields.append(_build_input_field(name, spec))
        elif fields[column].derivation:
            raise InvalidInput.from_field_errors(FieldError(error_key, "is a derived field of the model"))
        else:
            is_read_by_model = fields[column].role in ("feature", "protected") or name_key in derivation_keys
            fields[column] = _merge_input(fields[column], spec, is_read_by_model, error_key)
    return tuple(fields)

"""Resolving the spec's `groups` to the levels of a category."""

from app.errors import FieldError, InvalidInput
from app.schema.fields import Field
from app.schema.level_groups import match_level_groups
from app.schema.spec import FieldSpec
from app.schema.validation import format_name_list, sanitise_name


def resolve_level_groups(field: Field, field_spec: FieldSpec, is_reused: bool, notes: list[str]) -> Field:
    """Return `field` with `groups` in the spelling of its levels.

    An unknown level is an error, unless the spec `is_reused` from an earlier file: then it is added to `notes`.
    """
    if not field_spec.groups or field.role != "feature":
        return field
    key = f"fields.{sanitise_name(field.name)}.groups"
    if field.type != "category":
        raise InvalidInput.from_field_errors(FieldError(key, "is only for categories; a number takes edges"))
    groups, unknown_names = match_level_groups(field_spec.groups, field.levels)
    if unknown_names:
        quoted_names = [f'"{sanitise_name(name)}"' for name in unknown_names]
        detail = f"no loan has the level {format_name_list(quoted_names)}"
        if not is_reused:
            raise InvalidInput.from_field_errors(FieldError(key, detail))
        notes.append(f"{key}: {detail}.")
    return field.model_copy(update={"groups": groups})

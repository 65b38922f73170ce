"""Validating specs, policies and requests, with errors that name the key."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from app.errors import FieldError, InvalidInput, TooLarge

MAX_TOML_CHARACTERS = 1_000_000
MAX_ERRORS_SHOWN = 20


class StrictModel(BaseModel):
    """An immutable model that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def sanitise_name(name: object) -> str:
    """Return `name` truncated and without unprintable characters, for quoting in a message."""
    return "".join(character if character.isprintable() else "?" for character in str(name)[:80])


def format_name_list(names: Sequence[str], max_names: int = 6) -> str:
    """Return `names` as "a, b and c", abbreviated to `max_names` items."""
    if len(names) > max_names:
        names = [*names[: max_names - 1], f"{len(names) - max_names + 1:,} more"]
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else "".join(names)


def convert_pydantic_errors(records: Sequence[Mapping[str, Any]], root_name: str) -> list[FieldError]:
    """Convert pydantic's error records to field errors, omitting the input values."""
    return [
        FieldError(
            ".".join(map(sanitise_name, record["loc"])) or root_name,
            "is not a known key"
            if record["type"] == "extra_forbidden"
            else record["msg"].removeprefix("Value error, "),
        )
        for record in records[:MAX_ERRORS_SHOWN]
    ]


def validate_model[ModelT: BaseModel](model_class: type[ModelT], content: object, root_name: str) -> ModelT:
    try:
        return model_class.model_validate(content)
    except ValidationError as error:
        raise InvalidInput.from_field_errors(*convert_pydantic_errors(error.errors(), root_name)) from None


def load_toml[ModelT: BaseModel](model_class: type[ModelT], text: str, root_name: str) -> ModelT:
    if len(text) > MAX_TOML_CHARACTERS:
        raise TooLarge(f"The {root_name} is longer than {MAX_TOML_CHARACTERS:,} characters.")
    try:
        content = tomllib.loads(text.removeprefix("\ufeff"))
    except ValueError as error:
        raise InvalidInput.from_field_errors(FieldError(root_name, f"is not valid TOML: {error}")) from None
    except RecursionError:
        raise InvalidInput.from_field_errors(FieldError(root_name, "is nested too deeply")) from None
    return validate_model(model_class, content, root_name)

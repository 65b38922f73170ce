"""Validation of product names, key names, identities of people and ids."""

import re
import unicodedata
from typing import Annotated

from pydantic import GetPydanticSchema, StringConstraints
from pydantic_core import core_schema

from app.errors import FieldError, InvalidInput

MAX_ID_LENGTH = 200
# A float has lost its spelling and perhaps digits, so two ids could become one. This check runs in
# pydantic-core, because a Python validator would slow /score.
_TEXT_OR_INTEGER = core_schema.union_schema(
    [core_schema.str_schema(strict=True), core_schema.int_schema(strict=True)],
    mode="left_to_right",
    custom_error_type="id_type",
    custom_error_message="must be text, or an integer without a decimal point or exponent",
)
Id = Annotated[
    str,
    StringConstraints(strip_whitespace=True, max_length=MAX_ID_LENGTH, pattern=r"^[^\x00-\x1f]*$"),
    GetPydanticSchema(
        lambda source, handler: core_schema.chain_schema([_TEXT_OR_INTEGER, handler(source)]),
        lambda schema, handler: handler(schema["steps"][1]),
    ),
]
_QUOTED_STRING = re.compile(r'"((?:[^"\\]|\\["\\])*)"')

DEMO_PRODUCT = "demo"


def parse_idempotency_header(value: bytes) -> str:
    """Return the key in an `Idempotency-Key` header, which may be bare or an RFC 9651 quoted string."""
    text = value.decode(errors="surrogateescape")
    if text[:1] == '"' and (match := _QUOTED_STRING.fullmatch(text)):
        return re.sub(r"\\(.)", r"\1", match[1])
    return text


def parse_product_name(text: str) -> str:
    """Normalise and validate a product name. It is also a directory name, so only path-safe characters pass."""
    name = text.strip().lower()
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name):
        detail = "must be 1 to 63 letters, digits, hyphens or underscores, and start with a letter or digit"
        raise InvalidInput.from_field_errors(FieldError("product", detail))
    return name


def parse_key_name(text: str) -> str:
    """Validate a key name. Colons and parentheses are reserved for actors that are not keys."""
    name = text.strip()
    # `\w` does not match combining marks, which many scripts need.
    base_characters = "".join(character for character in name if unicodedata.category(character)[0] != "M")
    if len(name) > 100 or not re.fullmatch(r"\w[\w .,@+'\u2019-]*", base_characters):
        detail = "must be 1 to 100 letters, digits, spaces or any of . , ' @ + - _, and start with a letter or digit"
        raise InvalidInput.from_field_errors(FieldError("name", detail))
    return name


def format_person_identity(person_id: int) -> str:
    return f"person:{person_id}"


def format_person_actor(person_id: int, name: str) -> str:
    """Return a person's name in reviews and the audit trail. The suffix distinguishes equal names."""
    return f"{name} ({format_person_identity(person_id)})"


def parse_person_id(text: str) -> int | None:
    """Return the id in a person's identity or actor name, or None for any other actor."""
    match = re.fullmatch(r"person:([0-9]{1,9})|[^:]* \(person:([0-9]{1,9})\)", text)
    return int(match[1] or match[2]) if match else None


def parse_actor_identity(actor: str) -> str:
    """Return the `Principal.identity` of an actor's name. A command-line actor is its own identity."""
    return actor if (person_id := parse_person_id(actor)) is None else format_person_identity(person_id)


def is_uuid(text: str) -> bool:
    """Check that `text` has the shape of a decision, job or file id, so other text never reaches a query."""
    return re.fullmatch(r"[0-9a-f-]{36}", text) is not None

"""Errors in the fields of an application, with codes that logic can branch on."""

from typing import Literal, Self

from app.errors import FieldError

FieldErrorCode = Literal[
    "required",
    "below_minimum",
    "above_maximum",
    "invalid_value",
    "unknown_field",
    "duplicate_field",
    "malformed_row",
]


class ApplicationFieldError(FieldError):
    """A `FieldError` with a `code`. The code is not an item of the tuple, so it is not serialized as JSON."""

    code: FieldErrorCode

    def __new__(cls, field: str, detail: str, code: FieldErrorCode) -> Self:
        error = super().__new__(cls, field, detail)
        error.code = code
        return error

    def __getnewargs__(self) -> tuple[str, str, FieldErrorCode]:
        return self.field, self.detail, self.code

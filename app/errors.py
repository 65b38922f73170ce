"""Exceptions with stable codes. Messages are safe to display: they never contain applicant data or keys."""

from collections.abc import Sequence
from typing import NamedTuple


class FieldError(NamedTuple):
    field: str
    detail: str

    def __str__(self) -> str:
        return f"{self.field}: {self.detail}"


class LendscoreError(Exception):
    """Base class of expected errors, whose `message` is shown to the user."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None, errors: Sequence[FieldError] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.errors = list(errors)
        if code is not None:
            self.code = code


class InvalidInput(LendscoreError):
    code = "invalid_input"

    @classmethod
    def from_field_errors(cls, *errors: FieldError, code: str | None = None) -> InvalidInput:
        return cls("; ".join(map(str, errors)), code=code, errors=errors)


class TooLarge(LendscoreError):
    code = "too_large"


class NotFound(LendscoreError):
    code = "not_found"


class Conflict(LendscoreError):
    """The request is well formed, but conflicts with the current state."""

    code = "conflict"


class PreconditionFailed(LendscoreError):
    """The request's `If-Match` header does not name the current version."""

    code = "precondition_failed"


class NotAuthenticated(LendscoreError):
    code = "not_authenticated"


class NotAllowed(LendscoreError):
    code = "not_allowed"


class TooManyAttempts(LendscoreError):
    code = "too_many_attempts"


class Unavailable(LendscoreError):
    """Nothing was decided; the same request may succeed later."""

    code = "unavailable"


class DamagedArtifact(LendscoreError):
    code = "damaged_artifact"

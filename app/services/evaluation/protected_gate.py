"""The promotion gate for scored columns that may be protected, and that no analyst has confirmed."""

from collections.abc import Mapping
from typing import cast

from app.errors import FieldError
from app.schema.parsing import normalise_name
from app.schema.spec import Spec
from app.schema.validation import format_name_list, sanitise_name
from app.storage.registry import RunRow

_MAX_COLUMNS_LISTED = 30


def check_doubtful_columns(doubts: Mapping[str, str]) -> list[FieldError]:
    """Return a gate failure that names the columns in `doubts`, if there are any."""
    if not doubts:
        return []
    descriptions = [f"{sanitise_name(name)} ({reason})" for name, reason in doubts.items()]
    detail = (
        f"it scores columns that may be protected: {format_name_list(descriptions, _MAX_COLUMNS_LISTED)}. "
        'Train or import again with role = "protected" on any that is, and protected_checked = true'
    )
    return [FieldError("protected_unchecked", detail)]


def assess_doubtful_columns(run: RunRow, live_spec: Spec | None) -> tuple[list[FieldError], list[str]]:
    """Return the gate failures and warnings of `run`. A column that is already scored live is only a warning."""
    doubts = cast(Mapping[str, str], run.summary.get("doubtful_columns", {}))
    live_fields = live_spec.fields if live_spec else {}
    live_names = {normalise_name(name) for name, field in live_fields.items() if field.role == "feature"}
    new_doubts = {name: reason for name, reason in doubts.items() if normalise_name(name) not in live_names}
    existing_doubts = {name: reason for name, reason in doubts.items() if name not in new_doubts}
    warnings = [
        f"Like the live model, {failure.detail}." for failure in check_doubtful_columns(existing_doubts)
    ]
    return check_doubtful_columns(new_doubts), warnings

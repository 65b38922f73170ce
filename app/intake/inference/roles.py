"""Assigning each column a role: feature, protected, id, weight or ignored."""

from typing import NamedTuple

import numpy as np

from app.errors import FieldError, InvalidInput
from app.intake.inference import column_names
from app.intake.inference.columns import HIGH_CARDINALITY_THRESHOLD, Column
from app.intake.inference.protected_attributes import detect_attribute_by_name, detect_attribute_by_values
from app.schema.fields import Field, Role
from app.schema.spec import FieldSpec
from app.schema.validation import sanitise_name

# Stored specs hold these texts in `why`, and they are compared when a spec is reused. Do not reword them.
LEAKAGE_REASON = "it gives the outcome away"  # a prefix; the evidence follows
EMPTY_REASON = "it is empty"
CONSTANT_REASON = "it is the same for every loan"
FREE_TEXT_REASON = "it is free text"
CONTACT_DETAIL_REASON = "it is a name or a contact detail"
RAW_DATE_REASON = "dates are not scored as raw values"
DETECTED_BY_VALUES_REASON = "recognised by its values"
POSSIBLE_WEIGHT_REASON = "it may be a sampling weight; if so, pass --weight"


class RoleAssignment(NamedTuple):
    role: Role
    reason: str | None = None
    protected_as: str | None = None


def _is_id(column: Column) -> bool:
    present_count, distinct_count = int(column.is_present.sum()), column.distinct_count
    if (
        column.type == "date"
        or (column.type == "number" and not column.is_integer)
        or column_names.is_amount(column.name)
    ):
        return False
    if column_names.is_id(column.name):
        # A branch or dealer id is a category, unless most of its values are unique.
        if column_names.detect_id_owner(column.name) == "other":
            return distinct_count > 0.5 * present_count
        return distinct_count > 0.5 * present_count or distinct_count > max(
            HIGH_CARDINALITY_THRESHOLD, present_count / 100
        )
    if distinct_count <= HIGH_CARDINALITY_THRESHOLD or column_names.is_contact_detail(column.name):
        return False
    if column.type == "category":
        cells = column.cells.drop_nulls().head(1_000)
        min_distinct_share = 0.95 if column_names.is_code(column.name) else 0.5
        return distinct_count > min_distinct_share * present_count and bool(
            cells.str.contains(r"^[\w./-]*\d[\w./-]*$").all()
        )
    minimum, maximum = column.sorted_values[[0, -1]]
    if distinct_count < len(column.cells) or minimum < 0:
        return False
    # Amounts repeat, or spread over several orders of magnitude. Serial numbers do neither.
    has_fixed_length = len(f"{minimum:.0f}") == len(f"{maximum:.0f}") > 6
    return bool(
        maximum - minimum < 2 * distinct_count or has_fixed_length or (np.diff(column.values) > 0).all()
    )


def _is_weight(column: Column) -> bool:
    if column.type != "number":
        return False
    if column_names.is_sampling_weight(column.name):
        return True
    # A sampling weight has one value per stratum; a physical weight has many values.
    has_low_cardinality = column.distinct_count <= HIGH_CARDINALITY_THRESHOLD
    return (
        column_names.is_possible_weight(column.name)
        and has_low_cardinality
        and bool((column.values > 0).all())
    )


def _is_free_text(column: Column) -> bool:
    if column.type != "category" or column.distinct_count <= HIGH_CARDINALITY_THRESHOLD:
        return False
    distinct_share = column.distinct_count / int(column.is_present.sum())
    mean_length = column.cells.head(10_000).str.len_chars().mean()
    is_text_like = (
        isinstance(mean_length, float) and mean_length > 60
    ) or column.distinct_count > 2_000  # e.g. job titles
    return distinct_share > (0.95 if column_names.is_code(column.name) else 0.1 if is_text_like else 0.5)


def _find_unusable_reason(column: Column) -> str | None:
    if not column.distinct_count and not column.ambiguity:
        return EMPTY_REASON
    return CONSTANT_REASON if column.distinct_count == 1 and column.is_present.all() else None


def _infer_role(column: Column, protected_attribute: str | None, detect_weight: bool) -> RoleAssignment:
    if column.type == "date" and (protected_attribute != "age" or column.ambiguity):
        return RoleAssignment("ignored", RAW_DATE_REASON, protected_attribute)
    if detect_weight and _is_weight(column):
        return RoleAssignment("weight")
    if reason := _find_unusable_reason(column):
        return RoleAssignment("ignored", reason, protected_attribute)
    if column.type == "number" and column_names.is_possible_weight(column.name):
        return RoleAssignment("ignored", POSSIBLE_WEIGHT_REASON)
    if _is_id(column):
        return RoleAssignment("id")
    if column_names.is_contact_detail(column.name) and column.distinct_count > min(
        HIGH_CARDINALITY_THRESHOLD, len(column.cells) / 2
    ):
        return RoleAssignment("ignored", CONTACT_DETAIL_REASON)
    if _is_free_text(column):
        return RoleAssignment("ignored", FREE_TEXT_REASON, protected_attribute)
    return RoleAssignment("protected" if protected_attribute else "feature", None, protected_attribute)


def should_store_column(field: Field, column: Column) -> bool:
    """Return whether to store `column` with the training data. A later spec may score an ignored column."""
    if field.role != "ignored":
        return True
    may_be_personal = column_names.is_contact_detail(field.name) or _is_free_text(column)
    return not (may_be_personal or column.ambiguity or field.why in (EMPTY_REASON, FREE_TEXT_REASON))


def assign_role(column: Column, field_spec: FieldSpec, detect_weight: bool) -> RoleAssignment:
    """Return the role in `field_spec`, or infer one from the name and values. Leakage is checked separately."""
    protected_attribute = (
        detect_attribute_by_name(column.name)
        if field_spec.protected_as is None
        else field_spec.protected_as or None
    )
    if field_spec.role is None:
        detected_attribute = (
            detect_attribute_by_values(column)
            if field_spec.protected_as is None and not protected_attribute and not column.ambiguity
            else None
        )
        return (
            RoleAssignment("protected", DETECTED_BY_VALUES_REASON, detected_attribute)
            if detected_attribute
            else _infer_role(column, protected_attribute, detect_weight)
        )
    if field_spec.role == "ignored":
        return RoleAssignment("ignored", field_spec.why or "the spec says so", protected_attribute)
    if field_spec.role not in ("feature", "protected"):
        return RoleAssignment(field_spec.role)
    is_birth_date = field_spec.role == "protected" and protected_attribute in ("age", None)
    if column.type == "date" and not is_birth_date:
        detail = f"{RAW_DATE_REASON}; add a column of months or years instead"
        raise InvalidInput.from_field_errors(FieldError(f"fields.{sanitise_name(column.name)}.role", detail))
    if reason := _find_unusable_reason(column):
        return RoleAssignment("ignored", reason, protected_attribute)
    if field_spec.role == "protected":
        return RoleAssignment(
            "protected",
            field_spec.why if field_spec.why == DETECTED_BY_VALUES_REASON else None,
            protected_attribute or ("age" if column.type == "date" else "protected"),
        )
    return RoleAssignment("feature", None, protected_attribute)

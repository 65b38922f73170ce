"""The reasons that a decision can have, each with a stable code and a text."""

import math
from collections.abc import Iterable, Sequence
from typing import Final, NamedTuple

import numpy as np

from app.errors import FieldError, InvalidInput
from app.policy import phrases
from app.policy.checked_policy import CheckedPolicy
from app.policy.error_locations import locate_errors
from app.policy.levels import check_levels
from app.policy.rules import check_history_comparisons
from app.policy.schemas import Policy, ReasonOverride
from app.schema.arrays import FloatArray, IntArray
from app.schema.directions import Direction
from app.schema.fields import Field, Schema
from app.schema.parsing import normalise_name

MISSING_VALUE: Final = "missing_value"  # the code of a reason and of a warning


class Reason(NamedTuple):
    code: str
    field: str
    text: str


def check_policy_names(policy: Policy, schema: Schema) -> None:
    """Raise `InvalidInput` for a misspelt field or level, when a policy is saved or back-tested.

    Loading does not check this: a stored policy must keep working with a model that lacks the field or level.
    """
    with locate_errors(policy.toml):
        field_keys = {normalise_name(field.name) for field in schema.fields}
        for name in policy.reasons:
            if normalise_name(name) not in field_keys:
                raise InvalidInput.from_field_errors(
                    FieldError(f"reasons.{name}", "is not a field of the model")
                )
        checked = CheckedPolicy(policy, schema)
        check_levels(checked)
        check_history_comparisons(checked.namespace)
        if checked.offer:
            checked.offer.check_lowest_amount()
        policy.build_notice_wording()
        if policy.bureau:
            policy.bureau.check_field_names([*(field.name for field in schema.fields), *policy.inputs])


class ReasonTable:
    """Every reason that one model and policy can give. Decisions refer to them by index.

    The first reason with each code does not depend on a value, so it can represent that code in a summary.
    """

    def __init__(self, policy: Policy, schema: Schema, directions: Sequence[Direction]) -> None:
        self.reasons: list[Reason] = []
        fields = schema.fields
        codes, custom_texts = _resolve_codes_and_texts(policy, schema)
        code_texts = {code: field.title for code, field in zip(codes[::-1], fields[::-1], strict=True)}
        code_texts |= custom_texts
        self._first_indices = self.add_reasons(
            Reason(code, field.name, code_texts[code]) for code, field in zip(codes, fields, strict=True)
        )
        self.groups = _group_columns_by_code(codes)

        # A field without custom wording has one reason for a blank, then one for each interval of its values.
        direction_by_name = {direction.field: direction for direction in directions}
        edges_by_column: dict[int, list[float]] = {}
        for column in schema.feature_indices if policy.format > 1 else ():
            code, field = codes[column], fields[column]
            if code not in custom_texts:
                direction = direction_by_name.get(field.name)
                edges = edges_by_column[column] = phrases.list_wording_edges(field, direction)
                self._first_indices[column] = self.add_reasons(
                    Reason(code, field.name, phrases.describe_adverse_value(field, direction, value))
                    for value in (math.nan, *edges)
                )[0]
        self._edges = np.full((len(fields), max(map(len, edges_by_column.values()), default=0)), np.nan)
        for column, edges in edges_by_column.items():
            self._edges[column, : len(edges)] = edges

        self.out_of_range_indices = self.add_reasons(
            Reason("out_of_range", field.name, _describe_out_of_range(policy, field)) for field in fields
        )
        self.add_reasons([Reason(MISSING_VALUE, "", phrases.MISSING_VALUE_TEXT)])
        # (2, fields): for a blank, then for a value that counts as one
        self.missing_value_indices = self.add_reasons(
            Reason(MISSING_VALUE, field.name, _describe_checked_blank(field, is_blank=is_blank))
            for is_blank in (True, False)
            for field in fields
        ).reshape(2, -1)

    def add_reasons(self, reasons: Iterable[Reason]) -> IntArray:
        """Append `reasons`, and return their indices."""
        start = len(self.reasons)
        self.reasons += reasons
        return np.arange(start, len(self.reasons))

    def find_points_reasons(self, columns: IntArray, values: FloatArray) -> IntArray:
        """Return the index of the reason for points lost in each of `columns`, at the matching one of `values`."""
        intervals: IntArray = np.add.reduce(values[..., None] >= self._edges.take(columns, axis=0), axis=-1)
        return self._first_indices.take(columns) + intervals


def _resolve_codes_and_texts(policy: Policy, schema: Schema) -> tuple[list[str], dict[str, str]]:
    """Return each field's reason code, and the first text that the policy, or else the spec, gives each code."""
    overrides_by_key = {normalise_name(name): override for name, override in policy.reasons.items()}
    overrides = [
        overrides_by_key.get(normalise_name(field.name), ReasonOverride()) for field in schema.fields
    ]
    codes = [
        override.code or field.reason_code or field.name
        for field, override in zip(schema.fields, overrides, strict=True)
    ]
    texts: dict[str, str] = {}
    for candidate_texts in (
        [override.text for override in overrides],
        [field.reason for field in schema.fields],
    ):
        for code, text in zip(codes, candidate_texts, strict=True):
            if text:
                texts.setdefault(code, text)
    return codes, texts


def _describe_checked_blank(field: Field, *, is_blank: bool) -> str:
    if is_blank:
        return phrases.describe_unusable_value(field, "blank")
    return phrases.describe_unusable_value(field, "unrecognised" if field.type == "category" else "special")


def _describe_out_of_range(policy: Policy, field: Field) -> str:
    if policy.format == 1:
        return f"{field.title}: far outside the range we have lent on"
    return phrases.describe_implausible_value(field)


def _group_columns_by_code(codes: Sequence[str]) -> list[list[int]]:
    """Return the columns of each group of two or more fields that make one reason."""
    columns: dict[str, list[int]] = {}
    for column, code in enumerate(codes):
        columns.setdefault(code, []).append(column)
    return [group for group in columns.values() if len(group) > 1]


def merge_group_points(points: FloatArray, groups: list[list[int]]) -> None:
    """Assign each group's total points lost to the field that lost most, in place."""
    for group in groups:
        rows = np.arange(len(points))
        losses = np.maximum(points[:, group], 0)
        points[:, group] = 0
        points[rows, np.array(group)[losses.argmax(axis=1)]] = losses.sum(axis=1)

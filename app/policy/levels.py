"""The values that a policy names: which fields they make yes/no, and whether each level exists."""

import difflib
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Literal

from app.errors import FieldError, InvalidInput
from app.expressions.tree import ORDERINGS
from app.policy.checked_policy import CheckedPolicy, NamedValue
from app.policy.schemas import Policy
from app.schema.fields import Field
from app.schema.parsing import FALSE_TOKENS, TRUE_TOKENS, ValueParseError, normalise_level, normalise_name
from app.schema.readers import UNSEEN_CODE, FieldReader
from app.schema.validation import MAX_ERRORS_SHOWN, sanitise_name

# "certain": a value that is neither yes nor no is invalid. "possible": it may be another code or amount.
YesNo = Literal["certain", "possible"]

_AMBIGUOUS_SPELLINGS = frozenset({"0", "1", "t", "f", "no", "si"})  # also counts, grades, sexes and countries
_MAX_LEVELS_LISTED = 20


def get_declared_levels(policy: Policy, field: Field) -> list[str]:
    key = normalise_name(field.name)
    declarations = (*policy.levels.items(), *((name, spec.levels) for name, spec in policy.inputs.items()))
    return [
        str(level)
        for name, levels in declarations
        if normalise_name(name) == key
        for level in levels
        if level not in field.levels
    ]


def collect_named_values(checked: CheckedPolicy) -> dict[str, list[str]]:
    """Map each application field that the policy reads to its declared levels and the values that it names."""
    values_by_field = {
        variable.name: get_declared_levels(checked.policy, checked.namespace.fields[variable.name])
        for variable in checked.variables
        if not variable.scope
    }
    for named_value in checked.named_values:
        if not named_value.variable.scope:
            values_by_field[named_value.variable.name].append(str(named_value.value))
    return values_by_field


def find_yes_no_fields(checked: CheckedPolicy, named_values: Mapping[str, Sequence[str]]) -> dict[str, YesNo]:
    """Return the fields that the policy tests as yes or no. Format 1 matched only training's spellings."""
    namespace = checked.namespace
    return {
        name: yes_no
        for name, field in namespace.fields.items()
        if checked.policy.format > 1
        and (field.type != "number" or field.flag or not namespace.is_input(field))
        if (yes_no := classify_yes_no(field, named_values.get(name, ())))
    }


def classify_yes_no(field: Field, named_values: Sequence[str]) -> YesNo | None:
    """Return whether `field` is yes/no, given the `named_values` of its rules and its declared levels.

    For a column that was not scored, the schema says so only if its one value was a yes/no word.
    """
    named_keys = {normalise_level(value) for value in named_values}
    all_keys = named_keys | {normalise_level(level) for level in field.levels}
    if (
        not named_keys
        or not all_keys <= TRUE_TOKENS | FALSE_TOKENS
        or field.role == "id"
        or field.type == "date"
    ):
        return None
    if field.constant_yes_no_level:
        return "certain"
    if field.seen_min is not None:
        return "certain" if field.flag else None
    if field.level_count > 2 and named_keys.isdisjoint({"true", "false"}):
        return None  # training kept these spellings apart, as with Y, N and T
    return "possible" if not field.levels and named_keys <= _AMBIGUOUS_SPELLINGS else "certain"


def check_levels(checked: CheckedPolicy, baseline: CheckedPolicy | None = None) -> None:
    """Raise `InvalidInput` for a named value that is not a known or declared level, or not a flag's 0 or 1.

    `baseline` is the same policy under another model. A value that is also invalid there is accepted.
    """
    accepted = {subject for subject, _ in _find_level_errors(baseline)} if baseline else set()
    new_errors = (error for subject, error in _find_level_errors(checked) if subject not in accepted)
    if errors := list(islice(new_errors, MAX_ERRORS_SHOWN)):
        raise InvalidInput.from_field_errors(*errors)


def _find_level_errors(checked: CheckedPolicy) -> Iterator[tuple[tuple[str, str | None], FieldError]]:
    """Yield each error with its subject: the normalised field name, and the value if there is one."""
    policy, namespace = checked.policy, checked.namespace
    for name in policy.levels:
        if (field := namespace.find_field(name)) is None or field.type != "category":
            error = FieldError(f"levels.{name}", "is not a category field of the model")
            yield (normalise_name(name), None), error
    groups: dict[tuple[str, str], list[NamedValue]] = {}
    for named_value in checked.named_values:
        if not named_value.variable.scope and named_value.op not in ORDERINGS:  # a flag may be a rare count
            groups.setdefault((named_value.key, named_value.variable.name), []).append(named_value)
    for (_, name), named_values in groups.items():
        field, values = namespace.fields[name], [str(named_value.value) for named_value in named_values]
        if field.type == "category":
            details = dict(_check_category_values(field, values, get_declared_levels(policy, field)))
        else:
            details = dict(_check_flag_values(field, values)) if field.flag else {}
        for named_value, value in zip(named_values, values, strict=True):
            if value in details:
                yield (normalise_name(name), value), named_value.build_error(details[value]).errors[0]


def _check_category_values(
    field: Field, values: Sequence[str], declared_levels: list[str]
) -> Iterator[tuple[str, str]]:
    """Yield each of `values` that is not a level of `field`, with an error detail."""
    constant_level = field.constant_yes_no_level
    extra_levels = [constant_level, *declared_levels] if constant_level else declared_levels
    if not field.levels and not extra_levels:
        return  # an id or an ignored column: its levels were not stored
    is_yes_no = classify_yes_no(field, [*extra_levels, *(() if constant_level else values)]) is not None
    reader = FieldReader(field, extra_levels, is_yes_no=is_yes_no)
    levels = ["yes", "no"] if constant_level and is_yes_no else [*field.levels, *extra_levels]
    for value in values:
        if reader.read(value) == UNSEEN_CODE:
            yield value, _describe_unknown_level(field.name, value, levels)


def _check_flag_values(field: Field, values: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `values` that is a number other than 0, 1 and the special codes, with an error detail."""
    reader = FieldReader(field)
    for value in values:
        try:
            number = reader.read(value)
        except ValueParseError:
            continue  # PolicyBindings reports invalid and missing values
        if not math.isnan(number) and number not in (0, 1, *field.special):
            yield (
                value,
                (
                    f"'{sanitise_name(value)}' is not a value of '{field.name}', which is yes or no (1 or 0). "
                    'If the field is a count, compare it with ">=" instead'
                ),
            )


def _describe_unknown_level(field_name: str, value: str, levels: Sequence[str]) -> str:
    heading = "Its levels are"
    if len(levels) > _MAX_LEVELS_LISTED:
        heading = f"The nearest of its {len(levels):,} levels are"
        levels = difflib.get_close_matches(sanitise_name(value), levels, n=_MAX_LEVELS_LISTED // 2, cutoff=0)
    level_list = ", ".join(f"'{sanitise_name(level)}'" for level in levels)
    return (
        f"'{sanitise_name(value)}' is not a level of '{field_name}'. {heading} {level_list}. "
        "To name a level that fewer than three training loans had, declare it under [levels]"
    )

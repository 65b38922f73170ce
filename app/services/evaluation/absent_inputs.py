"""Removing the parts of a policy that read inputs which a set of past applications does not have."""

from collections.abc import Collection
from typing import NamedTuple

from app.expressions.checker import Expression
from app.policy.checked_policy import CheckedPolicy
from app.policy.schemas import Policy
from app.schema.fields import Schema
from app.schema.parsing import normalise_name

type PartKey = tuple[str, int]  # (kind, index), as in `count_hits`

_NEVER = "false"
_PLACEHOLDERS = frozendict({"number": "0", "boolean": "false", "text": "''", "date": "today"})


class ReducedPolicy(NamedTuple):
    policy: Policy  # has the same rules, segments and rows of terms, at the same indices
    skipped_parts: frozenset[PartKey]  # those whose condition is now always false


def skip_absent_inputs(
    policy: Policy, schema: Schema, input_names: Collection[str], rule_codes: Collection[str] = ()
) -> ReducedPolicy:
    """Return `policy` without whatever reads one of `input_names`, and without the rules in `rule_codes`."""
    absent_keys = set(map(normalise_name, input_names))

    def reads_absent_input(expression: Expression) -> bool:
        return any(
            not variable.scope and normalise_name(variable.name) in absent_keys
            for variable in expression.variables
        )

    def find_parts(kind: str, conditions: Collection[Expression]) -> set[PartKey]:
        return {(kind, index) for index, when in enumerate(conditions) if reads_absent_input(when)}

    # Rows first: a rule that reads the terms remains usable once the rows' conditions are.
    checked = CheckedPolicy(policy, schema)
    skipped_parts = find_parts("terms_row", checked.namespace.terms_conditions)
    terms = tuple(
        row | {"when": _NEVER} if ("terms_row", index) in skipped_parts else row
        for index, row in enumerate(policy.terms)
    )
    checked = CheckedPolicy(policy.model_copy(update={"terms": terms}), schema)
    skipped_parts |= find_parts("segment", checked.segment_conditions)
    skipped_parts |= find_parts("rule", checked.rule_conditions)
    skipped_parts |= {("rule", index) for index, rule in enumerate(checked.rules) if rule.code in rule_codes}
    placeholders = {
        name: _PLACEHOLDERS[term.type]
        for name, term in checked.namespace.terms.items()
        if reads_absent_input(term)
    }
    segments = tuple(
        segment.model_copy(update={"when": _NEVER}) if ("segment", index) in skipped_parts else segment
        for index, segment in enumerate(policy.cutoff.segments)
    )
    changes: dict[str, object] = {
        "inputs": {
            name: spec.model_copy(update={"required": False}) if normalise_name(name) in absent_keys else spec
            for name, spec in policy.inputs.items()
        },
        "derived": {
            name: text
            for name, text in policy.derived.items()
            if not reads_absent_input(checked.namespace.derived[name])
        },
        "cutoff": policy.cutoff.model_copy(update={"segments": segments}),
        "terms": tuple(row | placeholders for row in terms),
        "rules": tuple(
            rule.model_copy(update={"when": _NEVER}) if ("rule", index) in skipped_parts else rule
            for index, rule in enumerate(policy.rules, len(checked.rules) - len(policy.rules))
        ),
    }
    if checked.offer and (
        placeholders
        or any(map(reads_absent_input, checked.offer.recompute.values()))
        or any(
            field and normalise_name(field.name) in absent_keys
            for field in (checked.offer.amount, checked.offer.term)
        )
    ):
        changes["offer"] = None
    return ReducedPolicy(policy.model_copy(update=changes), frozenset(skipped_parts))

"""A policy's rules as type-checked conditions, whether written as expressions or as lists."""

import math

from app.expressions.checker import Expression
from app.expressions.tree import LITERALS, ORDERINGS, ExpressionError, Node
from app.policy.namespace import HISTORY_VARIABLES, MAX_HISTORY_COUNT, Namespace
from app.policy.schemas import Condition, Policy, Rule
from app.schema.fields import Field
from app.schema.parsing import ValueParseError
from app.schema.readers import FieldReader

_HISTORY_NAMES = frozenset(variable.name for variable in HISTORY_VARIABLES)


def list_rules(policy: Policy) -> tuple[Rule, ...]:
    """Return the built-in `earlier_default` rule, unless it is disabled, followed by `policy.rules`."""
    if policy.history.earlier_default == "pass":
        return policy.rules
    earlier_default = Rule(
        code="earlier_default",
        action=policy.history.earlier_default,
        reason="An earlier loan with us was not repaid as agreed",
        when=(Condition.model_validate({"field": "history.defaults", "is": ">", "value": 0}),),
        if_missing="pass",
    )
    return (earlier_default, *policy.rules)


def convert_condition(condition: Condition) -> Node:
    """Return the tree of one condition of the list form, whose `field` is never the score, the PD or the grade."""
    if condition.field in _HISTORY_NAMES:
        name = Node("name", value=condition.field.removeprefix("history."), scope="history")
    else:
        name = Node("name", value=condition.field, scope="application")
    if condition.comparison in ("missing", "present"):
        is_missing = Node("is missing", (name,))
        return is_missing if condition.comparison == "missing" else Node("not", (is_missing,))
    op = "=" if condition.comparison == "==" else condition.comparison
    return Node(op, (name, *(Node("value", value=value) for value in condition.values)))


def check_rule(rule: Rule, key: str, namespace: Namespace) -> Expression:
    if isinstance(rule.when, str):
        return namespace.check_text(rule.when, f"{key}.when", "boolean")
    conditions = []
    for index, condition in enumerate(rule.when):
        condition_key = f"{key}.when.{index}"
        if condition.field not in _HISTORY_NAMES:
            if (field := namespace.find_field(condition.field)) is None:
                raise ExpressionError(
                    f"{condition_key}.field", 0, f"the model has no field '{condition.field}'"
                )
            if field.type == "category" and condition.comparison in ORDERINGS:
                raise ExpressionError(
                    f"{condition_key}.is", 0, f"'{field.name}' is a category, which has no order"
                )
        conditions.append(
            namespace.check_list_condition(convert_condition(condition), f"{condition_key}.value")
        )
    return Expression("and", "boolean", tuple(conditions))


def check_history_comparisons(namespace: Namespace) -> None:
    """Raise `ExpressionError` for a comparison that only a count above `MAX_HISTORY_COUNT` could change."""
    visited: set[Expression] = set()
    for key, expression in namespace.checked:
        for node in expression.walk(visited):
            if node.op not in ORDERINGS and node.op not in ("in", "not in"):
                continue
            is_reversed = node.args[0].op in LITERALS
            subject, *operands = node.args[::-1] if is_reversed else node.args
            if subject.op != "variable" or subject.variable not in HISTORY_VARIABLES:
                continue
            tests_for_greater = node.op in (("<", ">=") if is_reversed else (">", "<="))
            for literal in operands:
                value = _parse_count(literal)
                if value > MAX_HISTORY_COUNT or (tests_for_greater and value == MAX_HISTORY_COUNT):
                    detail = (
                        f"{subject.variable.name} is capped at {MAX_HISTORY_COUNT}, "
                        f"so this comparison with {value:g} has the same result for every borrower"
                    )
                    raise ExpressionError(key, literal.position, detail)


def _parse_count(operand: Expression) -> float:
    """Return NaN unless `operand` is a numeric literal. `PolicyBindings` reports an invalid one."""
    try:
        return FieldReader(Field(name="count", type="number")).read(operand.value)
    except ValueParseError:
        return math.nan

"""Resolving the names of a syntax tree and checking its types."""

import difflib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property

from app.expressions.signatures import SIGNATURES, ValueType
from app.expressions.tree import ARITHMETIC, COMPARISONS, LITERALS, ORDERINGS, ExpressionError, Node, Scalar

MAX_EXPANDED_DEPTH = 100  # with each derived name replaced by its definition
MAX_DECIMALS = 10
_MAX_NAMES_LISTED = 40
_SELECTING_OPS = ("case", "choose", "coalesce")  # each evaluates to one of its `result_args`
_NO_YES_NULL = (0, 1, None)
_TYPE_NAMES = {
    "number": "a number",
    "boolean": "a condition",
    "date": "a date",
    "text": "text",
    "null": "null",
}


@dataclass(frozen=True)
class Variable:
    """A value that the caller supplies for each row."""

    name: str
    type: ValueType  # "number", "date", or "text" for a category
    is_yes_no: bool = False  # it may be used as a condition, and compared with true and false
    scope: str = ""  # "" for a field of the application
    is_in_list_form: bool = (
        False  # a category that a rule names in a list of conditions, not in an expression
    )


@dataclass(frozen=True, eq=False)
class Expression:
    """A type-checked node. A derived name is its definition, so nodes are shared and form a DAG.

    The operations are those of `Node`, except that "name" is "variable"; "between" is two comparisons; "in" and
    "not in" have only literal candidates, and also stand for "=" and "!=" with a literal.
    """

    op: str
    type: ValueType
    args: tuple[Expression, ...] = ()
    value: Scalar | None = None
    variable: Variable | None = None  # of "variable"; for other text, the category whose levels it holds
    position: int = 0

    @property
    def result_args(self) -> tuple[Expression, ...]:
        """The arguments, without the conditions of a "case" or the index of a "choose"."""
        if self.op == "choose":
            return self.args[1:]
        return (*self.args[1::2], self.args[-1]) if self.op == "case" else self.args

    @cached_property
    def depth(self) -> int:
        return 1 + max((argument.depth for argument in self.args), default=0)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """Every variable that the value depends on, in order of first use."""
        if self.op == "variable" and self.variable:
            return (self.variable,)
        return tuple(dict.fromkeys(variable for argument in self.args for variable in argument.variables))

    @cached_property
    def is_yes_no(self) -> bool:
        """Whether this is a yes/no variable, or a choice among such variables and constant answers."""
        if self.op not in _SELECTING_OPS:
            return self.op == "variable" and self.variable is not None and self.variable.is_yes_no
        results = [
            item for item in self.result_args if item.op not in LITERALS or item.value not in _NO_YES_NULL
        ]
        return bool(results) and all(item.is_yes_no or item.op == "value" for item in results)

    @cached_property
    def subject(self) -> Variable | None:
        """The first variable whose value this node can evaluate to."""
        return self.variable or (find_subject(self.result_args) if self.op in _SELECTING_OPS else None)

    def walk(self, visited: set[Expression] | None = None) -> Iterator[Expression]:
        """Yield each node that is not in `visited`, parents first, and add it to `visited`."""
        visited, stack = set() if visited is None else visited, [self]
        while stack:
            if (node := stack.pop()) not in visited:
                visited.add(node)
                stack += reversed(node.args)
                yield node

    def list_result_literals(self) -> list[Expression]:
        """Return the literals, other than null, that this node can evaluate to through "case" and "coalesce"."""
        if self.op in LITERALS:
            return [] if self.op == "null" else [self]
        return list(self._result_literals)

    @cached_property
    def _result_literals(self) -> tuple[Expression, ...]:
        results = self.result_args if self.op in _SELECTING_OPS else ()
        return tuple(
            dict.fromkeys(literal for result in results for literal in result.list_result_literals())
        )


# Takes a "name" node and the key to report errors under. Raises `build_unknown_name_error` if there is no such name.
type Resolver = Callable[[Node, str], Expression]


def find_subject(operands: Iterable[Expression]) -> Variable | None:
    """Return the variable whose encoding the literals among `operands` take."""
    return next((operand.subject for operand in operands if operand.subject), None)


def reference_variable(variable: Variable) -> Expression:
    return Expression("variable", variable.type, variable=variable)


def build_unknown_name_error(node: Node, key: str, usable_names: Collection[str]) -> ExpressionError:
    name = "".join(character if character.isprintable() else "?" for character in node.qualified_name[:80])
    names, heading = list(usable_names), "The usable names are"
    if len(names) > _MAX_NAMES_LISTED:
        heading = f"The nearest of the {len(names):,} usable names are"
        names = difflib.get_close_matches(name, names, n=_MAX_NAMES_LISTED // 2, cutoff=0)
    return ExpressionError(key, node.position, f"'{name}' is not a known name. {heading} {', '.join(names)}")


def check_expression(
    tree: Node, key: str, resolve: Resolver, expected: ValueType | None = None
) -> Expression:
    """Raise `ExpressionError` for `key` if `tree` has an unknown name or a type error, or is not of type `expected`."""
    checker = _Checker(key, resolve)
    expression = checker.check(tree) if expected is None else checker.check_as(tree, expected)
    if expression.depth > MAX_EXPANDED_DEPTH:
        raise ExpressionError(
            key, 0, f"is over {MAX_EXPANDED_DEPTH} levels deep with its derived names expanded"
        )
    return expression


class _Checker:
    def __init__(self, key: str, resolve: Resolver) -> None:
        self._key, self._resolve = key, resolve

    def check_as(self, node: Node, expected: ValueType) -> Expression:
        return self._convert(self.check(node), expected, node.position)

    def check(self, node: Node) -> Expression:
        op, args = node.op, node.args
        if op == "name":
            return self._resolve(node, self._key)
        if op in LITERALS:
            value_type: ValueType = "text" if op == "value" else op  # type: ignore[assignment]
            return Expression(op, value_type, value=node.value, position=node.position)
        if op in ("and", "or", "not"):
            return Expression(op, "boolean", tuple(self.check_as(item, "boolean") for item in args))
        if op in ("is null", "is missing"):
            return Expression(op, "boolean", (self.check(args[0]),))
        if op in COMPARISONS or op in ("in", "not in"):
            return self._check_comparison(op, node)
        if op == "between":
            bounds = (
                Node(">=", args[:2], position=node.position),
                Node("<=", args[::2], position=node.position),
            )
            return self.check(Node("and", bounds))
        if op == "case":
            conditions = [self.check_as(item, "boolean") for item in args[:-1:2]]
            return build_case(conditions, self._unify((*args[1::2], args[-1])))
        argument_type = "number" if op in ARITHMETIC or op == "negate" else SIGNATURES[op].argument_type
        if argument_type is not None:
            if op == "round" and args[1:]:
                self._check_decimals(args[1])
            return Expression(op, "number", tuple(self.check_as(item, argument_type) for item in args))
        operands = self._unify(args)
        if op != "coalesce":
            self._check_ordered(operands[0], node.position)
        return Expression(op, operands[0].type, operands, variable=_find_category(operands))

    def _check_decimals(self, node: Node) -> None:
        if node.op != "number" or node.value not in range(-MAX_DECIMALS, MAX_DECIMALS + 1):
            detail = f"decimals must be an integer from -{MAX_DECIMALS} to {MAX_DECIMALS}"
            raise ExpressionError(self._key, node.position, detail)

    def _check_ordered(self, operand: Expression, position: int) -> None:
        if operand.type == "boolean":
            detail = "a condition has no order: write a < x and x < b, or use between"
            raise ExpressionError(self._key, position, detail)
        if operand.type == "text":
            subject = f"'{operand.variable.name}' is a category, which" if operand.variable else "text"
            raise ExpressionError(self._key, position, f"{subject} has no order")

    def _check_comparison(self, op: str, node: Node) -> Expression:
        if op in ORDERINGS and node.args[0].op in COMPARISONS:
            self._check_ordered(self.check(node.args[0]), node.position)
        operands = self._unify(node.args)
        if op in ORDERINGS:
            self._check_ordered(operands[0], node.position)
            return Expression(op, "boolean", operands)
        if op in COMPARISONS and operands[0].op in LITERALS:
            operands = operands[::-1]
        is_negated = op in ("!=", "not in")
        if all(item.op in LITERALS and item.op != "null" for item in operands[1:]):
            return Expression("not in" if is_negated else "in", "boolean", operands)
        tests = tuple(
            Expression("!=" if is_negated else "=", "boolean", (operands[0], item)) for item in operands[1:]
        )
        return Expression("and" if is_negated else "or", "boolean", tests) if tests[1:] else tests[0]

    def _unify(self, nodes: Sequence[Node]) -> tuple[Expression, ...]:
        return unify_types([(self.check(node), self._key, node.position) for node in nodes])

    def _convert(self, expression: Expression, expected: ValueType, position: int) -> Expression:
        return _convert_type(expression, expected, self._key, position)


def unify_types(operands: Sequence[tuple[Expression, str, int]]) -> tuple[Expression, ...]:
    """Convert each (expression, key, position) to one type: literals take the type of the other operands."""
    expressions = [expression for expression, _, _ in operands]
    model = min(
        expressions,
        key=lambda item: (
            item.type == "null",
            item.op in LITERALS,
            item.type != "boolean" or item.op in LITERALS,
            item.type == "text",
        ),
    )
    category = _find_category(expressions) if model.type == "text" else None
    converted = []
    for expression, key, position in operands:
        if expression.op == "value" or (
            expression.op in ("text", "boolean") and model.type == "number" and model.is_yes_no
        ):
            expression = Expression("value", model.type, value=expression.value, position=position)
        elif expression.op in ("number", "boolean") and category:
            expression = Expression("text", "text", value=str(expression.value), position=position)
        elif expression.type == "text" and category and expression.variable not in (None, category):
            detail = f"the category '{category.name}' cannot be combined with another category"
            raise ExpressionError(key, position, detail)
        converted.append(_convert_type(expression, model.type, key, position))
    return tuple(converted)


def build_case(conditions: Sequence[Expression], results: Sequence[Expression]) -> Expression:
    """`results` are of one type: one for each of `conditions`, then the default."""
    pairs = (item for pair in zip(conditions, results[:-1], strict=True) for item in pair)
    return Expression("case", results[0].type, (*pairs, results[-1]), variable=_find_category(results))


def build_choice(index: Expression, results: Sequence[Expression]) -> Expression:
    """`results` are of one type, and `index` is always a valid index into them. It has no form in text or SQL."""
    return Expression("choose", results[0].type, (index, *results), variable=_find_category(results))


def _find_category(expressions: Iterable[Expression]) -> Variable | None:
    return next((item.variable for item in expressions if item.type == "text" and item.variable), None)


def _convert_type(expression: Expression, expected: ValueType, key: str, position: int) -> Expression:
    if expression.type == expected:
        return expression
    if expression.type == "null":
        return Expression("null", expected)
    if expected == "boolean" and expression.is_yes_no:
        return Expression("in", "boolean", (expression, Expression("value", expression.type, value=True)))
    if expected == "date" and expression.op == "text":
        try:
            return Expression("date", "date", value=date.fromisoformat(str(expression.value)).isoformat())
        except ValueError:
            raise ExpressionError(key, position, "expected a date such as '2026-01-31'") from None
    detail = f"expected {_TYPE_NAMES[expected]}, found {_TYPE_NAMES[expression.type]}"
    if expression.type == "date" and expected == "number":
        detail += "; use days_between, months_between or years_between"
    raise ExpressionError(key, position, detail)

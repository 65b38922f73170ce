"""Compiling type-checked expressions into one program, in which they share their common subexpressions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import reduce

from app.expressions.checker import Expression, Variable, find_subject
from app.expressions.kernels import COMPARISON_OFFSETS, TRUE, UNKNOWN, build_membership_kernel
from app.expressions.program import ProgramBuilder
from app.expressions.tree import COMPARISONS, LITERALS, Scalar

_MAX_UNROLLED_MEMBERS = 12
_LOGICAL_OPS = COMPARISONS | {"and", "or", "not", "in", "not in", "is null", "is missing"}


@dataclass(frozen=True)
class Binding:
    """Where a variable's values are, and how they are encoded."""

    column: int
    source: int = 0  # the index of its matrix among the arguments of `Program.evaluate`
    null_codes: tuple[
        float, ...
    ] = ()  # a number's special codes, or a category's code for an undeclared level
    # Returns the codes that mean a literal, the canonical one first. Needed for categories and yes/no numbers.
    encode: Callable[[Scalar], Sequence[float]] = lambda value: (float(value),)
    is_strictly_yes_no: bool = False  # a test that fails on a number other than 0 and 1 is unknown


class Compiler(ProgramBuilder):
    """Add expressions with `add_value` or `add_condition`, then pass the returned indices to `build_program`."""

    def __init__(self, bind: Callable[[Variable], Binding], *, rounds_comparisons: bool = True) -> None:
        super().__init__()
        self._bind, self._rounds_comparisons = bind, rounds_comparisons
        self._values: dict[tuple[Expression, Variable | None], int] = {}
        self._conditions: dict[Expression, int] = {}
        self.text_codes: dict[str, int] = {}  # of the text literals that are not levels of a category

    def add_result(self, expression: Expression) -> int:
        """As `add_value`, with a number rounded to 10 decimals and an overflow null: for a value that is stored."""
        index = self.add_value(expression)
        if expression.type != "number":
            return index
        return self.add_operation("round_decimals", self.add_operation("/", index, self.add_constant(1)))

    def add_value(self, expression: Expression, category: Variable | None = None) -> int:
        """The output is NaN for null, 1 or 0 for a condition, and a code for text.

        Text is encoded as a level of `category`, or else of `expression.variable`, or else by `text_codes`.
        """
        is_encoded = expression.type == "text" or expression.op == "value"
        key = expression, expression.variable or (category if is_encoded else None)
        if key not in self._values:
            self._values[key] = self._compile_value(*key)
        return self._values[key]

    def add_condition(self, expression: Expression) -> int:
        """The output is FALSE, UNKNOWN or TRUE."""
        if expression not in self._conditions:
            self._conditions[expression] = self._compile_condition(expression)
        return self._conditions[expression]

    def add_first_match(self, conditions: Sequence[Expression]) -> int:
        """The output is the index of the first true condition, or `len(conditions)` if there is none."""
        if not conditions:
            return self.add_constant(0)
        return self.add_operation("first_true", *map(self.add_condition, conditions), self.add_constant(TRUE))

    def add_raw_variable(self, variable: Variable) -> int:
        """The output is the variable with its `null_codes` intact."""
        binding = self._bind(variable)
        return self.add_load(binding.source, binding.column)

    def add_membership(self, subject: int, members: Sequence[float]) -> int:
        if not 0 < len(members) <= _MAX_UNROLLED_MEMBERS:
            kernel = build_membership_kernel((*members, math.inf), is_rounded=self._rounds_comparisons)
            return self.add_kernel_call(kernel, subject)
        tests = (self._add_comparison("=", subject, self.add_constant(member)) for member in members)
        return self.add_operation("or", *tests)

    def _add_comparison(self, op: str, left: int, right: int) -> int:
        kernel = "compare" if self._rounds_comparisons else "compare_exactly"
        return self.add_operation(kernel, left, right, self.add_constant(COMPARISON_OFFSETS[op]))

    def _encode_literal(self, literal: Expression, variable: Variable | None) -> Sequence[float]:
        value = literal.value
        if value is None:
            return (math.nan,)
        if literal.op == "date":
            return (date.fromisoformat(str(value)).toordinal(),)
        if literal.op in ("text", "value") and variable:
            return self._bind(variable).encode(value)
        if literal.type == "text":
            return (self.text_codes.setdefault(str(value), len(self.text_codes)),)
        return (float(value),)

    def _compile_value(self, expression: Expression, variable: Variable | None) -> int:
        op, args, add, constant = expression.op, expression.args, self.add_operation, self.add_constant
        if op in LITERALS:
            return constant(self._encode_literal(expression, variable)[0])
        if op == "variable" and variable:
            codes = map(constant, self._bind(variable).null_codes)
            return reduce(
                lambda value, code: add("null_if", value, code), codes, self.add_raw_variable(variable)
            )
        if op in _LOGICAL_OPS:
            return add("null_if", self.add_condition(expression), constant(UNKNOWN))
        if expression.type != "text":
            variable = find_subject(expression.result_args)
        operands = [self.add_value(argument, variable) for argument in expression.result_args]
        match op:
            case "case":
                return add("choose", self.add_first_match(args[:-1:2]), *operands)
            case "choose":
                return add(op, self.add_value(args[0]), *operands)
            case "coalesce":
                return reduce(lambda value, default: add("coalesce", value, default), operands)
            case "negate":
                return add("-", constant(0), operands[0])
            case "days_between":
                return add("-", operands[1], operands[0])
            case "years_between":
                return add("trunc", add("/", add("months_between", *operands), constant(12)))
            case "floor" | "ceil":
                return add(op, add("round_decimals", operands[0]))
            case "round":
                decimals = int(args[1].value or 0) if args[1:] else 0
                scale, (scale_up, scale_down) = constant(10 ** abs(decimals)), "*/" if decimals >= 0 else "/*"
                rounded = add("round", add("round_decimals", add(scale_up, operands[0], scale)))
                return add(scale_down, rounded, scale)
        return add(op, *operands)

    def _compile_condition(self, expression: Expression) -> int:
        op, args, add = expression.op, expression.args, self.add_operation
        if op not in _LOGICAL_OPS:
            return add("coalesce", self.add_value(expression), self.add_constant(UNKNOWN))
        if op in ("and", "or", "not"):
            return add(op, *map(self.add_condition, args))
        variable = find_subject(args)
        if op == "is missing" and variable and variable.type == "text":  # an undeclared level is not missing
            return add("is_null", self.add_raw_variable(variable))
        if op in ("is null", "is missing"):
            return add("is_null", self.add_value(args[0]))
        subject = self.add_value(args[0], variable)
        binding = self._bind(variable) if variable and args[0].op == "variable" else None
        if op in COMPARISONS:
            truth = self._add_comparison(op, subject, self.add_value(args[1], variable))
        else:
            members = [code for literal in args[1:] for code in self._encode_literal(literal, variable)]
            if binding and args[0].type != "text" and not set(members).isdisjoint(binding.null_codes):
                subject = self.add_load(binding.source, binding.column)  # a special code is compared for
            truth = self.add_membership(subject, members)
            truth = truth if op == "in" else add("not", truth)
        if binding and binding.is_strictly_yes_no:
            is_other = add("not", self.add_membership(subject, (0, 1)))
            truth = add("or", truth, add("and", is_other, self.add_constant(UNKNOWN)))
        return truth

"""Compiling expressions to PMML derived fields, with each kernel of the evaluator as PMML's built-in functions.

Values are encoded as in `app.expressions.kernels`, with a missing value for null.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import override
from xml.etree.ElementTree import Element

from app.expressions.checker import Variable
from app.expressions.compiler import Binding, Compiler
from app.expressions.kernels import (
    COMPARISON_OFFSETS,
    DECIMAL_SCALE,
    FALSE,
    MAX_EXPONENT,
    MAX_ROUNDED,
    TRUE,
    UNKNOWN,
)

# A constant (NaN is missing), a field name, or a function name followed by its arguments.
type Term = float | str | tuple[Term, ...]

_COMPARISON_FUNCTIONS = frozendict(
    {
        COMPARISON_OFFSETS["<"]: "lessThan",
        COMPARISON_OFFSETS["<="]: "lessOrEqual",
        COMPARISON_OFFSETS[">"]: "greaterThan",
        COMPARISON_OFFSETS[">="]: "greaterOrEqual",
        COMPARISON_OFFSETS["="]: "equal",
        COMPARISON_OFFSETS["!="]: "notEqual",
    }
)
# Any other kernel is null if an operand is, whereas most of PMML's functions reject a missing argument.
_UNGUARDED_KERNELS = frozenset({"coalesce", "is_null", "compare", "and", "or", "not", "first_true", "choose"})
_DAYS_FROM_MARCH_OF_YEAR_0 = 305  # added to an ordinal


def build_element(tag: str, *children: Element, text: str | None = None, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.extend(children)
    element.text = text
    return element


def render_term(term: Term) -> Element:
    if isinstance(term, str):
        return build_element("FieldRef", field=term)
    if isinstance(term, tuple):
        return build_element("Apply", *map(render_term, term[1:]), function=str(term[0]))
    if math.isnan(term):
        return build_element("Constant", dataType="double", missing="true")
    return build_element("Constant", text=repr(float(term)), dataType="double")


def guard_missing(operands: Sequence[Term], result: Term, missing_result: Term = math.nan) -> Term:
    """Return a term that is `missing_result` if any of `operands` is missing, and else `result`."""
    tests = [("isMissing", term) for term in operands if not isinstance(term, float) or math.isnan(term)]
    if not tests:
        return result
    return "if", ("or", *tests) if tests[1:] else tests[0], missing_result, result


class PmmlCompiler(Compiler):
    """`get_term` gives the term of an index that `add_result` returned."""

    def __init__(
        self,
        bind: Callable[[Variable], Binding],
        load_variable: Callable[[Variable], Term],
        define_field: Callable[[Term], str],
    ) -> None:
        """`define_field` adds a derived field and returns its name, so that a term is evaluated once."""
        super().__init__(bind)
        self._load_variable, self._define_field = load_variable, define_field
        self._terms: list[Term] = []
        self._raw_terms: dict[int, Term] = {}  # by `Binding.column`
        self._names: dict[Term, str] = {}

    def get_term(self, index: int) -> Term:
        return self._terms[index]

    @override
    def add_constant(self, value: float) -> int:
        return self._add_term(float(value))

    @override
    def add_raw_variable(self, variable: Variable) -> int:
        column = self._bind(variable).column
        if column not in self._raw_terms:
            self._raw_terms[column] = self._load_variable(variable)
        return self.add_load(0, column)

    @override
    def add_load(self, source: int, column: int) -> int:
        return self._add_term(self._raw_terms[column])

    @override
    def add_membership(self, subject: int, members: Sequence[float]) -> int:
        tests = (self._add_comparison("=", subject, self.add_constant(member)) for member in members)
        return self.add_operation("or", *tests)

    @override
    def add_operation(self, op: str, *operands: int) -> int:
        terms = [self._terms[index] for index in operands]
        result = self._translate_kernel(op, terms)
        return self._add_term(result if op in _UNGUARDED_KERNELS else guard_missing(terms, result))

    def _add_term(self, term: Term) -> int:
        self._terms.append(self._share(term))
        return len(self._terms) - 1

    def _share(self, term: Term) -> Term:
        if not isinstance(term, tuple):
            return term
        if term not in self._names:
            self._names[term] = self._define_field(term)
        return self._names[term]

    def _translate_kernel(self, op: str, operands: list[Term]) -> Term:
        """An "if" without a third argument is missing where its condition is false."""
        first, last = operands[0], operands[-1]
        match op:
            case "+" | "-" | "*" | "abs":
                return op, *operands
            case "/":
                return "if", ("notEqual", last, 0.0), ("/", first, last)
            case "null_if":
                return "if", ("notEqual", first, last), first
            case "coalesce":
                return guard_missing([first], first, last)
            case "least" | "greatest":
                return "min" if op == "least" else "max", *operands
            case "and" | "or":
                return ("min" if op == "and" else "max", *operands) if operands[1:] else first
            case "not":
                return "-", TRUE, first
            case "is_null":
                return guard_missing([first], FALSE, TRUE)
            case "compare":
                sides = [self._scale_to_integer(operand) for operand in operands[:2]]
                test = _COMPARISON_FUNCTIONS[last], *sides  # type: ignore[index]
                return guard_missing(operands, ("if", test, TRUE, FALSE), UNKNOWN)
            case "first_true" | "choose":
                cases: list[tuple[Term, Term]] = [
                    (("equal", operand, TRUE), float(index))
                    if op == "first_true"
                    else (("equal", first, float(index)), operand)
                    for index, operand in enumerate(operands[op == "choose" :])
                ]
                default = cases.pop()[1]
                return reduce(lambda rest, case: self._share(("if", *case, rest)), reversed(cases), default)
            case "floor":
                return self._floor(first)
            case "ceil":
                return "-", 0.0, self._floor(("-", 0.0, first))
            case "trunc" | "round":
                magnitude = self._floor(("+", ("abs", first), 0.5 * (op == "round")))
                return "if", ("lessThan", first, 0.0), ("-", 0.0, magnitude), magnitude
            case "round_decimals":
                rounded = "/", self._scale_to_integer(first), DECIMAL_SCALE
                return "if", ("lessThan", ("abs", first), MAX_ROUNDED), rounded, first
            case "ln":
                return "if", ("greaterThan", first, 0.0), ("ln", first)
            case "exp":
                return self._limit_magnitude(first, ("exp", first))
            case "power":
                return self._translate_power(first, last)
            case "annuity":
                return self._translate_annuity(*operands)
            case "months_between":
                months = "/", ("-", self._compute_month_key(last), self._compute_month_key(first)), 32.0
                return self._translate_kernel("trunc", [self._share(months)])
        raise ValueError(f"Kernel {op!r} has no PMML translation.")

    def _floor(self, term: Term) -> Term:
        """PMML's own floor returns an integer, which overflows at 32 bits in JPMML."""
        value = self._share(term)
        nearest = self._share(("rint", value))
        return self._share(("if", ("greaterThan", nearest, value), ("-", nearest, 1.0), nearest))

    def _scale_to_integer(self, term: Term) -> Term:
        if isinstance(term, float) and abs(term) < MAX_ROUNDED:
            return float(math.floor(term * DECIMAL_SCALE + 0.5))
        return self._floor(("+", ("*", term, DECIMAL_SCALE), 0.5))

    def _limit_magnitude(self, logarithm: Term, result: Term) -> Term:
        bounded = "if", ("lessOrEqual", logarithm, MAX_EXPONENT), result
        return "if", ("lessThan", logarithm, -MAX_EXPONENT), 0.0, bounded

    def _translate_power(self, base: Term, exponent: Term) -> Term:
        logarithm = self._share(("*", exponent, ("ln", ("abs", base))))
        is_real = "or", ("greaterThan", base, 0.0), ("equal", ("rint", exponent), exponent)
        of_nonzero = "if", is_real, self._limit_magnitude(logarithm, ("pow", base, exponent))
        of_zero = "if", ("greaterThan", exponent, 0.0), 0.0, ("if", ("equal", exponent, 0.0), 1.0)
        return "if", ("equal", base, 0.0), of_zero, of_nonzero

    def _translate_annuity(self, principal: Term, annual_percent: Term, months: Term) -> Term:
        rate = self._share(("/", annual_percent, 1200.0))
        repaid_share = self._share(("-", 1.0, ("pow", ("+", 1.0, rate), ("-", 0.0, months))))
        with_interest = "/", ("*", principal, rate), repaid_share
        payment = "if", ("equal", repaid_share, 0.0), ("/", principal, months), with_interest
        return "if", ("greaterOrEqual", rate, 0.0), ("if", ("greaterThan", months, 0.0), payment)

    def _compute_month_key(self, ordinal: Term) -> Term:
        """Return 32 * month + day of the month, plus a constant. Years start in March, so a leap day is last."""

        def divide(dividend: Term, divisor: int) -> Term:
            return self._floor(("/", dividend, float(divisor)))

        quarter_days = self._share(("+", ("*", ("+", ordinal, _DAYS_FROM_MARCH_OF_YEAR_0), 4.0), 3.0))
        century = divide(quarter_days, 146_097)
        day_of_century = divide(("-", quarter_days, ("*", century, 146_097.0)), 4)
        year = divide(("+", ("*", day_of_century, 4.0), 3.0), 1461)
        day_of_year = self._share(("-", day_of_century, divide(("*", year, 1461.0), 4)))
        month = divide(("+", ("*", day_of_year, 5.0), 2.0), 153)
        day = "-", day_of_year, divide(("+", ("*", month, 153.0), 2.0), 5)
        months = "+", ("*", ("+", ("*", century, 100.0), year), 12.0), month
        return "+", ("*", months, 32.0), day

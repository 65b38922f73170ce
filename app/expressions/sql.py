"""Rendering a type-checked expression as SQL that gives the evaluator's values, on PostgreSQL and on SQLite.

A date is a DATE on PostgreSQL, and ISO text on SQLite, which needs its built-in math functions.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal

from app.expressions.checker import Expression, Variable, find_subject
from app.expressions.kernels import DECIMAL_SCALE, MAX_EXPONENT, MAX_ROUNDED
from app.expressions.rendering import quote_text
from app.expressions.tree import COMPARISONS, LITERALS, Scalar

type SqlDialect = Literal["postgresql", "sqlite"]

_MAX_REPEATED_LENGTH = 80  # a longer operand is computed once in a subquery, so that the text grows linearly
_POSTGRESQL_TYPES = {"number": "DOUBLE PRECISION", "boolean": "BOOLEAN", "date": "DATE", "text": "TEXT"}


@dataclass(frozen=True)
class SqlColumn:
    sql: str  # for a category, it gives the level's text, and NULL for an undeclared level
    special_codes: tuple[float, ...] = ()
    encode: Callable[[Scalar], Scalar] = lambda value: value  # from a literal to the value that `sql` gives


def quote_sql_text(text: str, dialect: SqlDialect) -> str:
    """On PostgreSQL, only an escape string reads a backslash alike under every `standard_conforming_strings`."""
    if dialect == "postgresql" and "\\" in text:
        return "E" + quote_text(text.replace("\\", "\\\\"))
    return quote_text(text)


class SqlRenderer:
    def __init__(self, dialect: SqlDialect, get_column: Callable[[Variable], SqlColumn]) -> None:
        self._is_sqlite, self._get_column = dialect == "sqlite", get_column

    def render_result(self, expression: Expression) -> str:
        """Render as `Compiler.add_result` computes: a number has 10 decimals, and a condition is 1 or 0."""
        sql = self.render_value(expression)
        if expression.type == "boolean":
            return f"CAST({sql} AS INTEGER)"
        return self._round_decimals(sql) if expression.type == "number" else sql

    def render_value(self, expression: Expression, category: Variable | None = None) -> str:
        op, variable = expression.op, expression.variable or category
        if op in LITERALS:
            return self._render_literal(expression, variable)
        if op == "variable" and variable:
            codes = map(self._render_number, self._get_column(variable).special_codes)
            return reduce(lambda sql, code: f"NULLIF({sql}, {code})", codes, self._render_column(variable))
        if expression.type != "text":
            variable = find_subject(expression.result_args)
        operands = [self.render_value(argument, variable) for argument in expression.result_args]
        if op in COMPARISONS or op in ("in", "not in"):
            return self._render_comparison(expression, operands)
        match op:
            case "and" | "or" | "+" | "-" | "*":
                return f"({f' {op.upper()} '.join(operands)})"
            case "not":
                return f"(NOT {operands[0]})"
            case "negate":
                return f"(- {operands[0]})"
            case "is null" | "is missing":
                return f"({operands[0]} IS NULL)"
            case "case":
                conditions = map(self.render_value, expression.args[:-1:2])
                branches = (
                    f"WHEN {when} THEN {then}" for when, then in zip(conditions, operands[:-1], strict=True)
                )
                return f"CASE {' '.join(branches)} ELSE {operands[-1]} END"
            case "round":
                decimals = int(expression.args[1].value or 0) if operands[1:] else 0
                scale = self._render_number(10 ** abs(decimals))
                scale_up, scale_down = ("*", "/") if decimals >= 0 else ("/", "*")
                scaled = self._round_decimals(f"({operands[0]} {scale_up} {scale})")
                return f"({self._fill_template('(sign({0}) * floor(abs({0}) + 0.5))', [scaled])} {scale_down} {scale})"
        return self._render_function(op, operands)

    def _render_function(self, op: str, operands: Sequence[str]) -> str:
        match op:
            case "/":
                return f"({operands[0]} / NULLIF({operands[1]}, 0))"
            case "abs" | "coalesce":
                return f"{op}({', '.join(operands)})"
            case "floor" | "ceil":
                return f"{op}({self._round_decimals(operands[0])})"
            case "least" | "greatest" if self._is_sqlite:
                return f"{'min' if op == 'least' else 'max'}({', '.join(operands)})"
            case "least" | "greatest":  # PostgreSQL's ignore nulls
                arguments = ", ".join(f"{{{index}}}" for index in range(len(operands)))
                template = f"CASE WHEN num_nulls({arguments}) = 0 THEN {op}({arguments}) END"
            case "ln":
                template = "CASE WHEN {0} > 0 THEN ln({0}) END"
            case "exp":
                limit = MAX_EXPONENT
                template = f"CASE WHEN {{0}} < -{limit} THEN 0.0 WHEN {{0}} <= {limit} THEN exp({{0}}) END"
            case "power":
                # PostgreSQL folds constant calls before it tests a CASE, so the arguments are what is guarded.
                magnitude = "{1} * ln(NULLIF(abs({0}), 0))"
                is_undefined = "({0} < 0 AND {1} != floor({1})) OR ({0} = 0 AND {1} < 0)"
                base = (
                    f"CASE WHEN {is_undefined} OR {magnitude} > {MAX_EXPONENT} THEN NULL "
                    f"WHEN {magnitude} < -{MAX_EXPONENT} THEN 0.0 ELSE {{0}} END"
                )
                template = f"power({base}, CASE WHEN {magnitude} < -{MAX_EXPONENT} THEN 1.0 ELSE {{1}} END)"
            case "annuity":
                rate = self._fill_template("CASE WHEN {0} >= 0 THEN {0} / 1200 END", [operands[1]])
                months = self._fill_template("CASE WHEN {0} > 0 THEN {0} END", [operands[2]])
                share = f"(1 - {self._render_function('power', [f'(1 + {rate})', f'(- {months})'])})"
                template = "CASE WHEN {3} = 0 THEN {0} / {2} ELSE {0} * {1} / NULLIF({3}, 0) END"
                operands = [operands[0], rate, months, share]
            case "days_between":
                earlier, later = (f"julianday({sql})" if self._is_sqlite else sql for sql in operands)
                return self._cast_number(f"{later} - {earlier}")
            case "months_between":
                earlier, later = map(self._render_month_key, operands)
                return f"trunc({self._cast_number(f'{later} - {earlier}')} / 32)"
            case _:
                return f"trunc({self._render_function('months_between', operands)} / 12)"
        return self._fill_template(template, operands)

    def _render_month_key(self, sql: str) -> str:
        parts = ("YEAR", "%Y"), ("MONTH", "%m"), ("DAY", "%d")
        year, month, day = (
            f"strftime('{code}', {{0}})" if self._is_sqlite else f"EXTRACT({name} FROM {{0}})"
            for name, code in parts
        )
        return self._fill_template(f"(({year} * 12 + {month}) * 32 + {day})", [sql])

    def _render_comparison(self, expression: Expression, operands: list[str]) -> str:
        op, subject = expression.op, expression.args[0]
        if op in ("in", "not in") and subject.op == "variable" and subject.variable:
            codes = map(self._render_number, self._get_column(subject.variable).special_codes)
            if not set(codes).isdisjoint(operands[1:]):  # a special code is compared for
                operands[0] = self._render_column(subject.variable)
        if subject.type == "number":
            operands = [_scale_to_integer(sql) for sql in operands]
        right = operands[1] if op in COMPARISONS else f"({', '.join(operands[1:])})"
        return f"({operands[0]} {op.upper()} {right})"

    def _render_literal(self, literal: Expression, variable: Variable | None) -> str:
        value = literal.value
        if value is None:
            return (
                "NULL" if self._is_sqlite else f"CAST(NULL AS {_POSTGRESQL_TYPES.get(literal.type, 'TEXT')})"
            )
        if literal.op in ("text", "value") and variable:
            value = self._get_column(variable).encode(value)
        if literal.type == "number":
            return self._render_number(float(value))
        if literal.type == "boolean":
            return str(value).upper()
        text = quote_sql_text(str(value), "sqlite" if self._is_sqlite else "postgresql")
        return f"DATE {text}" if literal.type == "date" and not self._is_sqlite else text

    def _render_column(self, variable: Variable) -> str:
        sql = self._get_column(variable).sql
        return self._cast_number(sql) if variable.type == "number" else sql

    def _render_number(self, number: float) -> str:
        return f"({float(number)!r})" if self._is_sqlite else f"({float(number)!r})::float8"

    def _cast_number(self, sql: str) -> str:
        return f"CAST({sql} AS DOUBLE PRECISION)"

    def _round_decimals(self, sql: str) -> str:
        rounded = f"{_scale_to_integer('{0}')} / {DECIMAL_SCALE}"
        return self._fill_template(
            f"CASE WHEN abs({{0}}) < {MAX_ROUNDED} THEN {rounded} ELSE {{0}} END", [sql]
        )

    def _fill_template(self, template: str, operands: Sequence[str]) -> str:
        """Return `template`, which may use each of `operands` several times."""
        if max(map(len, operands)) <= _MAX_REPEATED_LENGTH:
            return template.format(*operands)
        names = [f"_operand_{index}" for index in range(len(operands))]
        columns = ", ".join(f"{sql} AS {name}" for sql, name in zip(operands, names, strict=True))
        barrier = "LIMIT 1 OFFSET 0"  # keeps the planner from substituting the operands again
        return f"(SELECT {template.format(*names)} FROM (SELECT {columns} {barrier}) AS _operands)"


def _scale_to_integer(sql: str) -> str:
    return f"floor({sql} * {DECIMAL_SCALE} + 0.5)"

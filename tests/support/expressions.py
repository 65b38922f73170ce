"""Evaluating expression text over a fixed set of variables, and generating random expressions."""

from datetime import date

import numpy as np

from app.expressions.checker import Variable, build_unknown_name_error, check_expression, reference_variable
from app.expressions.compiler import Binding, Compiler
from app.expressions.parser import parse_expression

LEVELS = ["web", "branch", "o'clock"]
SPECIAL_CODE = -9.0
VARIABLES = {
    "x": Variable("x", "number"),
    "y": Variable("y", "number"),
    "coded": Variable("coded", "number"),
    "flag": Variable("flag", "number", is_yes_no=True),
    "born": Variable("born", "date"),
    "applied": Variable("applied", "date"),
    "channel": Variable("channel", "text"),
}
NUMBERS = [0, 1, 2, -1, 0.1, 0.3, 0.35, 2.5, -2.5, 2.675, 7, 12, 36, 1000, 123456.78, SPECIAL_CODE]
DATES = ["2000-02-29", "2018-02-28", "2018-03-01", "2024-01-31", "2024-02-29", "2024-03-31", "1960-12-31"]


def resolve_name(node, key):
    if node.qualified_name not in VARIABLES:
        raise build_unknown_name_error(node, key, VARIABLES)
    return reference_variable(VARIABLES[node.value])


def check_text(text):
    return check_expression(parse_expression(text, "key"), "key", resolve_name)


def bind_variable(variable):
    column = list(VARIABLES).index(variable.name)
    if variable.type == "text":
        return Binding(column, encode=lambda level: (LEVELS.index(level),))
    return Binding(column, null_codes=(SPECIAL_CODE,) if variable.name == "coded" else ())


def compile_texts(texts):
    compiler = Compiler(bind_variable)
    return compiler.build_program([compiler.add_result(check_text(text)) for text in texts])


def encode_value(value):
    if isinstance(value, str):
        return LEVELS.index(value) if value in LEVELS else date.fromisoformat(value).toordinal()
    return np.nan if value is None else value


def encode_rows(rows):
    return np.array([[encode_value(row.get(name)) for name in VARIABLES] for row in rows], np.float64)


def generate_rows(generator, row_count):
    choices = {"flag": [0, 1], "born": DATES, "applied": DATES, "channel": LEVELS}
    return [
        {
            name: None if generator.random() < 0.12 else generator.choice(choices.get(name, NUMBERS))
            for name in VARIABLES
        }
        for _ in range(row_count)
    ]


# By type: the leaves, then the templates. In a template, each of N, B, D and T is an operand of that type.
_GRAMMAR = {
    "N": (
        ["x", "y", "x", "y", "coded", *map(str, NUMBERS)],
        [
            *(
                "(N + N)",
                "(N - N)",
                "(N * N)",
                "(N / N)",
                "(- N)",
                "abs(N)",
                "floor(N)",
                "ceil(N)",
                "ln(N)",
                "exp(N)",
            ),
            *(
                "round(N)",
                "round(N, 2)",
                "round(N, -1)",
                "least(N, N)",
                "greatest(N, N, N)",
                "coalesce(N, N)",
            ),
            *(
                "power(N, N)",
                "annuity(N, N, N)",
                "case when B then N end",
                "case when B then N when B then N else N end",
            ),
            *(
                "days_between(D, D)",
                "months_between(D, D)",
                "years_between(D, D)",
                "case x when 1 then N else null end",
            ),
        ],
    ),
    "B": (
        [
            "flag",
            "(flag = false)",
            "(coded = -9)",
            "(coded != 1)",
            "(x > y)",
            "true",
            "(born < '2018-03-01')",
        ],
        [
            *(f"(N {op} N)" for op in ("<", "<=", ">", ">=", "=", "<>")),
            *(
                "(B and B)",
                "(B or B or B)",
                "(not B)",
                "(N is null)",
                "(B is not null)",
                "(N between N and N)",
            ),
            *(
                "(N in (1, 0.3))",
                "(N not in (N, 2))",
                "(D <= D)",
                "(T = 'web')",
                "(T not in ('branch', 'o''clock'))",
            ),
            *("coalesce(B, B)", "case when B then B else B end", f"(N in ({', '.join(map(str, NUMBERS))}))"),
        ],
    ),
    "D": (
        ["born", "applied", "date '2024-02-29'"],
        ["least(D, D)", "coalesce(D, D)", "case when B then D else D end"],
    ),
    "T": (["channel"], ["coalesce(T, 'web')", "case when B then T else 'branch' end"]),
}


def generate_expression(generator, kind, depth):
    leaves, templates = _GRAMMAR[kind]
    if depth == 0 or generator.random() < 0.15:
        return generator.choice(leaves)
    return "".join(
        generate_expression(generator, character, depth - 1) if character in _GRAMMAR else character
        for character in generator.choice(templates)
    )

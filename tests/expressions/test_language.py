"""The values and the errors of single expressions."""

import json
import math
import random
import subprocess
import sys

import numpy as np
import pytest

from app.errors import InvalidInput
from app.expressions.parser import parse_expression
from app.expressions.rendering import render_text
from app.expressions.tree import deserialize_tree, serialize_tree
from tests.support.expressions import check_text, compile_texts, encode_rows, generate_expression

ROW = {"x": 7, "coded": -9, "flag": 1, "born": "2000-02-29", "applied": "2018-02-28", "channel": "web"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 + 2 * x / 4", 4.5),
        ("x / 0", None),
        ("x + y", None),
        ("y > 1 or x > 1", 1),
        ("y > 1 and x > 1", None),
        ("y > 1 and x < 1", 0),
        ("not y > 1", None),
        ("x in (y, 1)", None),
        ("least(x, y)", None),
        ("coalesce(y, x, 1)", 7),
        ("case when y > 1 then 1 else 2 end", 2),
        ("0.1 + 0.2 = 0.3", 1),
        ("floor(0.7 / 0.1)", 7),
        ("round(2.675, 2)", 2.68),
        ("round(-2.5)", -3),
        ("round(1250, -2)", 1300),
        ("ln(0)", None),
        ("exp(1000)", None),
        ("power(y, 0)", None),
        ("power(-8, 0.5)", None),
        ("round(annuity(10000, 12, 36), 2)", 332.14),
        ("annuity(1200, 0, 12)", 100),
        ("annuity(1200, 5, 0)", None),
        ("days_between(applied, '2018-03-01')", 1),
        ("years_between(born, applied)", 17),
        ("years_between(born, '2018-03-01')", 18),
        ("months_between('2024-01-31', '2024-02-29')", 0),
        ("months_between('2024-03-15', '2024-01-16')", -1),
        ("coded < 0", None),
        ("coded = -9", 1),
        ("coded is null", 1),
        ("flag and channel in ('web', 'branch')", 1),
        ('"x" BETWEEN 7 AND 8 -- a comment', 1),
    ],
)
def test_expression_value(text, expected):
    ((value,),) = compile_texts([text]).evaluate(encode_rows([ROW]))
    assert (None if math.isnan(value) else value) == expected


def test_ratio_at_exact_limit_is_not_above_it():
    rows = [{"x": round(income * 0.35, 2), "y": income} for income in range(1000, 5000)]
    assert not compile_texts(["x / y > 0.35"]).evaluate(encode_rows(rows)).any()


@pytest.mark.parametrize(
    ("text", "detail"),
    [
        ("x + incme", "position 5: 'incme' is not a known name. The usable names are x, y, coded"),
        ("x ^ 2", "position 3: '^' is not supported: use power(x, 2)"),
        ("x > 1 && y > 1", "'&&' is not supported: use and"),
        ("x = null", "write x is null"),
        ("x not in (1, null)", "write x is null"),
        ("flag is true", "only null may follow is"),
        ("x y", "position 3: an operator is missing"),
        ("1 < x < 3", "a condition has no order"),
        ("x; y", "';' is not supported"),
        ("(select 1)", "invalid syntax"),
        ("x +\n 1 2", "position 8: invalid syntax"),
        ("log(x)", "'log' is not a function. The functions are abs, round"),
        ("abs(x, y)", "expected abs(number)"),
        ("round(x, y)", "decimals must be an integer"),
        ("channel > 'web'", "'channel' is a category, which has no order"),
        ("x > '5'", "position 5: expected a number, found text"),
        ("x and flag", "expected a condition, found a number"),
        ("applied - born", "use days_between"),
        ("born < '2018-02-30'", "expected a date"),
        ("channel = 'web", "not closed"),
        ("x > 1e999", "no larger than 1e18"),
        (" ", "is empty"),
        pytest.param("x + " * 40 + "1", "nested more than 32 levels", id="deep"),
        pytest.param("(" * 1500 + "x" + ")" * 1500, "nested more than 32 levels", id="parentheses"),
        pytest.param("x" * 4001, "longer than 4,000", id="long"),
    ],
)
def test_invalid_expression_names_key_and_cause(text, detail):
    with pytest.raises(InvalidInput) as raised:
        check_text(text)
    (error,) = raised.value.errors
    assert error.field == "key" and detail in error.detail


def test_random_tokens_parse_or_raise_invalid_input():
    generator = random.Random(1)
    tokens = "x born channel flag 1 1e 'web' null true ( ) ( ) , . + - * < = and or not in is between case when then"
    tokens = [*tokens.split(), "else", "end", "date", "abs", "least", '"x"', "interval", "select", "order by"]
    valid_count = 0
    for _ in range(4000):
        try:
            compile_texts([" ".join(generator.choices(tokens, k=generator.randint(1, 6)))]).evaluate(
                np.ones((1, 7))
            )
            valid_count += 1
        except InvalidInput as error:
            assert error.errors[0].field == "key"
    assert valid_count > 100


def test_tree_round_trips_through_json_and_text():
    generator = random.Random(2)
    for _ in range(150):
        tree = parse_expression(generate_expression(generator, generator.choice("NB"), 3), "key")
        assert deserialize_tree(json.loads(json.dumps(serialize_tree(tree)))) == tree
        assert parse_expression(render_text(tree), "key") == tree


def test_stored_tree_format_is_stable():
    assert serialize_tree(parse_expression('terms.limit >= -1.5 * "Net pay"', "key")) == {
        "op": ">=",
        "position": 1,
        "args": [
            {"op": "name", "value": "limit", "scope": "terms", "position": 1},
            {
                "op": "*",
                "position": 17,
                "args": [
                    {"op": "number", "value": -1.5, "position": 17},
                    {"op": "name", "value": "Net pay", "position": 23},
                ],
            },
        ],
    }


def test_stored_policy_loads_without_sqlglot():
    trees = {"1 + 1": serialize_tree(parse_expression("1 + 1", "key"))}
    script = (
        "import sys; from app.policy.schemas import parse_policy; "
        f"parse_policy('derived.two = \"1 + 1\"', 2, {trees}); sys.exit('sqlglot' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

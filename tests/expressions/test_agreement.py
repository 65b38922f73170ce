"""Random expressions with nulls give the same values on one row, on a column and in both databases."""

import random
import sqlite3
from contextlib import closing
from datetime import date

import numpy as np
import psycopg
import pytest

from app.expressions.sql import SqlColumn, SqlRenderer
from tests.support.expressions import (
    SPECIAL_CODE,
    VARIABLES,
    check_text,
    compile_texts,
    encode_rows,
    encode_value,
    generate_expression,
    generate_rows,
)

COLUMN_TYPES = {"number": "DOUBLE PRECISION", "date": "DATE", "text": "TEXT"}


@pytest.fixture(scope="module")
def rows():
    return generate_rows(random.Random(3), 60)


@pytest.fixture(scope="module")
def texts():
    generator = random.Random(4)
    return [
        generate_expression(generator, generator.choice("NNNBBBDT"), index % 3 + 1) for index in range(400)
    ]


@pytest.fixture(scope="module")
def program(texts):
    return compile_texts(texts)


def test_one_row_equals_column_bit_for_bit(program, texts, rows):
    values = encode_rows(rows)
    expected = program.evaluate(np.tile(values, (5, 1)))[:, -len(rows) :]  # several chunks
    np.testing.assert_array_equal(np.hstack([program.evaluate(row[None]) for row in values]), expected)
    for text, expected_values in zip(texts[:100], expected, strict=False):
        lone_program = compile_texts([text])
        np.testing.assert_array_equal(
            [lone_program.evaluate(row[None])[0, 0] for row in values[:8]], expected_values[:8]
        )


def test_step_count_does_not_grow_with_expression_count():
    texts = [f"x / y > {index} and coded < {index} or channel = 'web'" for index in range(200)]
    assert len(compile_texts(texts).steps) == len(compile_texts(texts[:1]).steps)


def get_column(variable):
    return SqlColumn(variable.name, (SPECIAL_CODE,) if variable.name == "coded" else ())


@pytest.mark.parametrize("dialect", ["sqlite", "postgresql"])
def test_database_agrees_with_evaluator(request, dialect, program, texts, rows):
    if dialect == "sqlite":
        connection, placeholder = sqlite3.connect(":memory:"), "?"
    else:
        connection, placeholder = psycopg.connect(request.getfixturevalue("postgres").build_url()), "%s"
    renderer, expected = SqlRenderer(dialect, get_column), program.evaluate(encode_rows(rows))
    assert 0.1 < np.isnan(expected).mean() < 0.5
    with closing(connection):
        columns = ", ".join(f"{name} {COLUMN_TYPES[variable.type]}" for name, variable in VARIABLES.items())
        connection.execute(f"CREATE TEMPORARY TABLE applications (id INTEGER, {columns})")
        connection.cursor().executemany(
            f"INSERT INTO applications VALUES ({', '.join([placeholder] * (len(VARIABLES) + 1))})",
            [(index, *row.values()) for index, row in enumerate(rows)],
        )
        for text, expected_values in zip(texts, expected, strict=True):
            query = f"SELECT {renderer.render_result(check_text(text))} FROM applications ORDER BY id"
            actual = [
                value.toordinal() if isinstance(value, date) else encode_value(value)
                for (value,) in connection.execute(query)
            ]
            np.testing.assert_allclose(actual, expected_values, rtol=1e-12, err_msg=text)

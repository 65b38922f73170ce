"""Small simulated datasets, built without reading a file."""

import numpy as np

from app.schema.dataset import Dataset
from app.schema.fields import Field, Schema

INCOME, ARREARS, AGE, HOUSING, POSTCODE, BALANCE, SEX = range(7)
SPECIAL_CODE = -9.0


def make_number_field(name="x", **overrides):
    return Field(name=name, type="number", **overrides)


def make_category_field(name, levels, **overrides):
    return Field(name=name, type="category", levels=tuple(levels), **overrides)


def make_dataset(columns, bad, weight=None, monotone="auto", **overrides):
    """`columns` pairs each field with its values."""
    fields, values = zip(*columns, strict=True)
    weight = np.ones(len(bad)) if weight is None else weight / weight.mean()
    matrix = np.column_stack(values).astype(float)
    return Dataset(
        Schema(fields=fields, monotone=monotone), matrix, np.asarray(bad, bool), weight, **overrides
    )


def draw_outcomes(log_odds, random):
    return random.random(len(log_odds)) < 1 / (1 + np.exp(-log_odds))


def make_mixed_dataset(row_count=1200, seed=0):
    """Return loans with every kind of field. The few without an income are all good, and the elderly are risky."""
    random = np.random.default_rng(seed)
    income, arrears = random.lognormal(7, 0.5, row_count).round(), random.poisson(0.6, row_count)
    age, housing = random.integers(19, 80, row_count), random.choice(3, row_count, p=[0.5, 0.3, 0.2])
    postcode = np.minimum(random.geometric(0.07, row_count) - 1, 79)
    balance = random.choice([0, 1, SPECIAL_CODE, np.nan], row_count, p=[0.2, 0.6, 0.1, 0.1])
    balance = np.where(balance == 1, random.normal(50, 10, row_count), balance)
    risk = -2.6 - 1.5 * (np.log(income) - 7) + 0.7 * arrears + 0.8 * (age > 60) + 0.7 * housing
    risk += np.sin(postcode) + (balance == SPECIAL_CODE) + 1.2 * ((housing == 0) & (arrears > 0))
    bad = draw_outcomes(risk, random)
    income[np.flatnonzero(~bad)[:20]] = np.nan
    columns = [
        (make_number_field("income"), income),
        (make_number_field("arrears", monotone="increasing"), arrears),
        (make_number_field("age", protected_as="age"), age),
        (make_category_field("housing", ["own", "rent", "other"]), housing),
        (make_category_field("postcode", [f"P{index}" for index in range(80)]), postcode),
        (make_number_field("balance", special=(SPECIAL_CODE, -8.0)), balance),
        (make_category_field("sex", "FM", role="protected"), random.integers(2, size=row_count)),
    ]
    return make_dataset(columns, bad)


def replace_column(matrix, column, value):
    modified = matrix.copy()
    modified[:, column] = value
    return modified

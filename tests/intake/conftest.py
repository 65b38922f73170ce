from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from app.intake.datasets.loans import read_loans
from app.schema.spec import build_spec


@pytest.fixture(scope="session")
def loan_frame():
    """Return a small simulated loan book with one column of each type."""
    rng, row_count = np.random.default_rng(1), 300
    rate = rng.uniform(3, 20, row_count).round(1)
    return pl.DataFrame(
        {
            "loan_id": [f"L{index:04}" for index in range(row_count)],
            "housing": rng.choice(["Own home", "Rent, shared", "Propriétaire"], row_count),
            "amount": rng.lognormal(8.5, 0.7, row_count).round(2),
            "income": rng.integers(900, 90_000, row_count),
            "rate": rate,
            "applied": [date(2022, 1, 1) + timedelta(int(day)) for day in rng.integers(0, 700, row_count)],
            "guarantor": rng.choice(["yes", "no"], row_count),
            "postcode": rng.choice(["01234", "1234", "90210"], row_count),
            "bad": (rng.random(row_count) < rate**2 / 500).astype(int),
        }
    )


@pytest.fixture(scope="session")
def load_loan_dataset():
    """Return a function that loads loans from a frame or bytes, with command-line style options."""

    def load_dataset(source, toml=None, **options):
        content = source.write_csv().encode() if isinstance(source, pl.DataFrame) else source
        target_options = {} if toml and "days_past_due]\ncol" in toml else {"target": "bad", "bad": ["1"]}
        return read_loans(content, build_spec(toml, target_options | options))

    return load_dataset

"""Simulated loans with fields to group, force and bin by hand."""

import numpy as np
import polars as pl


def generate_loan_frame(row_count=1500):
    """`noise` has no effect, `income_copy` is `income` with an error, and one loan has the housing `boat`."""
    random = np.random.default_rng(0)
    housing, dealer = random.integers(4, size=row_count), random.integers(30, size=row_count)
    income = random.normal(3000, 600, row_count).round(2)
    log_odds = -2 + 0.5 * housing + 0.04 * dealer - (income - 3000) / 600
    housing_names = np.array(["own", "parents", "rent", "council"])[housing]
    housing_names[0] = "boat"
    return pl.DataFrame(
        {
            "opened": np.datetime64("2025-01-01") + random.integers(365, size=row_count).astype("m8[D]"),
            "housing": housing_names,
            "dealer": [f"d{code}" for code in dealer],
            "income": income,
            "income_copy": (income + random.normal(0, 300, row_count)).round(),
            "children": random.integers(3, size=row_count),
            "noise": random.integers(8, size=row_count),
            "bad": (random.random(row_count) < 1 / (1 + np.exp(-log_odds))).astype(int),
        }
    )

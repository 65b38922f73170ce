"""Small simulated loan files for the leakage and protected-field guards."""

import numpy as np
import polars as pl

ROW_COUNT = 800
TARGET_OPTIONS = {"target": "bad", "bad": ["1"]}
AGES = range(19, 72)


def build_loan_frame(columns=None, row_count=ROW_COUNT):
    """Return loans whose risk depends on income, with each of `columns` drawn at random from its values."""
    rng = np.random.default_rng(3)
    income = rng.lognormal(8, 0.5, row_count).round()
    frame = {
        "income": income,
        "amount": rng.integers(10, 200, row_count) * 100,
        "bad": (rng.random(row_count) < 1 / (1 + (income / 1_800) ** 2.5)).astype(int),
    }
    drawn_columns = {name: rng.choice(list(values), row_count) for name, values in (columns or {}).items()}
    return pl.DataFrame(frame | drawn_columns)


def compute_repaid_amounts(frame, max_bad_share=0.9):
    """Return the amount lent for a good loan, and up to `max_bad_share` of it for a bad one."""
    share = np.random.default_rng(4).uniform(0.05, max_bad_share, len(frame))
    return (frame["amount"] * np.where(frame["bad"] == 1, share, 1)).round()

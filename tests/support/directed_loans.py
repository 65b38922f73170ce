"""Simulated loans whose fields have known directions."""

import numpy as np
import polars as pl

ROW_COUNT = 1500


def generate_loans_csv(signal=1.0):
    """Risk rises with `arrears` and `ratio` and falls with `tenure`; `noise` has no effect at all."""
    random = np.random.default_rng(0)
    arrears, (ratio, tenure) = random.poisson(1, ROW_COUNT), random.normal(size=(2, ROW_COUNT)).round(2)
    log_odds = signal * (0.8 * arrears + ratio - tenure) - 1.5
    bad = (random.random(ROW_COUNT) < 1 / (1 + np.exp(-log_odds))).astype(int)
    noise = np.empty(ROW_COUNT, int)
    noise[np.lexsort((log_odds, bad))] = np.arange(ROW_COUNT) % 3
    columns = {"arrears": arrears, "ratio": ratio, "tenure": tenure, "noise": noise, "bad": bad}
    return pl.DataFrame(columns).write_csv().encode()

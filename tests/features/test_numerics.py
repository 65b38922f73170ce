"""The replacements for SciPy's functions, compared with SciPy."""

import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import isotonic_regression
from scipy.special import chdtrc, expit

from app.features.numerics import compute_chi_squared_tail, compute_expit, fit_isotonic


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 20, 255, 1000])
def test_chi_squared_tail_equals_scipy(degrees_of_freedom):
    statistics = [0, 1e-12, 0.3, 4, 50, 260, 1100, 1e5]
    actual = [compute_chi_squared_tail(degrees_of_freedom, statistic) for statistic in statistics]
    np.testing.assert_allclose(actual, chdtrc(degrees_of_freedom, statistics), rtol=1e-9, atol=1e-300)


@pytest.mark.parametrize("increasing", [True, False])
def test_isotonic_fit_equals_scipy(increasing):
    rng = np.random.default_rng(0)
    for size in range(1, 40):
        values, weights = rng.normal(size=size).round(1), rng.lognormal(0, 3, size)
        expected = isotonic_regression(values, weights=weights, increasing=increasing).x
        np.testing.assert_allclose(fit_isotonic(values, weights, increasing), expected, atol=1e-12)


def test_expit_equals_scipy():
    log_odds = np.array([-1000.0, -30, 0, 2, 1000])
    np.testing.assert_allclose(compute_expit(log_odds), expit(log_odds))


def test_inspect_does_not_import_scipy(tmp_path):
    path = tmp_path / "loans.csv"
    path.write_text(
        "income,bad\n" + "".join(f"{index * 37 % 90},{index % 3 == 0:d}\n" for index in range(200))
    )
    arguments = ["inspect", str(path), "--target", "bad", "--bad", "1"]
    command = [sys.executable, "-X", "importtime", "-c", "from app.cli.main import main; main()", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "app.features.directions" in imports
    assert "scipy" not in imports

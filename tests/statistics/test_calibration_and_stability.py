import numpy as np
import pytest

from app.statistics.calibration import build_calibration_bands, check_calibration, compute_jeffreys_p_value
from app.statistics.histogram import OutcomeHistogram
from app.statistics.stability import compute_psi_critical_value, compute_psi_terms


def test_psi_reference_values():
    assert compute_psi_terms([50, 50], [100, 0]).sum() == pytest.approx(2.6254, abs=5e-5)
    assert compute_psi_terms([50, 50, 0], [40, 40, 20]).sum() == pytest.approx(0.7752, abs=5e-5)
    assert compute_psi_critical_value(10, 1000, 100) == pytest.approx(0.186, abs=5e-4)


def test_psi_is_finite_with_empty_band():
    terms = compute_psi_terms([50, 50, 0], [40, 40, 20])
    assert np.isfinite(terms).all()
    assert terms.argmax() == 2


def test_jeffreys_reference_values():
    assert compute_jeffreys_p_value(0.02, 5, 100) == pytest.approx(0.0286, abs=5e-5)
    assert compute_jeffreys_p_value(0.02, 2, 100) == pytest.approx(0.4520, abs=5e-5)


def test_calibration_bands_keep_equal_pds_together():
    safe, risky = build_calibration_bands(
        OutcomeHistogram.from_counts([0.3, 0.02, 0.02, 0.9], [7, 90, 5, 0], [3, 5, 0, 0])
    )
    assert (safe.loans, safe.bads, safe.observed, risky.loans) == (100, 5, 0.05, 10)
    assert safe.p_value == pytest.approx(0.0286, abs=5e-5)
    assert safe.low < 0.05 < safe.high
    assert build_calibration_bands(OutcomeHistogram.from_rows([], [])) == []


def simulate_histogram(row_count, seed, pd_factor=1.0):
    rng = np.random.default_rng(seed)
    pd = rng.beta(1, 8, row_count)
    return OutcomeHistogram.from_rows(
        rng.random(row_count) < pd, pd * pd_factor, rng.choice([1.0, 4.0], row_count)
    )


def test_calibration_check_passes_true_pds_and_fails_halved():
    assert sum(check_calibration(simulate_histogram(500, seed)).passed for seed in range(200)) >= 194
    assert not check_calibration(simulate_histogram(3000, 0, pd_factor=0.5)).passed


def test_calibration_check_passes_small_significant_misfit():
    check = check_calibration(simulate_histogram(300_000, 0, pd_factor=0.93))
    assert check.p_value < 1e-6
    assert check.passed

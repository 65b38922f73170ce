import numpy as np
import pytest

from app.training.single_model import build_binning_tables
from tests.support.datasets import draw_outcomes, make_category_field, make_dataset, make_number_field


def build_bins(field, values, bad):
    return build_binning_tables(make_dataset([(field, values)], bad))[0].bins


def count_turns(bins):
    return int((np.diff(np.sign(np.diff([row.woe for row in bins]))) != 0).sum())


def test_bin_without_bads_has_finite_woe():
    codes, bad = np.repeat([0, 1], [10, 90]), np.arange(100) >= 90
    good_bin, mixed_bin = build_bins(make_category_field("x", "AB"), codes, bad)
    assert good_bin.woe == pytest.approx(0.8473, abs=5e-5)
    assert good_bin.iv == pytest.approx(10 / 90 * good_bin.woe)
    assert (mixed_bin.loans, mixed_bin.bad, mixed_bin.bad_rate) == (90, 10, pytest.approx(1 / 9))


@pytest.mark.parametrize("seed", range(8))
def test_noisy_increasing_risk_gives_monotone_woe(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=1500)
    bins = build_bins(make_number_field(), values, draw_outcomes(0.6 * values - 1.5, rng))
    assert len(bins) > 2
    assert (np.diff([row.woe for row in bins]) <= 0).all()


@pytest.mark.parametrize(("monotone", "expected"), [(None, 1), ("increasing", 0)])
def test_valley_is_kept_unless_spec_is_monotone(monotone, expected):
    rng = np.random.default_rng(0)
    values = rng.normal(size=4000)
    bins = build_bins(make_number_field(monotone=monotone), values, draw_outcomes(0.7 * values**2 - 2, rng))
    assert count_turns(bins) == expected


def test_manual_edges_are_left_closed():
    values = np.tile([0.1, 0.59, 0.6, 0.9], 25)
    bins = build_bins(make_number_field(edges=(0.6, 7.0)), values, np.arange(100) % 3 == 0)
    assert [(row.label, row.loans) for row in bins] == [("(-inf, 0.6)", 50), ("[0.6, inf)", 50)]


def test_rare_good_bin_has_zero_woe():
    values = np.append(np.arange(400.0), [np.nan] * 20)
    missing_bin = build_bins(make_number_field(), values, np.append(np.arange(400) % 3 == 0, [False] * 20))[
        -1
    ]
    assert (missing_bin.label, missing_bin.bad, missing_bin.woe) == ("missing", 0, 0)

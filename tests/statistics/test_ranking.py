import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp
from sklearn.metrics import brier_score_loss, roc_auc_score

from app.statistics.histogram import OutcomeHistogram
from app.statistics.performance import compute_performance_metrics
from app.statistics.ranking import (
    compare_aucs,
    compute_auc,
    compute_auc_interval,
    compute_ks,
    compute_roc_points,
)

loans = st.lists(st.tuples(st.booleans(), st.integers(0, 6), st.integers(1, 5)), max_size=40).map(
    lambda drawn: np.array([(1, 3, 1), (1, 4, 2), (0, 3, 1), (0, 1, 2), *drawn]).T
)


def compute_pairwise_wins(bad, risk):
    return (np.sign(risk[bad == 1, None] - risk[bad == 0]) + 1) / 2


def compute_delong_error(wins):
    return math.sqrt(sum(wins.mean(axis).var(ddof=1) / wins.shape[1 - axis] for axis in (0, 1)))


@given(loans)
def test_weighted_auc_agrees_with_scikit_learn(loans):
    bad, risk, weight = loans
    assert compute_auc(bad, risk, weight) == pytest.approx(roc_auc_score(bad, risk, sample_weight=weight))


@given(loans)
def test_standard_error_and_ks_match_definitions(loans):
    bad, risk, _ = loans
    histogram = OutcomeHistogram.from_rows(bad, risk)
    assert compute_auc_interval(histogram).standard_error == pytest.approx(
        compute_delong_error(compute_pairwise_wins(bad, risk))
    )
    assert compute_ks(histogram) == pytest.approx(
        ks_2samp(risk[bad == 1], risk[bad == 0], method="asymp").statistic
    )


@given(loans)
def test_auc_from_counts_equals_auc_from_rows(loans):
    bad, risk, count = loans
    from_rows = OutcomeHistogram.from_rows(np.repeat(bad, count), np.repeat(risk, count))
    from_counts = OutcomeHistogram.from_counts(risk, count * (1 - bad), count * bad)
    assert compute_auc_interval(from_counts) == pytest.approx(compute_auc_interval(from_rows))


@given(loans)
def test_auc_interval_ignores_weight_scale(loans):
    bad, risk, weight = loans
    small, large = (
        compute_auc_interval(OutcomeHistogram.from_rows(bad, risk, weight * factor)) for factor in (1, 1000)
    )
    assert small == pytest.approx(large)


def test_paired_comparison_matches_definition():
    rng = np.random.default_rng(0)
    bad = rng.integers(0, 2, 300)
    first = bad + rng.normal(size=300)
    second = (first + rng.normal(size=300)).round()
    differences = compute_pairwise_wins(bad, first) - compute_pairwise_wins(bad, second)
    result = compare_aucs(bad, first, second)
    assert result.difference == pytest.approx(differences.mean())
    assert result.p_value == pytest.approx(
        math.erfc(abs(differences.mean()) / compute_delong_error(differences) / math.sqrt(2))
    )
    assert compare_aucs(bad, first, 2 * first).p_value == 1


def test_weighted_interval_has_95_percent_coverage():
    rng = np.random.default_rng(1)
    true_auc, covered_count = (1 + math.erf(0.5)) / 2, 0
    for _ in range(500):
        bad = rng.random(600) < 0.3
        interval = compute_auc_interval(
            OutcomeHistogram.from_rows(bad, bad + rng.normal(size=600), rng.choice([1, 6], 600))
        )
        covered_count += interval.low <= true_auc <= interval.high
    assert 460 <= covered_count <= 490


@pytest.mark.parametrize("bad", [[], [0, 0], [1, 1]])
def test_auc_is_nan_with_one_class(bad):
    assert math.isnan(compute_auc(bad, range(len(bad))))


def test_downsampled_roc_keeps_ends_and_area():
    rng = np.random.default_rng(2)
    bad = rng.random(20_000) < 0.1
    risk = bad + rng.normal(size=len(bad))
    goods, bads = compute_roc_points(OutcomeHistogram.from_rows(bad, risk), max_points=100)
    assert len(goods) <= 100
    assert (goods[0], bads[0], goods[-1], bads[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(bads, goods) == pytest.approx(compute_auc(bad, risk), abs=0.001)


def test_metrics_classify_at_the_bad_rate():
    bad, pd = np.array([0, 0, 0, 1, 1]), np.array([0.1, 0.2, 0.5, 0.3, 0.9])
    metrics = compute_performance_metrics(bad, np.log(pd / (1 - pd)))
    assert metrics["gini"] == pytest.approx(2 / 3)
    assert metrics["brier"] == pytest.approx(brier_score_loss(bad, pd))
    assert [metrics[f"{kind}_right"] for kind in ("goods", "bads", "all")] == pytest.approx([2 / 3, 0.5, 0.6])

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.outliers_influence import variance_inflation_factor

from app.estimators.calibration import fit_calibration
from app.estimators.logistic import add_intercept, compute_regression_statistics
from app.estimators.stepwise import StepwiseSelector
from tests.support.datasets import draw_outcomes


@pytest.fixture(scope="module")
def regression_problem():
    """Return a design in which a and b have effects, their proxy comes first, and `reversed` has the wrong sign."""
    rng = np.random.default_rng(2)
    a, b, noise, reversed_term, proxy_noise = rng.normal(size=(5, 3000))
    design = add_intercept(np.array([a + b + 0.8 * proxy_noise, a, b, noise, reversed_term]))
    return (
        design,
        draw_outcomes(-1 - a - b + 0.5 * reversed_term, rng),
        ["proxy", "a", "b", "noise", "reversed"],
    )


def test_regression_statistics_match_statsmodels(regression_problem):
    design, bad, term_names = regression_problem
    statistics = compute_regression_statistics(design, bad, np.ones(len(bad)), term_names)
    reference = sm.Logit(bad, design.T).fit(disp=0)
    for key, expected in (
        ("coefficient", reference.params),
        ("error", reference.bse),
        ("p_value", reference.pvalues),
    ):
        assert [term[key] for term in statistics["terms"]] == pytest.approx(expected, rel=1e-4)
    expected_vifs = [variance_inflation_factor(design.T, column) for column in range(1, 6)]
    assert [term["vif"] for term in statistics["terms"][1:]] == pytest.approx(expected_vifs)
    hannan_quinn = sm.tools.eval_measures.hqic(reference.llf, len(bad), 6)
    metrics = [statistics[key] for key in ("mcfadden_r2", "aic", "bic", "hq")]
    assert metrics == pytest.approx([reference.prsquared, reference.aic, reference.bic, hannan_quinn])


@pytest.mark.parametrize("criterion", ["bic", "hq"])
@pytest.mark.parametrize("method", ["stepwise", "backward"])
def test_selection_finds_true_terms(regression_problem, method, criterion):
    design, bad, term_names = regression_problem
    selector = StepwiseSelector(design, bad, np.ones(len(bad)), term_names, criterion)
    selector.run(method)
    assert sorted(selector.selected_rows) == [0, 2, 3]
    statistics = compute_regression_statistics(
        design[selector.selected_rows], bad, np.ones(len(bad)), ["a", "b"]
    )
    assert selector.steps[-1]["criterion"] == pytest.approx(statistics[criterion], abs=0.01)


@pytest.mark.parametrize("method", ["forward", "none"])
def test_selection_drops_wrong_sign(regression_problem, method):
    design, bad, term_names = regression_problem
    selector = StepwiseSelector(design, bad, np.ones(len(bad)), term_names, "aic")
    selector.run(method)
    assert 5 not in selector.selected_rows
    assert (sm.Logit(bad, design[selector.selected_rows].T).fit(disp=0).params[1:] < 0).all()


@pytest.mark.parametrize("raw_risk", [np.arange(50.0), -np.arange(50.0), np.zeros(50)])
def test_calibration_increases_and_preserves_bad_rate(raw_risk):
    calibration = fit_calibration(raw_risk, np.arange(50) >= 40, np.ones(50))
    assert 0 < calibration.slope < 10
    assert np.mean(1 / (1 + np.exp(-calibration.apply(raw_risk)))) == pytest.approx(0.2, abs=1e-3)

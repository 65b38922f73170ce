import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.svm import LinearSVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from app.estimators.mlp import compute_input_gradients
from app.estimators.prototypes import KohonenLvq, MetricLvq, apply_lvq1_step, apply_lvq21_step
from app.estimators.svm import fit_linear_svm
from app.statistics.ranking import compute_auc
from app.training.single_model import fit_model
from tests.support.datasets import draw_outcomes, make_dataset, make_number_field


@parametrize_with_checks([KohonenLvq(lvq1_steps=100, lvq21_steps=20), MetricLvq(max_iter=30)])
def test_lvq_passes_sklearn_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # otherwise the array API check is skipped
    check(estimator)


@pytest.mark.parametrize(("is_same_class", "expected_position"), [(True, 0.1), (False, -0.1)])
def test_lvq1_moves_only_nearest_prototype(is_same_class, expected_position):
    prototypes = np.array([[0.0], [10.0]])
    apply_lvq1_step(prototypes, np.array([is_same_class, not is_same_class]), np.array([1.0]), rate=0.1)
    assert prototypes.ravel() == pytest.approx([expected_position, 10])


@pytest.mark.parametrize(
    ("row", "is_same_class", "expected_positions"),
    [
        (4.0, [False, True], [-0.4, 9.4]),  # 4/6 is inside the window of 0.6, and its square is not
        (3.7, [False, True], [0, 10]),
        (4.0, [True, True], [0, 10]),
    ],
)
def test_lvq21_requires_one_matching_class_and_row_in_window(row, is_same_class, expected_positions):
    prototypes = np.array([[0.0], [10.0]])
    apply_lvq21_step(prototypes, np.array(is_same_class), np.array([row]), rate=0.1, window=0.25)
    assert prototypes.ravel() == pytest.approx(expected_positions)


def test_odd_prototype_count_favours_first_class():
    rows = np.random.default_rng(0).normal(size=(40, 2))
    assert KohonenLvq(5).fit(rows, rows[:, 0] > 0).prototype_classes_.tolist() == [0, 0, 0, 1, 1]


def test_metric_lvq_finds_relevant_features():
    rows = np.random.default_rng(0).normal(size=(1500, 6))
    labels = rows[:, 0] * rows[:, 1] > 0
    lvq = MetricLvq(random_state=0).fit(rows[:1000], labels[:1000])
    assert lvq.score(rows[1000:], labels[1000:]) > 0.9
    assert lvq.relevances_[:2].sum() > 0.8


def test_linear_svm_matches_liblinear():
    rng = np.random.default_rng(0)
    rows, costs = rng.normal(size=(400, 4)), rng.uniform(0.5, 2, 400)
    bad = draw_outcomes(rows @ [2, -1, 0, 1], rng)
    reference = LinearSVC(C=0.5, intercept_scaling=100, tol=1e-8).fit(rows, bad, costs)
    assert fit_linear_svm(rows, bad, costs) == pytest.approx(reference.coef_[0], abs=1e-3)


@pytest.mark.parametrize(
    ("family", "settings", "reference"),
    [
        ("lda", {}, LinearDiscriminantAnalysis(solver="lsqr", priors=[0.5, 0.5])),
        ("qda", {"pooling": 0}, QuadraticDiscriminantAnalysis()),
    ],
)
def test_unregularised_discriminants_match_sklearn(family, settings, reference):
    rng = np.random.default_rng(0)
    rows = rng.integers(30, size=(2000, 3))
    bad = draw_outcomes(((rows[:, 0] - 12) ** 2 / 80 + rows[:, 1] / 10 - 3), rng)
    dataset = make_dataset(
        [(make_number_field(f"x{column}"), rows[:, column]) for column in range(3)], bad, monotone="none"
    )
    model = fit_model(dataset, family, {"inputs": "minmax", "shrinkage": 0, **settings})
    expected = reference.fit(rows, bad).decision_function(rows)
    assert np.corrcoef(model.predict_log_odds(dataset.values), expected)[0, 1] > 0.99999


def test_input_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = [rng.normal(size=shape) for shape in ((3, 5), (5, 4), (4, 1))]
    biases = [rng.normal(size=len(layer_weights.T)) for layer_weights in weights]
    rows = rng.normal(size=(10, 3))

    def compute_output(rows):
        hidden = np.maximum(np.maximum(rows @ weights[0] + biases[0], 0) @ weights[1] + biases[1], 0)
        return hidden @ weights[2]

    expected_gradients = np.hstack(
        [(compute_output(rows + 1e-6 * step) - compute_output(rows)) / 1e-6 for step in np.eye(3)]
    )
    assert compute_input_gradients(rows, weights, biases) == pytest.approx(expected_gradients, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qda", {}),
        ("lvq", {}),
        ("lvq", {"variant": "kohonen", "prototypes": 10}),
        ("svm", {}),
        ("svm", {"kernel": "poly", "exact_rows": 0}),
        ("mlp", {}),
        ("boost", {"trees": 60}),
    ],
)
def test_nonlinear_family_learns_interaction(family, settings):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 1400))
    dataset = make_dataset(
        [(make_number_field("a"), a), (make_number_field("b"), b)],
        draw_outcomes(4 * a * b, rng),
        monotone="none",
    )
    model = fit_model(dataset.take(np.arange(900)), family, settings)
    assert compute_auc(dataset.bad[900:], model.predict_log_odds(dataset.values[900:])) > 0.8

"""Invariants of a stored model, for every family."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from app.artifacts.codec import decode_part, encode_part
from app.estimators.families import FAMILIES
from app.statistics.ranking import compute_auc
from app.training.single_model import fit_model
from benchmarks.reasons import PASSING_LOG_ODDS, compute_exact_losses
from tests.support.datasets import (
    AGE,
    ARREARS,
    BALANCE,
    HOUSING,
    INCOME,
    POSTCODE,
    SEX,
    make_category_field,
    make_dataset,
    make_mixed_dataset,
    make_number_field,
    replace_column,
)

QUICK_SETTINGS = {"boost": {"trees": 40, "random_trees": 20}, "mlp": {"epochs": 15}}
VARIANTS = [
    *((family, QUICK_SETTINGS.get(family, {})) for family in FAMILIES),
    ("logit", {"variant": "dummies", "selection": "backward"}),
    ("logit", {"variant": "components", "components": 4}),
    ("logit", {"variant": "combined", "criterion": "hq"}),
    ("lvq", {"variant": "kohonen", "prototypes": "10"}),
    ("svm", {"kernel": "linear", "inputs": "unit"}),
    ("svm", {"kernel": "poly", "centres": 30}),
    ("svm", {"exact_rows": 2000}),
    ("mlp", {"layers": 2, "units": 8, "epochs": 15}),
]
LOANS, NEW_LOANS = make_mixed_dataset(), make_mixed_dataset(3000, seed=1)
APPLICANTS = NEW_LOANS.values[~np.isnan(NEW_LOANS.values[:, INCOME])][:40]


@pytest.fixture(
    scope="module",
    params=VARIANTS,
    ids=lambda variant: "-".join(map(str, (variant[0], *variant[1].values()))),
)
def model(request):
    return fit_model(LOANS, *request.param)


def test_pd_ranks_and_is_calibrated_on_new_loans(model):
    log_odds = model.predict_log_odds(NEW_LOANS.values)
    assert compute_auc(NEW_LOANS.bad, log_odds) > 0.69
    assert np.mean(1 / (1 + np.exp(-log_odds))) == pytest.approx(NEW_LOANS.bad.mean(), abs=0.04)
    assert model.bad_rate == pytest.approx(LOANS.bad_rate)


def test_results_are_identical_across_batch_sizes_and_reload(model):
    rows = NEW_LOANS.values[:300].copy()
    rows[::7, HOUSING], rows[::5, POSTCODE], rows[::11, AGE] = -1, 500, np.nan
    reloaded = decode_part(pickle.loads(pickle.dumps(encode_part(model))))
    functions = [
        (instance.predict_log_odds, instance.build_explainer(PASSING_LOG_ODDS, "all").compute_losses)
        for instance in (model, reloaded)
    ]
    for original_function, reloaded_function in zip(*functions, strict=True):
        batch_results = original_function(rows)
        assert np.isfinite(batch_results).all()
        assert (
            np.concatenate([reloaded_function(row[None]) for row in rows[:40]]) == batch_results[:40]
        ).all()
        assert (reloaded_function(rows[40:72]) == batch_results[40:72]).all()
        assert len(original_function(rows[:0])) == 0


def test_unseen_level_scores_as_riskiest_level(model):
    riskiest = np.max(
        [model.predict_log_odds(replace_column(APPLICANTS, HOUSING, level)) for level in range(3)], axis=0
    )
    for code in (-1, 3, 17):
        assert (model.predict_log_odds(replace_column(APPLICANTS, HOUSING, code)) == riskiest).all()


@pytest.mark.parametrize(
    ("column", "value"), [(INCOME, np.nan), (AGE, np.nan), (BALANCE, -8), (POSTCODE, -1)]
)
def test_rare_value_scores_no_better_than_average(model, column, value):
    rows = replace_column(APPLICANTS[APPLICANTS[:, POSTCODE] < 5], column, value)
    assert compute_exact_losses(model, rows, LOANS)[:, column].min() > -0.03


def test_numbers_are_clipped_to_training_range(model):
    for extreme_value, find_extreme in ((-1e18, np.nanmin), (1e18, np.nanmax)):
        clipped = replace_column(APPLICANTS, INCOME, find_extreme(LOANS.values[:, INCOME]))
        assert (
            model.predict_log_odds(replace_column(APPLICANTS, INCOME, extreme_value))
            == model.predict_log_odds(clipped)
        ).all()


def test_unscored_field_has_no_effect(model):
    explainer = model.build_explainer(PASSING_LOG_ODDS, "all")
    changed = replace_column(APPLICANTS, SEX, 1 - APPLICANTS[:, SEX])
    assert (model.predict_log_odds(changed) == model.predict_log_odds(APPLICANTS)).all()
    assert (explainer.compute_losses(changed) == explainer.compute_losses(APPLICANTS)).all()
    assert not explainer.compute_losses(APPLICANTS)[:, SEX].any()


def test_reason_losses_match_exact_losses(model):
    rejected = NEW_LOANS.values[
        (model.predict_log_odds(NEW_LOANS.values) > -1) & (NEW_LOANS.values[:, POSTCODE] < 20)
    ][10:30]
    losses = model.build_explainer(PASSING_LOG_ODDS, "all").compute_losses(rejected)
    expected_losses = compute_exact_losses(model, rejected, LOANS)
    assert np.mean(losses.argmax(axis=1) == expected_losses.argmax(axis=1)) >= 0.9
    assert np.abs(losses - expected_losses).mean() < (1e-5 if model.get_scorecard() else 0.02)


@pytest.mark.parametrize("reference", ["all", "near_cutoff"])
@pytest.mark.parametrize("passing_log_odds", [-50, PASSING_LOG_ODDS, 50])
def test_best_applicant_has_reason(model, reference, passing_log_odds):
    best_applicants = NEW_LOANS.values[model.predict_log_odds(NEW_LOANS.values).argsort()[:100]]
    assert (
        model.build_explainer(passing_log_odds, reference).compute_losses(best_applicants).max(axis=1) > 0
    ).all()


def test_only_exact_svm_and_kohonen_lvq_hold_rows(model, request):
    _, settings = request.node.callspec.params["model"]
    assert model.holds_rows == ("exact_rows" in settings or settings.get("variant") == "kohonen")


def test_boost_satisfies_spec_direction():
    loans = make_mixed_dataset()
    loans.bad[loans.values[:, ARREARS] == 2] = False
    model = fit_model(loans, "boost", QUICK_SETTINGS["boost"])
    steps = np.diff(
        [model.predict_log_odds(replace_column(APPLICANTS, ARREARS, count)) for count in range(6)], axis=0
    )
    assert steps.min() >= -1e-12
    assert steps.max() > 0.1


@pytest.mark.parametrize("family", ["logit", "lda", "qda", "lvq", "svm", "mlp", "boost"])
def test_degenerate_fields_and_perfect_separation_still_train(family):
    values = np.arange(40.0)
    columns = [
        (make_number_field("all_special", special=(-9999.0, -8888.0)), np.full(40, -9999)),
        (make_number_field("empty"), np.full(40, np.nan)),
        (make_category_field("single", "A"), np.zeros(40)),
        (make_category_field("unique", map(str, range(40))), values),
        (make_number_field("x"), values * 1e16),
        (make_number_field("copy"), values * 1e-300),
    ]
    for selected_columns, min_auc in ((columns, 0.9), (columns[:4], 0.5)):
        dataset = make_dataset(selected_columns, values >= 30)
        model = fit_model(dataset, family, QUICK_SETTINGS.get(family))
        log_odds = model.predict_log_odds(np.vstack([dataset.values, np.full(len(selected_columns), -1.0)]))
        assert np.abs(log_odds).max() < 50
        assert compute_auc(dataset.bad, log_odds[:-1]) >= min_auc
        assert (
            model.build_explainer(PASSING_LOG_ODDS, "all").compute_losses(dataset.values).max(axis=1) > 0
        ).all()


def test_scoring_needs_no_pickled_class_or_training_library():
    script = """
import pickle, sys
import numpy as np
from app.artifacts.codec import decode_part
class BuiltinsOnlyUnpickler(pickle.Unpickler):
    def find_class(self, *name): raise TypeError(name)
model = decode_part(BuiltinsOnlyUnpickler(sys.stdin.buffer).load())
model.build_explainer(0.0, "all").compute_losses(np.zeros((1, 7)))
assert not {"sklearn", "scipy", "lightgbm", "polars"} & set(sys.modules)
print(model.predict_log_odds(np.zeros((1, 7))).item())
"""
    model = fit_model(LOANS, "boost", QUICK_SETTINGS["boost"])
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(encode_part(model)))
    assert float(output) == model.predict_log_odds(np.zeros((1, 7))).item()

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.artifacts.codec import encode_part
from app.errors import InvalidInput
from app.estimators.families import FAMILIES
from app.parallel import run_tasks
from app.statistics.ranking import compute_auc
from app.training.run import TrainOptions, check_options, train_models
from app.training.splits import assign_stratified_folds, select_test_set
from tests.support.dask_cluster import start_dask_cluster
from tests.support.datasets import (
    AGE,
    draw_outcomes,
    make_dataset,
    make_mixed_dataset,
    make_number_field,
    replace_column,
)

LOANS = make_mixed_dataset(600)
OPTIONS = TrainOptions(settings={"mlp": {"epochs": 10}})
LOGIT_OPTIONS = TrainOptions(("logit",))


@pytest.fixture(scope="module")
def run():
    return train_models(LOANS, OPTIONS)


def compute_mean_pd(log_odds):
    return np.mean(1 / (1 + np.exp(-log_odds)))


def test_champion_is_simplest_family_near_best_auc(run):
    assert [trained.family for trained in run.models] == list(FAMILIES)
    eligible = [trained for trained in run.models if trained.keeps_directions]
    assert [trained.family for trained in eligible] == ["logit", "boost"]
    best = max(trained.cv_auc for trained in eligible)
    assert run.champion == next(trained.family for trained in eligible if best - trained.cv_auc <= 0.001)


def test_details_are_json_for_each_family(run):
    details = json.loads(
        json.dumps({trained.family: trained.details for trained in run.models}, allow_nan=False)
    )
    assert all(term["coefficient"] < 0 for term in details["logit"]["terms"][1:])
    assert {prototype["outcome"] for prototype in details["lvq"]["prototypes"]} == {"good", "bad"}
    assert sum(details["lvq"]["relevances"].values()) == pytest.approx(1)
    scored_count = 6 - len(run.directions.excluded)
    assert len(details["mlp"]["generalised_weights"]) == len(details["boost"]["importances"]) == scored_count
    assert details["logit"]["age_rule"][0]["most_points"] == 0
    assert details["lda"]["age_rule"][0]["share_worse_off"] > 0.9


def test_test_outcomes_do_not_affect_evaluated_fits():
    dated_loans = replace(LOANS, days=np.arange(600.0))
    options = replace(OPTIONS, families=("logit", "qda", "boost"))
    first = train_models(dated_loans, options)
    second = train_models(replace(dated_loans, bad=dated_loans.bad ^ (dated_loans.days >= 480)), options)
    assert first.test_rows.tolist() == list(range(480, 600))
    for original, flipped in zip(first.models, second.models, strict=True):
        assert (original.holdout_log_odds == flipped.holdout_log_odds).all()
        assert (original.test_log_odds == original.holdout_log_odds[480:]).all()
        assert original.model.bad_rate != flipped.model.bad_rate


def test_repeated_borrowers_do_not_inflate_auc():
    rng = np.random.default_rng(0)
    borrower = np.repeat(np.arange(300), 4)
    columns = [(make_number_field(f"x{index}"), rng.normal(size=300)[borrower]) for index in range(4)]
    noise = make_dataset(columns, (rng.random(300) < 0.4)[borrower], groups=borrower, monotone="none")
    options = TrainOptions(("boost",), settings={"boost": {"trees": 60}})
    assert compute_auc(noise.bad, train_models(noise, options).models[0].holdout_log_odds) < 0.6
    assert (
        compute_auc(noise.bad, train_models(replace(noise, groups=None), options).models[0].holdout_log_odds)
        > 0.8
    )


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 30)), min_size=1), st.integers(2, 5))
def test_folds_keep_groups_together_and_stratify_bads(loans, fold_count):
    bad, groups = map(np.array, zip(*loans, strict=True))
    assert len(set(zip(groups, assign_stratified_folds(bad, groups, fold_count, 0), strict=True))) == len(
        set(groups)
    )
    assert (
        np.ptp(np.bincount(assign_stratified_folds(bad, None, fold_count, 0)[bad], minlength=fold_count)) <= 1
    )


def test_constant_dates_give_random_test_set_with_note():
    is_test, note = select_test_set(replace(LOANS, days=np.zeros(600)), 0)
    assert is_test.sum() == 120
    assert "because the dates" in note


def test_pd_reflects_sample_weights():
    rng = np.random.default_rng(0)
    values = rng.normal(size=60_000)
    bad = draw_outcomes(values - 4, rng)
    is_sampled = bad | (rng.random(len(values)) < 0.03)
    sample = make_dataset(
        [(make_number_field(), values[is_sampled])], bad[is_sampled], np.where(bad[is_sampled], 0.03, 1)
    )
    options = replace(OPTIONS, settings={**OPTIONS.settings, "boost": {"trees": 30}})
    for trained in train_models(sample, options).models:
        assert compute_mean_pd(trained.model.predict_log_odds(values[:5000, None])) == pytest.approx(
            bad.mean(), rel=0.15
        )


def test_inferred_rows_are_fitted_but_not_evaluated():
    rejects = replace(make_mixed_dataset(200, seed=2), bad=np.ones(200, bool))
    baseline_run = train_models(LOANS, LOGIT_OPTIONS)
    inferred_run = train_models(LOANS, LOGIT_OPTIONS, inferred=rejects)
    assert (inferred_run.test_rows == baseline_run.test_rows).all()
    assert len(inferred_run.models[0].holdout_log_odds) == 600
    before, after = (
        compute_mean_pd(run.models[0].model.predict_log_odds(LOANS.values))
        for run in (baseline_run, inferred_run)
    )
    assert after > before + 0.1


def test_kohonen_sweep_selects_best_rank():
    settings = {"lvq": {"variant": "kohonen", "lvq1_steps": 100, "lvq21_steps": 20}}
    details = train_models(LOANS, TrainOptions(("lvq",), settings=settings)).models[0].details
    assert [row["prototypes"] for row in details["sweep"]] == list(range(5, 101, 5))
    assert (
        details["settings"]["prototypes"] == max(details["sweep"], key=lambda row: row["rank"])["prototypes"]
    )


def test_progress_increases_to_one_and_can_cancel():
    fractions = []
    train_models(LOANS, LOGIT_OPTIONS, lambda fraction, _: fractions.append(fraction))
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1

    def cancel_training(fraction, _):
        if fraction > 0.1:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        train_models(LOANS, LOGIT_OPTIONS, cancel_training)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (TrainOptions(("forest",)), "'forest' is not a family"),
        (TrainOptions(settings={"svm": {"kernal": "poly"}}), "svm.kernal"),
        (TrainOptions(settings={"svm": {"c": "nan"}}), "svm.c"),
        (TrainOptions(("logit",), settings={"mlp": {"units": "0"}}), "mlp.units"),
        (TrainOptions(seed=-1), "seed"),
    ],
)
def test_invalid_option_error_names_key(options, message):
    with pytest.raises(InvalidInput, match=message):
        check_options(options)


def test_too_few_bads_raise_error():
    with pytest.raises(InvalidInput, match="there are 3 bad"):
        train_models(replace(LOANS, bad=np.arange(600) < 3), LOGIT_OPTIONS)


def test_run_tasks_is_lazy_and_ordered():
    submitted = []
    results = run_tasks(
        (submitted.append(index) or partial(pow, index, 2) for index in range(50)), max_pending=3
    )
    assert (next(results), submitted) == (0, [0, 1, 2])
    assert list(results) == [index**2 for index in range(1, 50)]


def test_dask_cluster_gives_identical_models_and_scores(run, monkeypatch):
    with start_dask_cluster() as cluster:
        monkeypatch.setenv("LENDSCORE_DASK_SCHEDULER", cluster.scheduler_address)
        remote_run = train_models(LOANS, OPTIONS)
        model = run.models[-1].model
        scores = list(run_tasks(partial(model.predict_log_odds, rows) for rows in np.split(LOANS.values, 6)))
        assert cluster.scheduler.n_tasks > 50
    assert [encode_part(trained.model) for trained in remote_run.models] == [
        encode_part(trained.model) for trained in run.models
    ]
    assert (np.concatenate(scores) == model.predict_log_odds(LOANS.values)).all()


@pytest.mark.parametrize("convert_age", [lambda age: 2026 - age, lambda age: -365 * age])
def test_age_not_in_years_skips_elderly_rule_with_note(convert_age):
    loans = replace(LOANS, values=replace_column(LOANS.values, AGE, convert_age(LOANS.values[:, AGE])))
    run = train_models(loans, replace(LOGIT_OPTIONS, settings={"logit": {"selection": "none"}}))
    young, old = run.models[0].model.predict_log_odds(
        replace_column(loans.values[[0, 0]], AGE, convert_age(np.array([30, 75])))
    )
    assert old > young
    assert any("age is scored but is not an age in years" in note for note in run.notes)

"""The default champion on public credit data: directions, blanks and implausible values."""

from functools import cache

import numpy as np
import polars as pl
import pytest

from app.intake.datasets.loans import read_loans
from app.policy.schemas import Policy
from app.schema.spec import build_spec
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import APPROVE, REJECT, DecisionEngine
from app.training.run import TrainOptions, train_models
from tests.support.datasets import replace_column
from tests.support.direction_checks import find_largest_reversal

FILES = {
    "auto": ("as-saved/auto_accepts.csv", "bad", "1"),
    "hmeq": ("clean/hmeq.csv", "bad", "1"),
    "gmsc": ("clean/gmsc.csv", "bad", "1"),
    "lending_club": ("as-saved/LoanStats3a_16cols.csv", "loan_status", "Charged Off"),
}
MAX_LOANS = 15_000
# Tuning `boost` is slow on this file. These rows still give a `boost` champion with no field excluded.
MAX_HMEQ_LOANS = 3000


@pytest.fixture(scope="module")
def train_champion(public_data_directory):
    """Only `logit` and `boost` can be the default champion, so the other families are not fitted."""

    @cache
    def train_on_file(name):
        path, target, bad = FILES[name]
        row_limit = MAX_HMEQ_LOANS if name == "hmeq" else MAX_LOANS
        frame = pl.read_csv(public_data_directory / path, infer_schema=False, n_rows=row_limit).drop(
            "fold", strict=False
        )
        dataset = read_loans(
            frame.write_csv().encode(), build_spec(None, {"target": target, "bad": [bad]})
        ).dataset
        run = train_models(dataset, TrainOptions(("logit", "boost")))
        champion = next(trained for trained in run.models if trained.family == run.champion)
        return DecisionEngine(
            champion.model, Baseline.from_dataset(dataset, champion.holdout_log_odds), Policy()
        ), dataset.values

    return train_on_file


def find_column(engine, name):
    return engine.normaliser.find_column(name)


def compute_decisions(engine, values):
    return engine.decide(values, None, explain=False).decision


@pytest.mark.parametrize("name", FILES)
def test_champion_never_moves_against_a_direction(train_champion, name):
    engine, values = train_champion(name)
    assert engine.model.directions
    assert find_largest_reversal(engine.model, values[:: len(values) // 150]) < 1e-6


@pytest.mark.parametrize(
    ("name", "field", "worsen"),
    [
        ("auto", "bankruptcy", np.ones_like),
        ("auto", "tot_income", lambda income: income / 1.25),
        ("hmeq", "NINQ", lambda count: count + 1),
        ("lending_club", "delinq_2yrs", lambda count: np.maximum(count, 6)),
    ],
)
def test_worse_value_never_scores_better(train_champion, name, field, worsen):
    engine, values = train_champion(name)
    column = find_column(engine, field)
    values = values[~np.isin(values[:, column], engine.model.schema.fields[column].special)]
    worsened = replace_column(values, column, worsen(values[:, column]))
    assert (engine.model.predict_log_odds(worsened) >= engine.model.predict_log_odds(values) - 1e-6).all()


@pytest.mark.parametrize("name", ["auto", "hmeq", "gmsc"])
def test_blank_checked_field_approves_no_rejected_applicant(train_champion, name):
    engine, values = train_champion(name)
    rejected = values[compute_decisions(engine, values) == REJECT]
    assert len(rejected) > 100
    for column in engine.model.schema.feature_indices:
        if engine.model.schema.fields[column].if_missing == "check":
            assert (compute_decisions(engine, replace_column(rejected, column, np.nan)) != APPROVE).all()


@pytest.mark.parametrize(("field", "value"), [("bureau_score", 999), ("tot_income", -5000)])
def test_implausible_value_is_never_approved(train_champion, field, value):
    engine, values = train_champion("auto")
    assert (compute_decisions(engine, values) == APPROVE).any()
    assert (
        compute_decisions(engine, replace_column(values, find_column(engine, field), value)) != APPROVE
    ).all()

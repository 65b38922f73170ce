"""In any encoding, declaring a bankruptcy never raises the score, and having none is never a reason."""

import numpy as np
import polars as pl
import pytest

from app.intake.datasets.loans import read_loans
from app.policy.schemas import Policy
from app.schema.spec import build_spec
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import DecisionEngine
from app.scoring.serialization import serialize_decisions
from app.training.single_model import fit_model
from tests.support.datasets import draw_outcomes

# Each encoding lists the level for "no" first.
ENCODINGS = [
    ("N", "Y"),
    ("N", "Y", "U"),
    (None, "Y"),
    (None, "1"),
    ("Never", "Active", "Discharged"),
    ("0", "1", "2+"),
]


def build_engine(family, encoding, effect):
    rng = np.random.default_rng(0)
    income = rng.lognormal(8, 0.4, 3000).round()
    codes = (rng.random(3000) < 0.25) * rng.integers(1, len(encoding), 3000)
    is_blank = rng.random(3000) < 0.2 * (encoding[0] is not None)  # blanks have the lowest bad rate
    bad = draw_outcomes(-1.2 - 2 * (np.log(income) - 8) + effect * (codes > 0) - 2 * is_blank, rng)
    levels = [None if blank else encoding[code] for code, blank in zip(codes, is_blank, strict=True)]
    frame = pl.DataFrame({"income": income, "bankruptcy": levels, "bad": bad.astype(int)})
    dataset = read_loans(
        frame.write_csv().encode(), build_spec(None, {"target": "bad", "bad": ["1"]})
    ).dataset
    model = fit_model(dataset, family, {"trees": 60} if family == "boost" else {})
    return DecisionEngine(
        model, Baseline.from_dataset(dataset, model.predict_log_odds(dataset.values)), Policy()
    )


def decide_incomes(engine, bankruptcy):
    parsed = engine.normaliser.normalise(
        [{"income": income, "bankruptcy": bankruptcy} for income in range(1500, 6000, 250)]
    )
    assert not parsed.errors
    return serialize_decisions(engine, engine.decide(parsed.values, None))


def list_scores(engine, bankruptcy):
    return np.array([response["score"] for response in decide_incomes(engine, bankruptcy)])


@pytest.mark.parametrize("family", ["logit", "boost"])
@pytest.mark.parametrize("encoding", ENCODINGS, ids=str)
def test_bankruptcy_with_protective_effect_never_raises_score(family, encoding):
    engine = build_engine(family, encoding, effect=-1.2)
    for level in encoding[1:]:
        assert (list_scores(engine, level) <= list_scores(engine, encoding[0])).all()
    reasons = [reason for response in decide_incomes(engine, encoding[0]) for reason in response["reasons"]]
    assert {reason["field"] for reason in reasons} == {"income"}


@pytest.mark.parametrize("family", ["logit", "boost"])
@pytest.mark.parametrize("yes_value", ["Y", "1"])
def test_checkbox_column_scores_no_as_blank(family, yes_value):
    engine = build_engine(family, (None, yes_value), effect=1.2)
    for no_value in ("N", False, 0):
        assert decide_incomes(engine, no_value) == decide_incomes(engine, None)
    assert (list_scores(engine, yes_value) < list_scores(engine, None)).all()

"""The number of rows that one application makes a model score is bounded, whatever its values."""

from collections import Counter
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from app.estimators.families import FAMILIES
from app.policy.schemas import parse_policy
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import APPROVE, REFER, DecisionEngine
from app.scoring.serialization import serialize_decisions
from app.scoring.worst_case import MAX_COMBINATIONS
from app.training.single_model import fit_model
from tests.support.datasets import (
    draw_outcomes,
    make_category_field,
    make_dataset,
    make_number_field,
    replace_column,
)

BATCH_SIZE = 96
CATEGORIES, NUMBERS = slice(20), slice(20, 40)
UNSEEN = -1
QUICK_SETTINGS = {
    "boost": {"trees": 30, "random_trees": 0},
    "mlp": {"epochs": 5},
    "qda": {"pooling": 0.85},
    "svm": {"exact_rows": 0, "centres": 30},
}
APPROVE_ALL = "[cutoff]\nscore = 1"


@cache
def make_loans():
    random = np.random.default_rng(0)
    codes, numbers = random.integers(6, size=(20, 800)), random.normal(size=(20, 800))
    columns = [
        (make_category_field(f"c{index}", "abcdef", if_missing="check"), values)
        for index, values in enumerate(codes)
    ]
    columns += [
        (make_number_field(f"x{index}", if_missing="check", monotone="increasing"), values)
        for index, values in enumerate(numbers)
    ]
    bad = draw_outcomes(0.3 * numbers.sum(axis=0) + 0.2 * codes.sum(axis=0) - 12, random)
    return make_dataset(columns, bad, monotone="none")


@cache
def fit_family(family):
    return fit_model(make_loans(), family, QUICK_SETTINGS.get(family))


def convert_to_format_1(model):
    return replace(model, worst_case=None, is_safest=None, directions=())


def build_engine(model, policy_text="", policy_format=2):
    loans = make_loans()
    baseline = Baseline.from_dataset(loans, model.predict_log_odds(loans.values))
    return DecisionEngine(model, baseline, parse_policy(policy_text, policy_format))


class CountingScorer:
    """Delegates to `scorer`, and counts the rows of its risks and of its contrasts."""

    def __init__(self, scorer):
        self._scorer, self.width, self.row_counts = scorer, scorer.width, Counter()

    def compute_raw_risk(self, cells):
        self.row_counts["risk"] += len(cells)
        return self._scorer.compute_raw_risk(cells)

    def build_contrast(self, grid, shares):
        contrast = self._scorer.build_contrast(grid, shares)

        def count_contrast(cells):
            self.row_counts["contrast"] += len(cells)
            return contrast(cells)

        return count_contrast


def count_scored_rows(model, policy_text, values):
    scorer = CountingScorer(model.scorer)
    engine = build_engine(replace(model, scorer=scorer), policy_text)
    scorer.row_counts.clear()
    engine.decide(values, None)
    return scorer.row_counts.total()


def generate_unknown_batches(values):
    unseen = replace_column(values, CATEGORIES, UNSEEN)
    yield unseen
    yield replace_column(values, CATEGORIES, np.nan)
    yield replace_column(values, NUMBERS, np.nan)
    yield replace_column(unseen, NUMBERS, np.nan)


@pytest.mark.parametrize("policy_text", ["", APPROVE_ALL], ids=["default", "approve_all"])
@pytest.mark.parametrize("family", FAMILIES)
def test_twenty_unknown_values_score_at_most_five_times_the_rows(family, policy_text):
    model, values = fit_family(family), make_loans().values[:BATCH_SIZE]
    for variant in (model, convert_to_format_1(model)):
        ordinary_count = count_scored_rows(variant, policy_text, values)
        for batch in generate_unknown_batches(values):
            assert count_scored_rows(variant, policy_text, batch) <= 5 * ordinary_count


@pytest.mark.parametrize("value", [UNSEEN, np.nan])
def test_any_number_of_unknown_values_scores_bounded_rows(value):
    for field_count in range(1, 8):
        values = replace_column(make_loans().values[:BATCH_SIZE], slice(field_count), value)
        for batch in (values, replace_column(values, -1, np.nan)):
            row_count = count_scored_rows(fit_family("boost"), "", batch)
            assert row_count <= BATCH_SIZE * 2 * MAX_COMBINATIONS  # for the score, then for the reasons


@pytest.mark.parametrize("is_format_1", [False, True])
@pytest.mark.parametrize("family", ["boost", "mlp"])
def test_unsearched_levels_are_referred_and_searched_levels_approved(family, is_format_1):
    model, values = fit_family(family), make_loans().values[:2].copy()
    engine = build_engine(convert_to_format_1(model) if is_format_1 else model, APPROVE_ALL)
    values[0, :2] = values[1, :3] = UNSEEN
    batch = engine.decide(values, None)
    assert batch.decision.tolist() == [APPROVE, REFER]
    approved, referred = serialize_decisions(engine, batch)
    assert approved["reasons"] == []
    assert [reason["field"] for reason in referred["reasons"]] == ["c0", "c1", "c2"]
    assert all(
        reason["text"].endswith("not in a category that we can assess") for reason in referred["reasons"]
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_unseen_levels_and_blanks_never_gain_an_approval(family):
    engine, values = build_engine(fit_family(family)), make_loans().values[:300]
    is_approved = engine.decide(values, None).decision == APPROVE
    assert 0 < is_approved.sum() < len(values)
    for value in (UNSEEN, np.nan):
        for field_count in (1, 2, 3, 20):
            decision = engine.decide(replace_column(values, slice(field_count), value), None).decision
            assert not (decision[~is_approved] == APPROVE).any()


def test_format_1_policy_keeps_the_beam_search():
    model = convert_to_format_1(fit_family("mlp"))
    values = replace_column(make_loans().values[:4], CATEGORIES, UNSEEN)
    released, bounded = (build_engine(model, APPROVE_ALL, policy_format) for policy_format in (1, 2))
    assert released.model is model
    assert (released.decide(values, None).decision == APPROVE).all()
    assert (bounded.decide(values, None).decision == REFER).all()
    values[:, 2:20] = 0  # both searches are exhaustive for two fields
    assert (bounded.model.predict_log_odds(values) == model.predict_log_odds(values)).all()


@pytest.mark.parametrize("family", ["logit", "boost"])
def test_only_a_frequent_special_code_can_gain_an_approval(family):
    random = np.random.default_rng(0)
    frequent_code, rare_code, declared_code = codes = (-1.0, -2.0, -3.0)
    arrears, ratio = random.poisson(1, 2000).astype(float), random.normal(size=2000)
    arrears[:300], arrears[300:310] = frequent_code, rare_code
    bad = draw_outcomes(np.maximum(arrears, 0) + ratio - 3, random)
    columns = [
        (make_number_field("arrears", special=codes, if_missing="check"), arrears),
        (make_number_field("ratio"), ratio),
    ]
    loans = make_dataset(columns, bad)
    model = fit_model(loans, family, QUICK_SETTINGS.get(family))
    baseline = Baseline.from_dataset(loans, model.predict_log_odds(loans.values))
    engine = DecisionEngine(model, baseline, parse_policy(""))
    rejected = loans.values[engine.decide(loans.values, None).decision != APPROVE]
    assert (engine.decide(replace_column(rejected, 0, frequent_code), None).decision == APPROVE).any()
    for code in (rare_code, declared_code):
        batch = engine.decide(replace_column(rejected, 0, code), None)
        assert set(batch.decision[batch.score >= engine.cutoff].tolist()) == {REFER}
        first_reasons = batch.reasons[batch.score >= engine.cutoff, 0]
        assert all(engine.reasons[index].text.endswith("not available") for index in first_reasons)

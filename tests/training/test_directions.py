"""The sources of directions, their enforcement in the champion, and field screening."""

from dataclasses import replace

import numpy as np
import pytest

from app.schema.directions import Direction
from app.statistics.ranking import compute_auc
from app.statistics.scale import Scale
from app.training.run import TrainOptions, train_models
from app.training.single_model import fit_model, resolve_directions
from tests.support.datasets import (
    draw_outcomes,
    make_category_field,
    make_dataset,
    make_mixed_dataset,
    make_number_field,
    replace_column,
)
from tests.support.direction_checks import find_largest_reversal

QUICK_SETTINGS = {"boost": {"trees": 150, "random_trees": 60, "rate": 0.3}, "mlp": {"epochs": 15}}


def build_non_monotone_loans(seed, monotone="auto", row_count=2500):
    """Return loans in which bankruptcy lowers risk, the amount's effect oscillates, and the term has a valley."""
    rng = np.random.default_rng(seed)
    bankruptcy, guarantor = rng.random((2, row_count)) < [[0.1], [0.3]]
    amount, term, balance = rng.normal(size=(3, row_count))
    housing = rng.integers(4, size=row_count)
    log_odds = -2.2 - bankruptcy - guarantor + amount + 0.8 * np.sin(4 * amount) + 0.6 * term**2
    log_odds += 0.3 * housing + balance * (0.5 + (housing > 1) * amount)
    bad = draw_outcomes(log_odds, rng)
    amount[:8], term[4:12], balance[::10], balance[1::10] = np.nan, np.nan, np.nan, -99
    columns = [
        (make_number_field("bankruptcy", monotone_by_name="increasing"), bankruptcy),
        (make_category_field("guarantor", ["Y", "N"]), ~guarantor),
        (make_number_field("amount"), amount),
        (make_number_field("term"), term),
        (make_number_field("balance", special=(-99.0,)), balance),
        (make_category_field("housing", "abcd"), housing),
    ]
    return make_dataset(columns, bad, monotone=monotone)


def test_direction_precedence_is_spec_name_data():
    loans = build_non_monotone_loans(0)
    direction_by_name = {direction.field: direction for direction in resolve_directions(loans).directions}
    assert direction_by_name["bankruptcy"] == Direction("bankruptcy", "increasing", "name")
    assert direction_by_name["guarantor"] == Direction("guarantor", "decreasing", "data")
    assert (direction_by_name["term"].shape, direction_by_name["term"].turn) == (
        "valley",
        pytest.approx(0, abs=0.7),
    )
    assert "housing" not in direction_by_name

    decreasing_field = loans.schema.fields[0].model_copy(update={"monotone": "decreasing"})
    unconstrained_field = loans.schema.fields[1].model_copy(update={"monotone": "none"})
    schema = type(loans.schema)(fields=(decreasing_field, unconstrained_field, *loans.schema.fields[2:]))
    first, second, *_ = resolve_directions(replace(loans, schema=schema)).directions
    assert (first, second.field) == (Direction("bankruptcy", "decreasing", "spec"), "amount")


def test_data_direction_holds_other_fields_fixed():
    rng = np.random.default_rng(0)
    income = rng.normal(size=5000)
    amount = 0.8 * income + 0.6 * rng.normal(size=5000)  # marginally, risk decreases with the amount
    bad = draw_outcomes(-1.5 - 1.5 * income + 0.7 * amount, rng)
    directions = resolve_directions(
        make_dataset([(make_number_field("a"), amount), (make_number_field("b"), income)], bad)
    ).directions
    assert [direction.shape for direction in directions] == ["increasing", "decreasing"]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", ["logit", "boost"])
def test_no_applicant_moves_against_a_direction(family, seed):
    model = fit_model(build_non_monotone_loans(seed), family, QUICK_SETTINGS.get(family), seed)
    applicants = build_non_monotone_loans(
        seed + 10, row_count=120
    ).values  # with rare blanks, singly and in pairs
    applicants[::5, 5] = -1  # an unseen level
    assert len(model.directions) == 5
    assert find_largest_reversal(model, applicants) < 1e-6


def test_scorecard_with_age_satisfies_its_directions():
    loans = make_mixed_dataset(3000)
    model = fit_model(loans, "logit", {"selection": "none"})
    assert next(direction.shape for direction in model.directions if direction.field == "age") == "peak"
    assert find_largest_reversal(model, loans.values[:20]) == 0


def test_monotone_none_leaves_boost_unconstrained():
    loans = build_non_monotone_loans(0, monotone="none")
    model = fit_model(loans, "boost", QUICK_SETTINGS["boost"])
    not_bankrupt, bankrupt = (
        model.predict_log_odds(replace_column(loans.values, 0, flag)) for flag in (0, 1)
    )
    assert model.directions == ()
    assert np.mean(bankrupt - not_bankrupt) < -0.3


def test_champion_keeps_directions_and_others_report_reversals():
    options = TrainOptions(("logit", "lda", "mlp"), settings=QUICK_SETTINGS)
    run = train_models(build_non_monotone_loans(0), options)
    logit, *other_models = run.models
    assert max(trained.cv_auc for trained in other_models) > logit.cv_auc + 0.001
    assert run.champion == "logit"
    assert set(logit.reversals.compute_rates(Scale(), 534).values()) == {0}
    for trained in other_models:
        rates = trained.reversals.compute_rates(Scale(), 534)
        assert not trained.keeps_directions
        assert rates["reversal_rate"] > rates["reversal_decision_rate"] > 0.01
    assert train_models(build_non_monotone_loans(0), replace(options, families=("lda",))).champion == "lda"


@pytest.mark.parametrize("family", ["logit", "lvq"])
@pytest.mark.parametrize("column_count", [30, 300, 1000])
def test_noise_columns_cost_little_accuracy(family, column_count):
    rng = np.random.default_rng(column_count)
    values = rng.normal(size=(6000, column_count))
    bad = draw_outcomes(-1.7 + values[:, :5] @ [0.5, 0.4, 0.3, 0.3, 0.2], rng)

    def measure_auc(field_count):
        loans = make_dataset(
            [(make_number_field(f"x{index}"), values[:, index]) for index in range(field_count)], bad
        )
        return compute_auc(
            bad[3000:], fit_model(loans.take(np.arange(3000)), family).predict_log_odds(loans.values[3000:])
        )

    assert measure_auc(column_count) > measure_auc(5) - 0.03


def test_notes_name_each_unsatisfied_spec_key():
    rng = np.random.default_rng(0)
    amount, income = rng.normal(size=(2, 3000))
    bad = draw_outcomes(-1.5 + amount - income + 1.5 * (income > 1), rng)
    columns = [
        (make_number_field("amount", monotone="decreasing"), amount),
        (make_number_field("income", monotone="decreasing", edges=(-1.0, 0.0, 1.0)), income),
        (make_number_field("income_copy", edges=(0.0,)), income),
    ]
    notes = "\n".join(train_models(make_dataset(columns, bad), TrainOptions(("logit", "lda"))).notes)
    assert "fields.amount.monotone: the spec says that risk is decreasing" in notes
    assert "fields.income.edges: the card gives the same points on both sides of 1," in notes
    assert "fields.income_copy.edges: the field is not on the points card" in notes
    assert "monotone keys bind only logit and boost, not lda" in notes

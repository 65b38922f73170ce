import math
from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest

from app.statistics.scale import Scale
from app.training.single_model import fit_model
from benchmarks.reasons import PASSING_LOG_ODDS
from tests.support.datasets import (
    AGE,
    draw_outcomes,
    make_category_field,
    make_dataset,
    make_mixed_dataset,
    make_number_field,
    replace_column,
)

VARIANTS = ["woe", "dummies", "components", "combined"]


def find_bin(scorecard_field, field, value):
    """Return the bin of `value`, using only the printed labels."""
    rows = {row.label: row for row in scorecard_field.bins}
    if math.isnan(value):
        return rows["missing"]
    if field.type == "category":
        level = field.levels[int(value)] if value >= 0 else "any other value"
        return next(row for label, row in rows.items() if level in label.split(", "))
    if value in field.special:
        return rows[f"special {value:g}"]
    ranges = ((*map(float, label[1:-1].split(", ")), row) for label, row in rows.items() if label[-1] == ")")
    return next(row for low, high, row in ranges if low <= value < high)


def sum_printed_points(model, application):
    scale, scorecard = Scale(), model.get_scorecard()
    columns = {
        field.name: (field, value) for field, value in zip(model.schema.fields, application, strict=True)
    }
    printed_points = [scale.compute_points(np.array(scorecard.base))]
    printed_points += [
        -find_bin(field, *columns[field.name]).log_odds * scale.points_per_log_odds
        for field in scorecard.fields
    ]
    return int(sum(Decimal(f"{points:.2f}") for points in printed_points).quantize(1, ROUND_HALF_UP))


def compute_served_scores(model, *values):
    rows = np.array(values, float).reshape(len(values), -1)
    return Scale().compute_scores(model.predict_log_odds(rows)).tolist()


@pytest.mark.parametrize("variant", VARIANTS)
def test_printed_points_sum_to_served_score(variant):
    model = fit_model(make_mixed_dataset(), "logit", {"variant": variant})
    rows = make_mixed_dataset(600, seed=1).values
    rows[::9, 3:5] = -1
    assert [sum_printed_points(model, row) for row in rows] == compute_served_scores(model, *rows)


@pytest.mark.parametrize(("code", "label"), [(-9.0, "special -9"), (0.0, "special 0"), (math.nan, "missing")])
def test_special_code_or_missing_value_has_separate_bin(code, label):
    values = np.append(np.full(10, code), np.linspace(0.05, 5, 90))
    bad = np.isin(np.arange(100), [*range(8), 40, 70])
    field = make_number_field(special=() if math.isnan(code) else (code, -8888.0))
    model = fit_model(make_dataset([(field, values)], bad), "logit")
    assert find_bin(model.get_scorecard().fields[0], field, code).label == label
    code_score, neighbour_score = compute_served_scores(model, code, 0.05)
    assert code_score == sum_printed_points(model, [code]) < neighbour_score - 50


def test_value_on_edge_is_in_upper_bin():
    rng = np.random.default_rng(0)
    values = rng.choice([0.005, 0.011, 0.3, 0.6, 0.9], 2000)
    bad = draw_outcomes(-3.0 + (values > 0.01) + (values > 0.2) + (values >= 0.6), rng)
    model = fit_model(
        make_dataset([(make_number_field(edges=(0.0100905, 0.0129155, 0.6)), values)], bad), "logit"
    )
    below, on, above, inside = compute_served_scores(model, np.nextafter(0.6, 0), 0.6, 0.9, 0.011)
    assert below > on == above
    assert model.get_scorecard().fields[0].bins[1].label == "[0.0100905, 0.0129155)"
    assert inside == sum_printed_points(model, [0.011]) > below


@pytest.mark.parametrize("selection", ["stepwise", "none"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_more_arrears_never_raise_score(variant, selection):
    rng = np.random.default_rng(0)
    first = rng.poisson(1.2, 2000)
    second = first + (rng.random(2000) < 0.15)
    # Given the first column, the second lowers the risk.
    bad = draw_outcomes(-2.5 + 2 * first - 1.2 * second, rng)
    dataset = make_dataset([(make_number_field("first"), first), (make_number_field("second"), second)], bad)
    model = fit_model(dataset, "logit", {"variant": variant, "selection": selection})
    scores = np.reshape(compute_served_scores(model, *np.ndindex(8, 8)), (8, 8))
    assert np.diff(scores, axis=0).max() <= 0
    assert np.diff(scores, axis=1).max() <= 0
    assert np.ptp(scores) > 30


@pytest.mark.parametrize("max_age", [55, 80])
@pytest.mark.parametrize("variant", VARIANTS)
def test_elderly_score_at_least_as_well_as_any_age(variant, max_age):
    loans = make_mixed_dataset()
    loans.bad[::2] |= loans.values[::2, AGE] > 45
    model = fit_model(
        loans.take(loans.values[:, AGE] <= max_age), "logit", {"variant": variant, "selection": "none"}
    )
    log_odds_by_age = model.predict_log_odds(
        replace_column(np.tile(loans.values[0], (100, 1)), AGE, np.arange(100))
    )
    assert log_odds_by_age[62:].max() == log_odds_by_age.min() < log_odds_by_age.max()


def test_age_bands_including_62_get_best_points():
    rng = np.random.default_rng(0)
    band = rng.integers(4, size=1000)
    field = make_category_field("age", ["18-39", "40-54", "55-64", "65+"], protected_as="age")
    young, middle, *elderly = compute_served_scores(
        fit_model(make_dataset([(field, band)], draw_outcomes(band - 3, rng)), "logit"), 0, 1, 2, 3
    )
    assert elderly == [young, young]
    assert young > middle


def test_rejected_applicant_is_compared_with_passing_applicants():
    rng = np.random.default_rng(0)
    a, b = rng.choice(3, (2, 4000), p=[0.1, 0.5, 0.4])
    dataset = make_dataset(
        [(make_category_field("a", "xyz"), a), (make_category_field("b", "xyz"), b)],
        draw_outcomes(a + b - 3.0, rng),
    )
    model, average = fit_model(dataset, "logit"), np.array([[1.0, 1.0]])
    assert model.predict_log_odds(average) > PASSING_LOG_ODDS
    passing = dataset.values[model.predict_log_odds(dataset.values) <= PASSING_LOG_ODDS]
    expected_losses = [
        model.predict_log_odds(average)[0]
        - model.predict_log_odds(replace_column(passing, 1 - column, 1)).mean()
        for column in (0, 1)
    ]
    assert model.build_explainer(PASSING_LOG_ODDS, "all").compute_losses(average)[0] == pytest.approx(
        expected_losses, abs=0.1
    )

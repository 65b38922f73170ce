"""Worst-case scoring of missing values and unseen levels."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from app.training.single_model import fit_model
from tests.support.datasets import (
    BALANCE,
    HOUSING,
    INCOME,
    SPECIAL_CODE,
    draw_outcomes,
    make_category_field,
    make_dataset,
    make_mixed_dataset,
    make_number_field,
    replace_column,
)

QUICK_SETTINGS = {"boost": {"trees": 60, "random_trees": 30}}


def enable_missing_checks(loans):
    fields = tuple(field.model_copy(update={"if_missing": "check"}) for field in loans.schema.fields)
    return replace(loans, schema=type(loans.schema)(fields=fields))


@pytest.mark.parametrize("family", ["logit", "lda", "boost"])
def test_worst_log_odds_equal_brute_force_over_three_blanks(family):
    loans = make_mixed_dataset()
    model = fit_model(enable_missing_checks(loans), family, QUICK_SETTINGS.get(family))
    applicants = loans.values[:12].copy()
    values_by_column = {
        INCOME: [np.nan, *np.nanquantile(loans.values[:, INCOME], np.linspace(0, 1, 12))],
        HOUSING: [np.nan, 0, 1, 2],
        BALANCE: [np.nan, SPECIAL_CODE, -8, *np.linspace(-1, 100, 12)],
    }
    expected = np.full(len(applicants), -np.inf)
    for combination in itertools.product(*values_by_column.values()):
        applicants[:, list(values_by_column)] = combination
        expected = np.maximum(expected, model.predict_log_odds(applicants))
    applicants[:, list(values_by_column)] = np.nan
    assert model.compute_worst_log_odds(applicants) == pytest.approx(expected)


def test_unchecked_blank_has_no_worst_case():
    loans = make_mixed_dataset()
    model, applicants = fit_model(loans, "logit"), replace_column(loans.values[:20], BALANCE, np.nan)
    assert len(model.checked_columns) == 0
    assert (model.compute_worst_log_odds(applicants) == model.predict_log_odds(applicants)).all()


def test_too_many_blanks_fail_closed_and_unseen_levels_still_score():
    rng = np.random.default_rng(0)
    numbers, codes = rng.normal(size=(9, 2000)), rng.integers(6, size=(6, 2000))
    columns = [(make_number_field(f"x{index}"), values) for index, values in enumerate(numbers)]
    columns += [(make_category_field(f"c{index}", "abcdef"), values) for index, values in enumerate(codes)]
    bad = draw_outcomes(0.5 * numbers.sum(axis=0) + 0.3 * codes.sum(axis=0) - 6, rng)
    loans = enable_missing_checks(make_dataset(columns, bad))
    model = fit_model(loans, "boost", QUICK_SETTINGS["boost"])
    assert model.compute_worst_log_odds(replace_column(loans.values[:1], slice(9), np.nan)) == np.inf
    unseen_log_odds = model.predict_log_odds(replace_column(loans.values[:50], slice(9, None), -1))
    assert np.isfinite(unseen_log_odds).all()
    assert (unseen_log_odds >= model.predict_log_odds(loans.values[:50])).all()

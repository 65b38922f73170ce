import json
from dataclasses import replace

import numpy as np
import pytest

from app.errors import InvalidInput
from app.intake.datasets.applications import read_applications
from app.intake.datasets.loans import read_loans
from app.intake.formats.tables import read_table
from app.schema.normaliser import Normaliser
from app.schema.spec import build_spec
from app.simulation.portfolio import SPEC, loans_csv
from app.statistics.bound_and_collapse import compute_bounds, extrapolate_bad_rates
from app.statistics.scale import Scale
from app.training.reject_inference import infer_rejects
from app.training.run import TrainOptions, train_models
from app.training.single_model import fit_model
from app.training.splits import select_test_set

LOGIT_OPTIONS = TrainOptions(("logit",))


def find_column(dataset, name):
    return [field.name for field in dataset.schema.fields].index(name)


@pytest.fixture(scope="module")
def split_applicants():
    """Return the loans that an old policy accepted and those that it rejected, with their true outcomes."""
    applicants = read_loans(loans_csv(6000, 0), build_spec(SPEC, {})).dataset
    risk = fit_model(applicants.take(np.arange(1500)), "logit").predict_log_odds(applicants.values)
    is_rejected = risk > np.quantile(risk, 0.7)
    return applicants.take(~is_rejected), applicants.take(is_rejected)


def test_bounds_match_reference_values():
    bounds = compute_bounds(*np.array([[100], [10], [50], [0.4]]))
    assert np.ravel(bounds) == pytest.approx([0.07237, 0.20395, 0.40132], abs=5e-6)


def test_bad_rates_extrapolate_to_empty_bands_and_are_clipped():
    risk, accepted = np.array([-5.0, 1, 2, 3, 20]), np.array([0.0, 100, 300, 0, 0])
    assert extrapolate_bad_rates(risk, accepted, np.array([0, 10, 60, 0, 0])) == pytest.approx(
        [0, 0.1, 0.2, 0.3, 1]
    )
    assert extrapolate_bad_rates(risk[1:4:2], accepted[1:4:2], np.array([10, 0])) == pytest.approx([0.1, 0.1])


def test_reject_weights_sum_to_one(split_applicants):
    accepted, rejected = split_applicants
    inference = infer_rejects(accepted, rejected.values, LOGIT_OPTIONS)
    inferred, bands = inference.inferred, inference.bands
    assert np.bincount(inferred.groups, inferred.weight) == pytest.approx(np.ones(len(rejected.bad)))
    assert inferred.weight[inferred.bad].sum() == pytest.approx(
        sum(band.rejected * band.assumed_bad_rate for band in bands)
    )
    assert sum(band.accepted for band in bands) == pytest.approx(len(accepted.bad))
    assert all(band.lower <= band.collapsed <= band.upper for band in bands)
    assert inferred.bad_rate > accepted.bad_rate


def test_inferred_rows_ignore_test_set(split_applicants):
    accepted, rejected = split_applicants
    values = rejected.values.copy()
    values[:, find_column(accepted, "term_months")] = np.nan
    is_test = select_test_set(accepted, LOGIT_OPTIONS.seed)[0]
    flipped = replace(accepted, bad=accepted.bad ^ is_test)
    first, second = (infer_rejects(loans, values, LOGIT_OPTIONS).inferred for loans in (accepted, flipped))
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(first.weight, second.weight)


def test_booking_field_is_imputed_for_rejects(split_applicants):
    accepted, rejected = split_applicants
    column, values = find_column(accepted, "dependents"), rejected.values.copy()
    values[20:, column] = np.nan
    inference = infer_rejects(accepted, values, LOGIT_OPTIONS)
    assert "dependents" in inference.notes[0]
    assert np.isnan(inference.inferred.values[:, column]).mean() < 0.08

    def measure_missing_penalty(inferred):
        model = train_models(accepted, LOGIT_OPTIONS, inferred=inferred).models[0].model
        blanked = accepted.values.copy()
        blanked[:, column] = np.nan
        return (model.predict_log_odds(blanked) - model.predict_log_odds(accepted.values)).mean()

    not_imputed = replace(inference.inferred, values=values[inference.inferred.groups])
    assert measure_missing_penalty(inference.inferred) < 0.15
    assert measure_missing_penalty(inference.inferred) < measure_missing_penalty(not_imputed)


def test_field_also_missing_in_loans_is_not_imputed(split_applicants):
    accepted, rejected = split_applicants
    column = find_column(accepted, "disposable_income")
    inferred = infer_rejects(accepted, rejected.values, LOGIT_OPTIONS).inferred
    np.testing.assert_array_equal(inferred.values[:, column], rejected.values[inferred.groups, column])


def test_summary_is_json_and_measures_score_shift(split_applicants):
    accepted, rejected = split_applicants
    inference = infer_rejects(accepted, rejected.values, LOGIT_OPTIONS)
    summary = inference.summarise(
        train_models(accepted, LOGIT_OPTIONS, inferred=inference.inferred), Scale(), 534
    )
    assert json.loads(json.dumps(summary, allow_nan=False)) == summary
    assert all(band["score_low"] <= band["score"] <= band["score_high"] for band in summary["bands"])
    assert summary["moved"]["mean_points"] > 1
    assert (
        inference.summarise(train_models(accepted, LOGIT_OPTIONS), Scale(), 534)["moved"]["mean_points"] == 0
    )


@pytest.mark.parametrize(("row_count", "message"), [(0, "no rejected"), (50, "lack every field")])
def test_empty_rejects_raise_error(split_applicants, row_count, message):
    with pytest.raises(InvalidInput, match=message):
        infer_rejects(
            split_applicants[0],
            np.full((row_count, split_applicants[0].values.shape[1]), np.nan),
            LOGIT_OPTIONS,
        )


def test_auto_rejects_get_imputed_term_and_amount(public_data_directory):
    spec = build_spec(None, {"target": "bad", "bad": ["1"]})
    loans = read_loans(public_data_directory / "as-saved" / "auto_accepts.csv", spec).dataset
    table = read_table(public_data_directory / "as-saved" / "auto_rejects.csv", spec.reading)
    values = read_applications(table, Normaliser(loans.schema), allow_missing=True).values
    inference = infer_rejects(loans, values, LOGIT_OPTIONS)
    missing_rates = np.isnan(inference.inferred.values).mean(axis=0)
    assert inference.reject_count == 4233
    assert missing_rates[[find_column(loans, "loan_term"), find_column(loans, "loan_amt")]].max() < 0.002
    assert missing_rates[find_column(loans, "bureau_score")] > 0.03

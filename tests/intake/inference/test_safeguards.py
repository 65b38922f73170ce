"""Directions from names, blank handling and plausible ranges."""

import tomllib

import numpy as np
import polars as pl
import pytest

from app.errors import InvalidInput
from app.intake.datasets.invalid_rows import count_invalid_rows
from app.intake.datasets.spec_writer import render_spec_toml
from app.intake.inference.name_directions import infer_name_direction

ROW_COUNT = 600
INCREASING_NAMES = """DEROG DELINQ NINQ tot_derog delinq_2yrs inq_last_6mths pub_rec NumberOfTimes90DaysLate
    NumberOfTime30-59DaysPastDueNotWorse bankruptcy pub_rec_bankruptcies months_in_arrears max_dpd
    no_of_defaults previous_defaults CCJs judgments late_payments credit_enquiries_3m acc_now_delinq
    collections_12_mths_ex_med days_past_due has_bankruptcy n_late numberoftimes90dayslate
    declared_bankrupt bankruptcy_filed bankruptcy_history bankruptcy_yn bankruptcy_status ever_bankrupt
    prior_default cb_person_default_on_file num_ccjs iva mortgage_arrears spouse_ccjs_last_3_years"""
DECREASING_NAMES = """tot_income annual_inc MonthlyIncome bureau_score CreditScore fico_range_low salary
    AMT_INCOME_TOTAL mths_since_last_delinq mths_since_last_major_derog days_since_last_enquiry
    years_since_bankruptcy applicant_income net_monthly_income cibil_score experian_score
    rental_income guarantor_credit_score"""
AMBIGUOUS_NAMES = """debt_to_income DEBTINC income_verified no_defaults never_late has_never_defaulted
    percent_not_delinquent non_default delinquency_free loan_percent_income income_tax income_type low_income
    late_fee default_currency risk_score score credit_score_age bankruptcy_year last_delinquency tot_coll_amt
    months_last_delinq bankruptcy_score payments_0_days_late debt/income days_late<30 income_lost inc
    years_without_arrears defaults_settled collection_days MaxDelqEver related latest
    bankruptcy_months_ago default_12_months_ago bankruptcy_discharged default_term late_night_purchases
    pct_nvr_delinq hasnt_defaulted
    income_ratio rent_pct_income income_volatility importe_iva mortgage_never_late days_between_enquiries"""


def make_frame(**columns):
    bad = np.random.default_rng(0).random(ROW_COUNT) < 0.3
    return pl.DataFrame(
        {name: np.resize(values, ROW_COUNT).tolist() for name, values in columns.items()}
    ).with_columns(bad=bad.astype(int))


def get_fields(loans):
    return {field.name: field for field in loans.dataset.schema.fields}


@pytest.mark.parametrize(
    ("names", "expected"),
    [(INCREASING_NAMES, "increasing"), (DECREASING_NAMES, "decreasing"), (AMBIGUOUS_NAMES, None)],
)
def test_name_direction(names, expected):
    assert [name for name in names.split() if infer_name_direction(name) != expected] == []


def test_name_direction_requires_ordered_values(load_loan_dataset):
    frame = make_frame(
        bankruptcy=["no", "yes", "no"],
        arrears=["a", "b", "c"],
        defaults=[1, 2],
        income=[0, 1],
        derog=[0, 1, 4],
    )
    directions = {
        name: field.monotone_by_name for name, field in get_fields(load_loan_dataset(frame)).items()
    }
    assert directions == dict.fromkeys(directions) | {"bankruptcy": "increasing", "derog": "increasing"}


def test_if_missing_defaults_to_check_unless_mostly_blank(load_loan_dataset):
    frame = make_frame(
        half=[1, None, 5, None], most=[1, None, None, 7, None], stated=[1, 2, 3], kind=["a", "b"]
    )
    loans = load_loan_dataset(frame, '[fields.stated]\nif_missing = "score"')
    modes = {name: field.if_missing for name, field in get_fields(loans).items()}
    assert modes == {"half": "check", "most": "score", "stated": "score", "kind": "check"}


def test_resolved_spec_omits_inferred_safeguards(load_loan_dataset):
    fields = tomllib.loads(render_spec_toml(load_loan_dataset(make_frame(derog=[0, 1, 4, None]))))["fields"]
    assert not fields["derog"].keys() & {"monotone", "if_missing"}


def test_plausible_range_follows_tails(load_loan_dataset):
    rng = np.random.default_rng(1)
    frame = make_frame(
        rating=rng.normal(690, 55, ROW_COUNT).round(),
        wealth=rng.lognormal(8, 2, ROW_COUNT),
        change=rng.normal(0, 1, ROW_COUNT),
        flag=[0, 1],
    )
    fields = get_fields(load_loan_dataset(frame))
    for field in fields.values():
        width = field.seen_max - field.seen_min
        assert field.seen_min - width <= field.plausible_min <= field.seen_min
        assert field.seen_max <= field.plausible_max <= field.seen_max + width
    assert fields["rating"].seen_max < fields["rating"].plausible_max < 999
    assert fields["wealth"].plausible_min == 0
    assert fields["change"].plausible_min < fields["change"].seen_min
    assert (fields["flag"].plausible_min, fields["flag"].plausible_max) == (0, 1)


@pytest.mark.parametrize(("limit", "expected"), [(50, (-50, 150)), (500, (-100, 200))])
def test_spec_limits_widen_plausible_range_up_to_one_width(load_loan_dataset, limit, expected):
    spec = f"[fields.level]\nlowest = {-limit}\nhighest = {100 + limit}"
    field = get_fields(load_loan_dataset(make_frame(level=range(101)), spec))["level"]
    assert (field.plausible_min, field.plausible_max) == expected


@pytest.mark.parametrize("setting", ['monotone = "increasing"', "edges = [3]", "lowest = 0", "special = [9]"])
def test_number_key_on_category_is_error(load_loan_dataset, setting):
    frame = make_frame(tenure=["retired", "student", "2 years", "3 years", "4 years", "10+ years"])
    with pytest.raises(InvalidInput) as raised:
        load_loan_dataset(frame, f"[fields.tenure]\n{setting}")
    assert raised.value.errors[0].field == f"fields.tenure.{setting.split()[0]}"


def test_monotone_keeps_category_type(load_loan_dataset):
    frame = make_frame(owner=["yes", "no", "no"], kind=["a", "b", "c"])
    fields = get_fields(
        load_loan_dataset(
            frame,
            '[fields.owner]\ntype = "category"\nmonotone = "decreasing"\n[fields.kind]\nmonotone = "none"',
        )
    )
    assert [(field.type, field.monotone) for field in fields.values()] == [
        ("category", "decreasing"),
        ("category", "none"),
    ]


def test_count_invalid_rows_counts_each_row_once(load_loan_dataset):
    frame = make_frame(tenure=["1", "2", "3", "many", "5", "6"], size=[1, 2, 3, 50, 50, None])
    assert count_invalid_rows(load_loan_dataset(frame)) == 0
    spec = '[fields.tenure]\ntype = "number"\n[fields.size]\nhighest = 10\nrequired = true'
    assert count_invalid_rows(load_loan_dataset(frame, spec)) == ROW_COUNT // 2

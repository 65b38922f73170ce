"""Leaks that show only in a ratio or a shared prefix, and weights that resemble leaks."""

import numpy as np
import polars as pl
import pytest

from app.intake.inference import leakage
from tests.support.loan_files import ROW_COUNT, build_loan_frame, compute_repaid_amounts

WEIGHT_BY_OUTCOME = pl.when(pl.col("bad") == 1).then(1).otherwise(25)


def list_ignored_names(loans):
    return [field.name for field in loans.dataset.schema.fields if field.role == "ignored"]


@pytest.mark.parametrize("amount_name", ["amount", "kiasi"])
@pytest.mark.parametrize("name", ["CustomerPrincipalPayments", "zzq"])
def test_ratio_leak_is_excluded_and_divisor_is_scored(load_loan_dataset, name, amount_name):
    frame = build_loan_frame({f"balance_{index}": range(100, 9_000) for index in range(30)})
    frame = frame.with_columns(compute_repaid_amounts(frame).alias(name)).rename({"amount": amount_name})
    loans = load_loan_dataset(frame)
    assert list_ignored_names(loans) == [name]
    assert f"divided by {amount_name}" in loans.spec.fields[name].why


def test_ratio_leak_is_found_with_blank_and_zero_cells(load_loan_dataset):
    frame, row_index = build_loan_frame(), pl.int_range(pl.len())
    frame = frame.with_columns(zzq=compute_repaid_amounts(frame)).with_columns(
        amount=pl.when(row_index % 50 != 0).then("amount"),
        zzq=pl.when((row_index % 9 == 0) & (pl.col("bad") == 1)).then(0).otherwise("zzq"),
    )
    assert list_ignored_names(load_loan_dataset(frame)) == ["zzq"]


@pytest.mark.parametrize(
    ("leak_name", "sibling_name", "is_family"),
    [
        ("LP_CustomerPayments", "LP_ServiceFees", True),
        ("repayment_principal", "repayment_fees", True),
        ("loan_cash_in", "loan_cash_out", True),
        ("loan_received", "loan_term", False),
        ("total_received", "total_acc", False),
        ("var_1", "var_2", False),
    ],
)
def test_leak_excludes_its_prefix_family(load_loan_dataset, leak_name, sibling_name, is_family):
    frame = build_loan_frame({sibling_name: range(100, 900)})
    loans = load_loan_dataset(frame.with_columns(compute_repaid_amounts(frame).alias(leak_name)))
    assert list_ignored_names(loans) == [sibling_name] * is_family + [leak_name]


def test_many_similar_ratio_leaks_are_all_excluded(load_loan_dataset):
    frame, names = build_loan_frame(), [f"zz{letter}" for letter in "abcdefgh"]
    repaid_amounts = compute_repaid_amounts(frame)
    leaks = {name: repaid_amounts * (1 + index / 10) for index, name in enumerate(names)}
    assert list_ignored_names(load_loan_dataset(frame.with_columns(**leaks))) == names


def test_prefix_of_divisor_is_not_a_family(load_loan_dataset):
    frame = build_loan_frame({"tb_term": range(6, 60)})
    frame = frame.with_columns(tb_zzq=compute_repaid_amounts(frame)).rename({"amount": "tb_amount"})
    assert list_ignored_names(load_loan_dataset(frame)) == ["tb_zzq"]


def test_ratio_count_is_linear_in_columns():
    rng = np.random.default_rng(0)
    values = rng.lognormal(5, 0.2, (300, ROW_COUNT)) * rng.lognormal(0, 1, ROW_COUNT)
    pairs = list(leakage._iter_ratio_pairs(values, np.ones(300, dtype=bool), rng.random(ROW_COUNT) < 0.3))
    assert 300 <= len(pairs) <= 4 * 300


@pytest.mark.parametrize("name", ["_freq_", "_FREQ_", "_WEIGHT_", "freq_weight", "fweight", "Frequency"])
def test_frequency_weight_sets_bad_rate(load_loan_dataset, name):
    frame = build_loan_frame().with_columns(WEIGHT_BY_OUTCOME.alias(name))
    loans, bad_count = load_loan_dataset(frame), frame["bad"].sum()
    assert loans.spec.weight == name
    assert loans.dataset.bad_rate == pytest.approx(bad_count / (bad_count + 25 * (ROW_COUNT - bad_count)))


def test_payment_frequency_is_not_a_weight(load_loan_dataset):
    loans = load_loan_dataset(build_loan_frame({"frequency": [12, 26, 52]}))
    assert loans.spec.fields["frequency"].role == "feature"


def test_one_value_per_outcome_note_names_weight_option(load_loan_dataset):
    frame = build_loan_frame().with_columns(zzq=WEIGHT_BY_OUTCOME)
    loans = load_loan_dataset(frame)
    assert list_ignored_names(loans) == ["zzq"]
    assert any(note.startswith("zzq") and "--weight" in note for note in loans.notes)
    assert load_loan_dataset(frame, weight="zzq").dataset.bad_rate < 0.05


@pytest.mark.parametrize(("noise", "expected_count"), [(0.0, 0), (1.0, 3)])
def test_columns_that_leak_together_are_suspicious(load_loan_dataset, noise, expected_count):
    rng = np.random.default_rng(0)
    bad = (rng.random(2000) < 0.3).astype(int)
    # With no independent noise, the three columns are copies and rank no better than one.
    shared_noise = (1 - noise) * rng.normal(size=len(bad))
    columns = {name: rng.normal(1.6 * bad + shared_noise, noise).round(2) for name in ("ka", "kb", "kc")}
    notes = load_loan_dataset(pl.DataFrame(columns | {"bad": bad})).notes
    assert sum("is suspicious: together, ka, kb and kc" in note for note in notes) == expected_count

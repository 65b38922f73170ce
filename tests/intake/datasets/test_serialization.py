from datetime import date

import numpy as np
import polars as pl
import pytest

from app.intake.datasets.matching import TrainingLoanIndex, compute_loan_fingerprints, find_shared_loans
from app.intake.datasets.serialization import (
    LoggedLoan,
    deserialize_loans,
    find_loans,
    merge_logged_loans,
    remove_loans,
    serialize_loans,
)
from app.schema.normaliser import Normaliser


def build_logged_loans(rows, prefix="", borrower_id=None):
    return [
        LoggedLoan(
            {name.upper(): value for name, value in row.items() if name not in ("bad", "applied", "loan_id")},
            prefix + row["loan_id"],
            borrower_id,
            date(2025, 1, 1),
            bool(row["bad"]),
        )
        for row in rows.iter_rows(named=True)
    ]


def test_merge_equals_loading_all_loans_from_file(loan_frame, load_loan_dataset):
    logged_frame = loan_frame.slice(200).with_columns(guarantor=pl.col("guarantor") == "yes")
    merged = merge_logged_loans(
        load_loan_dataset(loan_frame.head(200), date="applied"), build_logged_loans(logged_frame)
    )
    restored, expected = (
        deserialize_loans(serialize_loans(merged), merged.spec).dataset,
        load_loan_dataset(loan_frame, date="applied").dataset,
    )
    assert restored.schema == expected.schema
    np.testing.assert_array_equal(restored.values, expected.values)
    np.testing.assert_array_equal(restored.bad, expected.bad)
    assert set(restored.days[200:]) == {date(2025, 1, 1).toordinal()}


@pytest.mark.parametrize("with_ids", [True, False])
def test_merge_counts_stored_loan_once_with_latest_outcome(loan_frame, load_loan_dataset, with_ids):
    stored = load_loan_dataset(loan_frame.head(200) if with_ids else loan_frame.head(200).drop("loan_id"))
    corrected = build_logged_loans(loan_frame.slice(150).with_columns(bad=1))
    merged_twice = merge_logged_loans(merge_logged_loans(stored, corrected), corrected + corrected[:5])
    assert merged_twice.dataset.bad.tolist() == [*stored.dataset.bad[:150], *[True] * 150]


def test_merge_ignores_equal_coarse_values(loan_frame, load_loan_dataset):
    coarse = loan_frame.select("loan_id", "housing", "guarantor", "bad")
    assert (
        len(
            merge_logged_loans(
                load_loan_dataset(coarse.drop("loan_id")), build_logged_loans(coarse.head(50))
            ).dataset.bad
        )
        == 350
    )


def test_stated_bad_rate_reweights_only_file_loans(loan_frame, load_loan_dataset):
    merged = merge_logged_loans(
        load_loan_dataset(loan_frame.head(200), bad_rate=0.05), build_logged_loans(loan_frame.slice(200))
    )
    dataset = deserialize_loans(serialize_loans(merged), merged.spec).dataset
    assert dataset.take(np.arange(200)).bad_rate == pytest.approx(0.05)
    assert set(dataset.weight[200:]) == set(dataset.weight[:200][dataset.bad[:200]])


def test_shared_loans_found_across_row_and_column_orders(loan_frame, load_loan_dataset):
    first, second = (
        load_loan_dataset(loan_frame.head(200)),
        load_loan_dataset(loan_frame.slice(100).reverse().select(reversed(loan_frame.columns))),
    )
    expected = [False] * 100 + [True] * 100
    assert np.isin(compute_loan_fingerprints(first), compute_loan_fingerprints(second)).tolist() == expected
    assert (
        find_shared_loans(first, load_loan_dataset(loan_frame.slice(100).drop("loan_id", "rate"))).tolist()
        == expected
    )


def test_training_loan_index_matches_by_id_or_value(loan_frame, load_loan_dataset):
    loans = load_loan_dataset(loan_frame.head(200))
    normaliser = Normaliser(loans.dataset.schema)
    applications = loan_frame[[0, 250, 251]].drop("bad", "applied", "loan_id").to_dicts()
    values = normaliser.normalise(applications).values
    application_ids = ["new-1", loan_frame["loan_id"][1], "new-2"]
    is_in_sample = TrainingLoanIndex(loans, normaliser).contains(application_ids, values)
    assert is_in_sample.tolist() == [True, True, False]


def test_borrower_erasure_keeps_loan_with_equal_id(loan_frame, load_loan_dataset):
    row = pl.int_range(pl.len())
    stored = load_loan_dataset(loan_frame.with_columns(loan_id=row, customer_id=row // 2))
    merged = merge_logged_loans(stored, build_logged_loans(loan_frame.head(1), "new-", borrower_id="7"))
    assert merged.dataset.groups[300] == merged.dataset.groups[14]
    content = serialize_loans(merged)
    matching_loans = find_loans(content, merged.spec, {"7"})
    assert [loan["application_id"] for loan in matching_loans.values()] == ["14", "15", "new-L0000"]
    assert matching_loans[14]["application"]["income"] == str(loan_frame["income"][14])
    erased = remove_loans(content, matching_loans)
    assert not find_loans(erased, merged.spec, {"7"}, {"14", "new-L0000"})
    assert len(deserialize_loans(erased, merged.spec).dataset.bad) == 298


def test_merge_after_purge_restores_values(loan_frame, load_loan_dataset):
    before = load_loan_dataset(loan_frame, date="applied")
    purged = deserialize_loans(
        remove_loans(serialize_loans(before), range(len(loan_frame))), before.spec, for_training=False
    )
    np.testing.assert_array_equal(
        merge_logged_loans(purged, build_logged_loans(loan_frame)).dataset.values, before.dataset.values
    )


def test_merge_ignores_equal_id_with_other_values(loan_frame, load_loan_dataset):
    stored = load_loan_dataset(loan_frame.head(100))
    unrelated_loans = build_logged_loans(
        loan_frame.slice(100, 100).with_columns(loan_frame["loan_id"].head(100))
    )
    merged_twice = merge_logged_loans(merge_logged_loans(stored, unrelated_loans), unrelated_loans)
    assert merged_twice.dataset.bad.tolist() == loan_frame["bad"].head(200).cast(bool).to_list()


def test_generic_id_column_is_not_borrower_id(loan_frame, load_loan_dataset):
    stored = load_loan_dataset(loan_frame.drop("loan_id").with_row_index("id"))
    assert not find_loans(serialize_loans(stored), stored.spec, ["77"])
    assert list(find_loans(serialize_loans(stored), stored.spec, [], ["77"])) == [77]

"""Binning from stored value counts gives the bins of training."""

from dataclasses import astuple, replace

import numpy as np
import pytest

from app.features.value_counts import ValueCounts
from app.schema.fields import Schema
from app.training.options import TrainOptions
from app.training.single_model import build_binning_tables, iter_value_counts
from tests.support.datasets import draw_outcomes, make_category_field, make_dataset, make_number_field

MANUAL_KEYS = {
    "amount": {"edges": (-1.0, 0.123456, 0.2, 99.0), "monotone": "increasing"},
    "housing": {"groups": (("a", "c"),)},
    "dealer": {"groups": (("d0", "d7"), ("d3",))},
}


@pytest.mark.parametrize("keys", [{}, MANUAL_KEYS])
@pytest.mark.parametrize("refit", [True, False])
def test_bins_equal_those_of_training(keys, refit):
    random = np.random.default_rng(0)
    amount, housing, dealer = (
        random.normal(size=2000),
        random.integers(4, size=2000),
        random.integers(30, size=2000),
    )
    bad = draw_outcomes(-2 + amount + 0.4 * housing + 0.05 * dealer, random)
    amount[::9], amount[1::9] = np.nan, -99
    columns = [
        (make_number_field("amount", special=(-99,)), amount),
        (make_category_field("housing", list("abcd")), housing),
        (make_category_field("dealer", [f"d{index}" for index in range(30)]), dealer),
    ]
    dataset, options = make_dataset(columns, bad, random.uniform(0.5, 1.5, 2000)), TrainOptions(refit=refit)
    fields = tuple(field.model_copy(update=keys.get(field.name)) for field in dataset.schema.fields)
    tables = build_binning_tables(replace(dataset, schema=Schema(fields=fields)), options)
    for field, counts, table in zip(fields, iter_value_counts(dataset, options), tables, strict=True):
        rows = ValueCounts.from_bytes(counts.to_bytes()).fit_binning(field).rows
        assert [astuple(row) for row in rows if row.loans] == [
            pytest.approx(astuple(row)) for row in table.bins
        ]

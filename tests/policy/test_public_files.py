"""Blanks and implausible values, on public credit data."""

import csv

import pytest

from app.scoring.decision_engine import APPROVE, REJECT
from app.services.registry.loading import load_decision_engine
from tests.support.fixtures import PRODUCT, train_on_csv


@pytest.mark.parametrize(
    ("file_name", "blank_field", "implausible_values"),
    [
        ("as-saved/auto_accepts.csv", "bureau_score", {"bureau_score": 999, "tot_income": -5000}),
        ("clean/hmeq.csv", "DEROG", {"DEROG": -1}),
    ],
)
def test_blank_or_implausible_value_gains_no_approval(
    create_deployment, public_data_directory, file_name, blank_field, implausible_values
):
    content = (public_data_directory / file_name).read_bytes()
    with create_deployment(trained=False) as deployment:
        version = train_on_csv(deployment, content, spec='target = "bad"\nbad = ["1"]')["champion"]
        engine = load_decision_engine(deployment.context, PRODUCT, version)
    rows = list(csv.DictReader(content.decode().splitlines()))
    decision_field_names = [
        engine.model.schema.fields[column].name for column in engine.normaliser.decision_columns
    ]

    def decide_rows(changes):
        applications = [{name: row[name] for name in decision_field_names} | changes for row in rows]
        matrix = engine.normaliser.normalise(applications)
        assert not matrix.errors
        return engine.decide(matrix.values, None).decision

    is_rejected = decide_rows({}) == REJECT
    assert is_rejected.sum() > 100
    assert APPROVE not in decide_rows({blank_field: None})[is_rejected]
    for name, value in implausible_values.items():
        assert APPROVE not in decide_rows({name: value})

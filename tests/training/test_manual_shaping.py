"""The spec keys that shape a card by hand: `groups`, `force`, `test_from` and `refit`."""

import tomllib
from datetime import date

import numpy as np
import pytest

from app.errors import InvalidInput
from app.intake.datasets.loans import read_loans
from app.intake.datasets.spec_writer import render_spec_toml
from app.schema.spec import Spec, build_spec
from app.services.training.schemas import TrainingOrder
from app.training.run import train_models
from app.training.single_model import build_binning_tables
from tests.support.shaped_loans import generate_loan_frame

FRAME = generate_loan_frame()


def load_loans(toml):
    return read_loans(FRAME.write_csv().encode(), build_spec(toml, {"target": "bad", "bad": ["1"]}))


def train_card(toml, *settings):
    loans = load_loans(toml)
    options = TrainingOrder(product="p", families=("logit",), settings=settings).build_train_options(
        loans.spec
    )
    run = train_models(loans.dataset, options)
    fields = run.models[0].model.get_scorecard().fields
    card = {field.name: {row.label: row.log_odds for row in field.bins} for field in fields}
    return loans, options, run, card


def get_level_sets(bins):
    return {frozenset(label.split(", ")) for label in bins if label not in ("missing", "any other value")}


def test_groups_are_the_card_bins():
    *_, card = train_card("""
        fields.housing = { groups = [["OWN", "rent", "boat"]], force = true }
        fields.dealer = { groups = [["d0", "d29"], ["d1"]], force = true }
        fields.children = { groups = [[0, 2], [1]], force = true }
    """)
    assert get_level_sets(card["housing"]) == {
        frozenset(levels) for levels in (("own", "rent", "boat"), ("parents",), ("council",))
    }
    assert {frozenset({"d0", "d29"}), frozenset({"d1"})} < get_level_sets(card["dealer"])
    assert get_level_sets(card["children"]) == {frozenset("02"), frozenset("1")}


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ('fields.housing.groups = [["own"], ["Own", "rent"]]', 'housing.groups: the level "Own" is listed'),
        ('fields.housing.groups = [["own", "tent"]]', 'housing.groups: no loan has the level "tent"'),
        ('fields.housing.groups = ["own", "rent"]', "fields.housing.groups.0"),
        ('fields.income = { type = "number", groups = [[1]] }', "income.groups: is only for categories"),
        ("test_from = 2025-01-01", "test_from: needs a column"),
        ('date = "opened"\ntest_from = 2030-01-01', "test_from: leaves 0 bad and 0 good loans from"),
    ],
)
def test_invalid_key_is_named(toml, expected_message):
    with pytest.raises(InvalidInput, match=expected_message):
        train_card(toml)


def test_inapplicable_keys_are_notes():
    notes = load_loans("""
        reused = true
        fields.housing.groups = [["own", "tent"]]
        fields.dealer = { role = "ignored", force = true }
    """).notes
    assert 'fields.housing.groups: no loan has the level "tent".' in notes
    assert any("fields.dealer.force has no effect" in note for note in notes)


@pytest.mark.parametrize("setting", ["selection=stepwise", "selection=backward", "variant=dummies"])
def test_forced_field_earns_points(setting):
    assert "noise" not in train_card("", f"logit.{setting}")[-1]
    *_, card = train_card("fields.noise.force = true\nfields.income_copy.force = true", f"logit.{setting}")
    assert any(card["noise"].values())
    assert any(card["income_copy"].values())


def test_forced_field_without_points_is_named():
    *_, run, card = train_card("fields.noise = { force = true, edges = [] }")
    assert not any(card["noise"].values())
    assert any(note.startswith("fields.noise.force") for note in run.notes)


def test_unrefitted_model_is_the_one_measured():
    loans, options, run, _ = train_card('date = "opened"\ntest_from = 2025-07-01\nrefit = false')
    is_later = (FRAME["opened"] >= date(2025, 7, 1)).to_numpy()
    assert run.test_rows.tolist() == np.flatnonzero(is_later).tolist()
    (trained,) = run.models
    stored_log_odds = trained.model.predict_log_odds(loans.dataset.values[is_later])
    np.testing.assert_allclose(stored_log_odds, trained.test_log_odds)
    assert sum(row.loans for row in build_binning_tables(loans.dataset, options)[0].bins) == (~is_later).sum()


def test_inspected_spec_keeps_the_keys():
    loans = load_loans("""
        date = "opened"
        test_from = 2025-07-01
        refit = false
        fields.housing = { groups = [["own", "rent"]], force = true }
    """)
    assert Spec.model_validate(tomllib.loads(render_spec_toml(loans))) == loans.spec


def test_note_on_doubtful_columns_is_limited():
    columns = {f"zq{index}": np.roll(FRAME["noise"], index + 1) for index in range(60)}
    loans = read_loans(FRAME.with_columns(**columns).write_csv().encode(), Spec(target="bad", bad=("1",)))
    (note,) = (note for note in loans.notes if "may be protected" in note)
    assert len(loans.doubtful_columns) >= 60
    assert note.count("zq") < 30

"""Retraining on the live model's own loans: a weaker model or another outcome definition is refused."""

import io
import json

import numpy as np
import polars as pl
import pytest

from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.promotion import promote_version
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import loans_csv
from tests.formats import sample_inputs, write_samples
from tests.formats.conftest import read_sample, restore_database  # noqa: F401
from tests.support.fixtures import DATABASES, PRODUCT, train_on_csv

TARGET = {"target": "bad", "bad": ["1"]}
ADMIN = f"/admin/products/{PRODUCT}"


def simulate_loans(row_count, seed=0):
    """`strong` is the best predictor. Every bad loan is over 90 days past due."""
    generator = np.random.default_rng(seed)
    strong, medium, weak = generator.normal(size=(3, row_count)).round(3)
    bad = generator.random(row_count) < 1 / (1 + np.exp(1.5 - 1.2 * strong - 0.7 * medium - 0.4 * weak))
    loan_ids = [f"L{seed}-{index}" for index in range(row_count)]
    columns = {"loan_id": loan_ids, "strong": strong, "medium": medium, "weak": weak}
    return pl.DataFrame(columns | {"bad": bad.astype(int)})


LOANS = simulate_loans(3000)


def train_on(deployment, loans, **order):
    return train_on_csv(deployment, loans.write_csv().encode(), **order)


def list_failures(assessment):
    return [failure["code"] for failure in assessment["refusals"]]


def shuffle_rows(loans):
    return loans.sample(fraction=1, shuffle=True, seed=1)


def swap_labels(loans):
    return loans.with_columns(bad=1 - pl.col("bad"))


def relabel_as_bad(loans, row_count):
    return loans.with_columns(bad=pl.when(pl.int_range(pl.len()) < row_count).then(1).otherwise("bad"))


@pytest.fixture(scope="module")
def live_deployment(create_deployment):
    """Version 1 was trained on `LOANS`. Tests add candidates, and promote none."""
    with create_deployment(trained=False) as deployment:
        train_on(deployment, LOANS, options=TARGET)
        yield deployment


@pytest.fixture
def empty_deployment(create_deployment):
    with create_deployment(trained=False) as deployment:
        yield deployment


@pytest.mark.parametrize(
    ("loans", "seed", "min_paired_count"),
    [
        pytest.param(LOANS, 0, 600, id="same_file"),
        pytest.param(LOANS.drop("loan_id"), 0, 600, id="no_id"),
        pytest.param(LOANS.with_columns(opened=pl.lit("2020-01-01")), 0, 600, id="added_column"),
        pytest.param(shuffle_rows(LOANS), 0, 80, id="shuffled"),
        pytest.param(shuffle_rows(LOANS).drop("loan_id"), 0, 80, id="shuffled_no_id"),
        pytest.param(pl.concat([LOANS, simulate_loans(9, seed=1)]), 0, 80, id="added_rows"),
        pytest.param(LOANS, 5, 80, id="other_seed"),
    ],
)
def test_same_loans_pass_unless_best_field_is_dropped(live_deployment, loans, seed, min_paired_count):
    equal = train_on(live_deployment, loans, seed=seed)["assessment"]
    weaker = train_on(live_deployment, loans.drop("strong"), seed=seed)["assessment"]
    assert (list_failures(equal), list_failures(weaker)) == ([], ["worse_than_live"])
    assert min(equal["comparison"]["loans"], weaker["comparison"]["loans"]) >= min_paired_count


def test_identical_retrain_is_paired_with_zero_difference(live_deployment):
    comparison = train_on(live_deployment, LOANS)["assessment"]["comparison"]
    assert (comparison["basis"], comparison["loans"], comparison["difference"]) == ("same_loans", 600, 0)


def test_loans_with_repeated_values_and_no_id_are_compared(empty_deployment):
    coarse = LOANS.drop("loan_id").with_columns(pl.col("strong", "medium", "weak").round().clip(-1, 1))
    train_on(empty_deployment, coarse, options=TARGET)
    for loans, basis in ((coarse, "same_loans"), (shuffle_rows(coarse), "cross_validation")):
        assert train_on(empty_deployment, loans)["assessment"]["passed"]
        weaker = train_on(empty_deployment, loans.drop("strong"))["assessment"]
        assert (list_failures(weaker), weaker["comparison"]["basis"]) == (["worse_than_live"], basis)
        assert "outcome_changed" in list_failures(
            train_on(empty_deployment, swap_labels(loans))["assessment"]
        )


def test_other_loans_with_reused_ids_are_not_matched(live_deployment):
    loans = simulate_loans(3000, seed=2).with_columns(LOANS["loan_id"])
    assessment = train_on(live_deployment, loans)["assessment"]
    assert (list_failures(assessment), assessment["comparison"]["loans"]) == ([], 600)


def test_other_loans_without_a_live_field_use_own_metrics(live_deployment):
    assessment = train_on(live_deployment, simulate_loans(3000, seed=3).drop("strong"))["assessment"]
    assert (list_failures(assessment), assessment["comparison"]["basis"]) == (
        ["worse_than_live"],
        "own_figures",
    )


def test_model_promoted_after_the_run_is_paired(empty_deployment):
    train_on(empty_deployment, LOANS.drop("strong"), options=TARGET)
    weaker = train_on(empty_deployment, LOANS.drop("strong"))
    assert weaker["assessment"]["passed"]
    promote_version(
        empty_deployment.context,
        PRODUCT,
        train_on(empty_deployment, LOANS, options=TARGET)["champion"],
        "test",
        "New field.",
    )
    assessment = assess_candidate(empty_deployment.context, PRODUCT, weaker["champion"])
    assert (list_failures(assessment), assessment["comparison"]["loans"]) == (["worse_than_live"], 600)


@pytest.mark.parametrize("database", DATABASES)
def test_live_model_of_first_release_is_paired(restore_database, database):  # noqa: F811
    loans = pl.read_csv(io.StringIO(sample_inputs.simulate_loans_csv(1000)), infer_schema=False)
    with restore_database("0.1.0", database) as deployment:
        equal, weaker, swapped = (
            train_on(deployment, candidate_loans, product=write_samples.PRODUCT, spec=spec)["assessment"]
            for candidate_loans, spec in (
                # By chance these loans suggest a valley in the amount, which would make the retrain really worse.
                (loans, f'{sample_inputs.SPEC}monotone = "increasing"\n'),
                (loans.drop("bureau_score", "purpose", "loan_id"), None),
                (loans.with_columns(pl.col("bad").replace({"0": "1", "1": "0"})), None),
            )
        )
    assert (equal["comparison"]["basis"], equal["comparison"]["loans"]) == ("same_loans", 200)
    assert not {"worse_than_live", "outcome_changed"} & set(list_failures(equal))
    assert "worse_than_live" in list_failures(weaker)
    assert "outcome_changed" in list_failures(swapped)


@pytest.mark.parametrize(
    ("loans", "options", "expected_detail"),
    [
        (LOANS, {"bad": ["0"]}, "bad is '0' instead of '1'"),
        (swap_labels(LOANS), {}, "3,000 of the 3,000 loans in both runs have the opposite label"),
        (shuffle_rows(relabel_as_bad(LOANS, 300)).drop("loan_id"), {}, "have the opposite label"),
        (swap_labels(simulate_loans(3000, seed=4)), {}, "good and bad seem swapped"),
        (LOANS.rename({"bad": "late"}), TARGET | {"target": "late"}, "target 'late' instead of target 'bad'"),
        (LOANS, {"window_months": 24}, "window_months is 24 instead of 12"),
    ],
    ids=["swapped_values", "swapped_labels", "more_bads", "swapped_new_loans", "column", "window"],
)
def test_changed_outcome_is_refused(live_deployment, loans, options, expected_detail):
    failure = train_on(live_deployment, loans, options=options)["assessment"]["refusals"][0]
    assert failure["code"] == "outcome_changed"
    assert expected_detail in failure["detail"]


@pytest.mark.parametrize(
    ("loans", "options"),
    [
        (LOANS.rename({"bad": "BAD"}), {"target": "BAD", "bad": ["1.0"]}),
        (
            simulate_loans(3000, 5).with_columns(pl.col("bad").replace_strict({1: "Y", 0: "N"})),
            {"bad": ["Y"]},
        ),
        (LOANS.with_columns(pl.col("bad").replace_strict({1: "Lost", 0: "Paid"})), {"bad": ["lost"]}),
        (swap_labels(LOANS), {"bad": ["0"]}),
        (relabel_as_bad(LOANS, 20), {}),
    ],
    ids=["case", "yes_no", "renamed_values", "recoded_values", "few_corrections"],
)
def test_equivalent_outcome_passes(live_deployment, loans, options):
    assert list_failures(train_on(live_deployment, loans, options=options)["assessment"]) == []


def test_target_values_may_be_reordered_but_not_added(empty_deployment):
    statuses = np.where(LOANS["bad"], np.resize(["lost", "sued"], 3000), "paid").astype(object)
    statuses[:20] = "late"
    loans = LOANS.with_columns(bad=pl.Series(statuses.tolist()))
    options = {"target": "bad", "good": ["paid"]}
    train_on(empty_deployment, loans, options=options | {"bad": ["lost", "sued"]})
    for values, expected in ((["Sued", "lost"], []), (["lost", "sued", "late"], ["outcome_changed"])):
        result = train_on(empty_deployment, loans, options=options | {"bad": values})
        assert list_failures(result["assessment"]) == expected


def test_days_past_due_thresholds_are_compared(empty_deployment):
    loans = LOANS.with_columns(dpd=120 * pl.col("bad")).drop("bad")
    spec = '[days_past_due]\ncolumn = "dpd"\n'
    train_on(empty_deployment, loans, spec=spec)
    for setting, expected in (
        ("as_of = 2026-01-01", []),
        ("bad_above = 60", ["outcome_changed"]),
        ("good_up_to = 0", ["outcome_changed"]),
    ):
        assert list_failures(train_on(empty_deployment, loans, spec=spec + setting)["assessment"]) == expected


@pytest.mark.parametrize("database", DATABASES)
def test_recorded_outcomes_of_stored_loans_are_no_outcome_change(create_deployment, database):
    with create_deployment(database, trained=False) as deployment:
        train_on(deployment, LOANS, options=TARGET)
        loans = LOANS.filter(bad=0).head(150).drop("bad").to_dicts()
        requests = [{"application_id": loan.pop("loan_id"), "application": loan} for loan in loans]
        deployment.start_server("--no-worker").score_batch(requests)
        outcomes = [Outcome(application_id=request["application_id"], bad=True) for request in requests]
        record_outcomes(deployment.context, PRODUCT, outcomes, "test")
        order = TrainingOrder(product=PRODUCT, families=("logit",))
        result = train_product(deployment.context, order, None, None, "test")
    assert (result["rows"], result["bad"]) == (3000, LOANS["bad"].sum() + 150)
    assert "outcome_changed" not in list_failures(result["assessment"])


def test_cli_promotes_changed_outcome_only_with_force(empty_deployment):
    train_on(empty_deployment, LOANS, options=TARGET)
    LOANS.write_csv(empty_deployment.directory / "loans.csv")
    empty_deployment.run_cli("train", "loans.csv", "--product", PRODUCT, "--model", "logit", "--bad", "0")
    command = ("models", "promote", "--product", PRODUCT)
    assert "outcome definition differs" in empty_deployment.run_cli(*command, expected_status=2).stderr
    promoted = empty_deployment.run_cli_json(*command, "--force", "--reason", "The old labels were swapped.")
    assert (promoted["live"], promoted["forced"]) == (2, True)


def test_metric_gates_refuse_promotion_over_one_percent(sqlite_deployment):
    admin = sqlite_deployment.start_server("--no-worker").get_client()
    version = train_on_csv(sqlite_deployment, loans_csv(3000, seed=1))["champion"]

    def replace_metrics(model_version, **metrics):
        query = "SELECT metrics FROM models WHERE version = :version"
        stored = json.loads(sqlite_deployment.execute_sql(query, version=model_version)[0][0])
        for name in ("keeps_directions", "reversal_decision_rate", "refused_share"):
            stored.pop(name, None)
        update = "UPDATE models SET metrics = :metrics WHERE version = :version"
        sqlite_deployment.execute_sql(update, metrics=json.dumps(stored | metrics), version=model_version)

    for live_metrics, metrics, expected in (
        ({"keeps_directions": True}, {"reversal_decision_rate": 0.01, "refused_share": 0.01}, []),
        ({"keeps_directions": False}, {"reversal_decision_rate": 0.3}, []),
        ({}, {"reversal_decision_rate": 0.3}, []),
        ({}, {"refused_share": 0.011}, ["refuses_training_rows"]),
        ({"keeps_directions": True}, {"reversal_decision_rate": 0.011}, ["reverses_directions"]),
    ):
        replace_metrics(1, **live_metrics)
        replace_metrics(version, **metrics)
        assert list_failures(admin.get(f"{ADMIN}/models/{version}/assessment").json()) == expected
    path = f"{ADMIN}/models/{version}/promote"
    assert admin.post(path).json()["code"] == "promotion_refused"
    assert admin.post(path, json={"force": True, "reason": "Accepted."}).json()["forced"]

import csv
import io
import random

import numpy as np
import pytest

from app.errors import Conflict
from app.schema.spreadsheet import format_csv_rows
from app.services.audit import AuditFilters, list_audit_entries
from app.services.evaluation import holdout
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.holdout import load_holdout_predictions
from app.services.evaluation.promotion import promote_version
from app.services.evaluation.shadow import run_shadow_comparison
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.privacy.data_requests import purge_records
from app.services.privacy.schemas import PrivacyRequestOptions
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import SPEC, loans_csv
from app.statistics.chance_gate import find_chance_gate_failures
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT, train_on_csv


def simulate_loans(row_count, seed):
    return list(csv.DictReader(io.StringIO(loans_csv(row_count, seed).decode())))


def format_csv(rows):
    return format_csv_rows([list(rows[0]), *(list(row.values()) for row in rows)]).encode()


def shuffle_columns(rows, *names):
    for name in names:
        values = random.Random(name).sample([row[name] for row in rows], len(rows))
        rows = [row | {name: value} for row, value in zip(rows, values, strict=True)]
    return rows


def list_failure_codes(assessment):
    return [failure["code"] for failure in assessment["refusals"]]


def test_shuffled_labels_need_force_to_go_live(sqlite_deployment):
    context, content = sqlite_deployment.context, format_csv(shuffle_columns(simulate_loans(1500, 2), "bad"))
    first_result = train_on_csv(sqlite_deployment, content, "other", spec=SPEC)
    assert (first_result["live"], list_failure_codes(first_result["assessment"])) == (
        None,
        ["no_better_than_chance"],
    )
    with pytest.raises(Conflict, match="chance"):
        promote_version(context, "other", 1, "admin")

    version = train_on_csv(sqlite_deployment, content, spec=SPEC)["champion"]
    with pytest.raises(Conflict, match="chance"):
        promote_version(context, PRODUCT, version, "admin")
    assert promote_version(context, PRODUCT, version, "admin", "A drill.")["forced"]
    detail = list_audit_entries(context, AuditFilters(product=PRODUCT))["entries"][0]["detail"]
    assert (detail["forced"], detail["gates_failed"][0]) == ("A drill.", "no_better_than_chance")


@pytest.mark.parametrize(
    ("test_auc", "half_width", "cv_auc", "chance_error", "expected_pass"),
    [
        (0.62, 0.10, 0.52, 0.023, False),  # a high test AUC by chance
        (0.70, 0.25, 0.82, 0.060, True),  # a small test set, but conclusive cross-validation
        (0.51, 0.03, 0.80, 0.007, False),  # concept drift in the latest loans
    ],
)
def test_chance_gate_combines_test_set_and_folds(test_auc, half_width, cv_auc, chance_error, expected_pass):
    metrics = {
        "auc": test_auc,
        "auc_low": test_auc - half_width,
        "auc_high": test_auc + half_width,
        "cv_auc": cv_auc,
    }
    assert (not find_chance_gate_failures(metrics | {"chance_error": chance_error})) == expected_pass


def test_worse_model_fails_on_new_loans(sqlite_deployment):
    weak_spec = SPEC.replace('monotone = "increasing"', 'role = "ignored"')
    for label in (
        "Disposable income (€ a month)",
        "Relationship with the bank",
        "Employment",
        "Repayment method",
    ):
        weak_spec = weak_spec.replace(f'label = "{label}"', 'role = "ignored"')
    result = train_on_csv(sqlite_deployment, loans_csv(6000, seed=3), spec=weak_spec)
    comparison = result["assessment"]["comparison"]
    assert (comparison["basis"], comparison["loans"]) == ("same_loans", result["test_rows"])
    assert list_failure_codes(result["assessment"]) == ["worse_than_live"]


def test_comparison_excludes_live_training_loans(sqlite_deployment):
    # Version 2 was trained on the live model's file.
    comparison = assess_candidate(sqlite_deployment.context, PRODUCT, 2)["comparison"]
    held_out_count = len(load_holdout_predictions(sqlite_deployment.context, PRODUCT, 1).bad)
    assert (comparison["basis"], comparison["loans"]) == ("same_loans", held_out_count)

    new_loans = [loan | {"loan_id": f"new-{index}"} for index, loan in enumerate(simulate_loans(2000, 4))]
    result = train_on_csv(sqlite_deployment, format_csv(simulate_loans(3000, 1) + new_loans), spec=SPEC)
    rows = load_holdout_predictions(sqlite_deployment.context, PRODUCT, result["champion"]).test_rows
    is_held_out = np.isin(rows, load_holdout_predictions(sqlite_deployment.context, PRODUCT, 1).test_rows)
    assert result["assessment"]["comparison"]["loans"] == ((rows >= 3000) | is_held_out).sum() < len(rows)


def test_comparison_follows_live_version(sqlite_deployment, monkeypatch):
    context = sqlite_deployment.context
    result = train_on_csv(sqlite_deployment, loans_csv(2000, seed=5), spec=SPEC)
    with monkeypatch.context() as patch:
        patch.delattr(holdout, "load_run")  # against the model that was live in training, no loan is read
        assert assess_candidate(context, PRODUCT, result["champion"]) == result["assessment"]
    promote_version(context, PRODUCT, 2, "admin", "To change the live model.")
    before, after = (
        result["assessment"]["comparison"],
        assess_candidate(context, PRODUCT, result["champion"])["comparison"],
    )
    assert (after["loans"], after["candidate_auc"]) == (before["loans"], before["candidate_auc"])
    assert after["p_value"] != before["p_value"]
    sibling = assess_candidate(context, PRODUCT, 3)["comparison"]  # of the live model's own run
    assert (sibling["basis"], sibling["loans"]) == (
        "same_loans",
        len(load_holdout_predictions(context, PRODUCT, 3).bad),
    )


def test_unsent_required_field_blocks_promotion(sqlite_deployment):
    context = sqlite_deployment.context
    extended_loans = [loan | {"enquiries": index % 7} for index, loan in enumerate(simulate_loans(2000, 6))]
    result = train_on_csv(sqlite_deployment, format_csv(extended_loans), spec=SPEC)
    assert list_failure_codes(result["assessment"]) == ["field_not_sent"]
    seed_decisions(context, PRODUCT, 120, days=0)
    with pytest.raises(Conflict, match="requires enquiries, which 120 of the latest 120"):
        promote_version(context, PRODUCT, result["champion"], "admin")


def test_drop_loans_realigns_predictions(sqlite_deployment):
    predictions = load_holdout_predictions(sqlite_deployment.context, PRODUCT, 1)
    erased_rows = [0, 5, *predictions.test_rows[[3, 10]].tolist()]
    remaining, retained_indices = (
        predictions.drop_loans(erased_rows),
        np.delete(np.arange(len(predictions.bad)), [3, 10]),
    )
    assert np.array_equal(
        np.delete(np.arange(3000), erased_rows)[remaining.test_rows], predictions.test_rows[retained_indices]
    )
    assert np.array_equal(
        remaining.test_log_odds["logit"], predictions.test_log_odds["logit"][retained_indices]
    )


def test_purged_product_can_be_retrained_and_assessed(sqlite_deployment):
    context = sqlite_deployment.context
    decisions = seed_decisions(context, PRODUCT, 600, days=5)
    outcomes = [Outcome(application_id=application_id, bad=bad) for application_id, _, bad in decisions]
    record_outcomes(context, PRODUCT, outcomes, "test")
    purge_records(
        context, 1, PrivacyRequestOptions("admin", reason="A drill.", override_retention=True, dry_run=False)
    )
    lvq_assessment = assess_candidate(context, PRODUCT, 2)
    assert set(list_failure_codes(lvq_assessment)) <= {"reverses_directions"}
    assert run_shadow_comparison(context, PRODUCT, 2)["performance"]["loans"] == 600
    order = TrainingOrder(product=PRODUCT, families=("logit",))
    assert train_product(context, order, None, None, "test")["rows"] == 600
    retrained = train_on_csv(sqlite_deployment, loans_csv(3000, seed=1), spec=SPEC)  # the live model's file
    assert retrained["assessment"]["comparison"]["basis"] == "cross_validation"


def test_shadow_run_is_read_only_and_paired(deployment):
    context = deployment.context
    decisions = seed_decisions(context, PRODUCT, 800, days=2)
    record_outcomes(
        context,
        PRODUCT,
        [Outcome(application_id=application_id, bad=bad) for application_id, _, bad in decisions],
        "test",
    )
    logged_responses = deployment.execute_sql("SELECT reply FROM decisions ORDER BY id")
    live_result, candidate_result = (
        run_shadow_comparison(context, PRODUCT, 1),
        run_shadow_comparison(context, PRODUCT, 3),
    )
    assert (live_result["agreement"], live_result["performance"]["difference"]) == (
        1,
        pytest.approx(0, abs=1e-5),
    )
    assert 0 < candidate_result["swaps"] == round(800 * (1 - candidate_result["agreement"]))
    assert (candidate_result["performance"]["loans"], candidate_result["performance"]["live_auc"]) == (
        800,
        live_result["performance"]["live_auc"],
    )
    assert deployment.execute_sql("SELECT reply FROM decisions ORDER BY id") == logged_responses
    rates = assess_candidate(context, PRODUCT, 3)["approval_rate"]
    assert [rates["live"], rates["candidate"]] == list(candidate_result["approval_rate"].values())


def test_cli_compare_and_shadow_use_logged_applications(sqlite_deployment):
    seed_decisions(sqlite_deployment.context, PRODUCT, 100, days=0)
    # The candidate is a scorecard, so it passes the reversal gate.
    train_on_csv(sqlite_deployment, loans_csv(3000, seed=1), spec=SPEC)
    assert (
        "of the latest 100 applications" in sqlite_deployment.run_cli("compare", "--product", PRODUCT).stdout
    )
    assert (
        "of 100 applications would change" in sqlite_deployment.run_cli("shadow", "--product", PRODUCT).stdout
    )

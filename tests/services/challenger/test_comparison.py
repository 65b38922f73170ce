from datetime import timedelta

import numpy as np
import pytest

from app.clock import get_current_time
from app.scoring.decision_engine import APPROVE, REFER, REJECT
from app.services.challenger import extracts
from app.services.challenger.applications import ChallengeApplications, ChallengeLoans
from app.services.challenger.comparison import build_challenge_report
from app.services.challenger.metrics import OutcomeTerms, compare_arms
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.statistics.vintages import NEVER, LoanArrears, compute_arrears_curve
from app.storage.decisions import DecisionKeyRow
from app.storage.loan_arrays import IMMATURE
from app.storage.privacy import delete_decisions
from benchmarks.log_seeding import seed_decisions
from tests.support.challenges import start_challenger
from tests.support.fixtures import PRODUCT

FIRST_DAY = 739_000


def simulate_challenge(rng, application_count, share, risk_ratio=1.0):
    """Return a function from the days since the start to what is known by then.

    Borrowers apply repeatedly and their loans fail together. Officers settle referrals and override decisions.
    """
    borrower_count = application_count // 2
    borrowers = np.unique(rng.integers(borrower_count, size=application_count), return_inverse=True)[1]
    is_challenger = (rng.random(borrower_count) < share)[borrowers]
    pd, draws = rng.beta(1.2, 9, borrower_count)[borrowers], rng.random(borrower_count)[borrowers]
    decision = np.select([pd < 0.14, pd < 0.18], [APPROVE, REFER], REJECT)
    is_approved = rng.random(application_count) < np.array([0.96, 0.5, 0.12])[decision]
    is_loan = is_approved & (rng.random(application_count) < 0.9)
    pd = pd * np.where(is_challenger, risk_ratio, 1)
    month_30 = np.where(draws < 1.5 * pd, rng.integers(1, 10, borrower_count)[borrowers], NEVER)
    day = FIRST_DAY + rng.integers(360, size=application_count)

    def observe(elapsed_days):
        rows = np.flatnonzero(day < FIRST_DAY + elapsed_days)
        age = np.maximum(0, (FIRST_DAY + elapsed_days - 20 - day[rows]) // 31)  # reports arrive 20 days late
        has_outcome = is_loan[rows] & (age > 0)
        applications = ChallengeApplications(
            np.unique(borrowers[rows], return_inverse=True)[1],
            is_challenger[rows],
            day[rows],
            decision[rows],
            np.where(is_approved[rows], APPROVE, REJECT),
            has_outcome,
            np.zeros(len(rows), np.bool_),
        )
        rows, age = rows[has_outcome], age[has_outcome]
        months = np.where(month_30[rows] <= age, month_30[rows], NEVER)
        arrears = LoanArrears(
            months, np.full(len(rows), NEVER), (2 << age) - 2, np.zeros(len(rows), np.bool_)
        )
        labels = np.where(age >= 12, draws[rows] < pd[rows], IMMATURE)
        loans = ChallengeLoans(np.flatnonzero(has_outcome), labels, arrears)
        return applications, loans, OutcomeTerms(FIRST_DAY + elapsed_days, 12, 5.0)

    return observe


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_identical_arms_rarely_differ_over_repeated_readings(share):
    rng, run_count = np.random.default_rng(1), 100
    different_count = 0
    for _ in range(run_count):
        observe = simulate_challenge(rng, 4000, share)
        different_count += any(
            compare_arms(*observe(days))["verdict"] != "too_early" for days in range(60, 800, 60)
        )
    assert different_count <= 0.05 * run_count


def test_worse_arm_is_found_early_and_loses_on_profit():
    rng = np.random.default_rng(2)
    early_count = final_count = 0
    for _ in range(20):
        observe = simulate_challenge(rng, 40_000, 0.2, risk_ratio=2)
        early_count += "higher early arrears" in compare_arms(*observe(300))["summary"]
        final_count += compare_arms(*observe(780))["verdict"] == "champion_better"
    assert min(early_count, final_count) >= 18


def test_young_challenge_has_no_outcome_metrics():
    comparison = compare_arms(*simulate_challenge(np.random.default_rng(3), 20_000, 0.5, 3)(80))
    assert comparison["verdict"] == "too_early"
    assert [metric["low"] is None for metric in comparison["metrics"]] == [False] + [True] * 7


def test_arrears_per_loan_equal_vintage_curve():
    applications, loans, terms = simulate_challenge(np.random.default_rng(4), 4000, 0.5)(780)
    curve = compute_arrears_curve(loans.arrears.select(applications.is_challenger[loans.application]), 6)
    for metric in compare_arms(applications, loans, terms)["metrics"]:
        if metric["metric"] == "ever_30_per_loan":
            month = metric["months_on_book"]
            observed_count = curve.observed_30[month]
            assert metric["challenger"] == {
                "value": curve.ever_30[month] / observed_count,
                "observed": observed_count,
            }


def assert_equals_sql(deployment):
    comparison = build_challenge_report(deployment.context, PRODUCT)["comparison"]
    rows = deployment.execute_sql("""
        SELECT count(*), count(CASE WHEN final_decision = 'approve' THEN 1 END), count(outcome),
            count(CASE WHEN bad THEN 1 END),
            count(CASE WHEN decision <> final_decision AND decision <> 'refer' THEN 1 END)
        FROM decisions_flat WHERE superseded_by IS NULL GROUP BY policy_version ORDER BY policy_version
    """)
    for arm, (count, approved, loans, bads, overridden) in zip(("champion", "challenger"), rows, strict=True):
        assert comparison[arm]["overridden"] == overridden
        values = {metric["metric"]: metric[arm]["value"] for metric in comparison["metrics"]}
        assert values == pytest.approx(
            {
                "approval_rate": approved / count,
                "ever_30_per_application": bads / count,
                "ever_30_per_loan": bads / loans,
                "bad_rate": bads / loans,
                "bads_per_application": bads / count,
                "profit": (loans - bads - 5 * bads) / count,
            }
        )


def test_comparison_equals_sql_after_corrections_reviews_and_erasure(deployment, monkeypatch):
    monkeypatch.setattr(extracts, "EXTRACT_SIZE", 100)
    context, now = deployment.context, get_current_time()
    start_challenger(context, policy="[cutoff]\nscore = 560", days_ago=600)
    seed_decisions(context, PRODUCT, 350, days=1, until=now - timedelta(days=500))
    extracts.extend_extracts(context)
    assert deployment.count_rows("challenge_extracts") == 3
    seed_decisions(context, PRODUCT, 40, days=0, until=now - timedelta(days=499), seed=1)  # corrections
    seed_decisions(
        context, PRODUCT, 30, days=0, until=now - timedelta(days=500.7), prefix="L"
    )  # committed late
    standing_sql = (
        "SELECT decision_id, application_id, final_decision FROM decisions_flat WHERE superseded_by IS NULL"
    )
    for decision_id, _, decision in deployment.execute_sql(standing_sql)[::30]:
        review = Review(decision="reject" if decision == "approve" else "approve", reason="Documents.")
        review_decision(context, decision_id, review, "officer")
    loan_ids = [row[1] for row in deployment.execute_sql(standing_sql) if row[2] == "approve"]
    outcomes = [
        Outcome(
            application_id=loan_id,
            days_past_due=120 * (index % 9 == 0),
            as_of=now.date() - timedelta(days=age),
        )
        for index, loan_id in enumerate(loan_ids)
        for age in (400, 1)
    ]
    record_outcomes(context, PRODUCT, outcomes, "analyst")
    assert_equals_sql(deployment)

    extract_count = deployment.count_rows("challenge_extracts")
    (key,) = deployment.execute_sql(
        "SELECT id, product, application_id FROM decisions WHERE application_id = 'A-0000150'"
    )
    with context.database.write() as connection:
        delete_decisions(connection, [DecisionKeyRow(*key)])
    assert deployment.count_rows("challenge_extracts") == extract_count - 1
    assert_equals_sql(deployment)


def test_backlog_is_extracted_in_a_subprocess(sqlite_deployment, monkeypatch):
    monkeypatch.setattr(extracts, "_MAX_IN_PROCESS_EXTRACTS", 0)
    context = sqlite_deployment.context
    start_challenger(context, version=2, days_ago=2)
    seed_decisions(context, PRODUCT, 50, days=1)
    comparison = build_challenge_report(context, PRODUCT)["comparison"]
    assert comparison["champion"]["applications"] + comparison["challenger"]["applications"] == 50

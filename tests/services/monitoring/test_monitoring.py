import csv
import json
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from app.clock import get_current_time
from app.schema.spreadsheet import format_csv_rows
from app.services.evaluation.promotion import promote_version
from app.services.monitoring.daily_aggregates import update_daily_aggregates
from app.services.monitoring.gauges import MonitoringGauges
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringPeriod
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.registry.loading import load_decision_engine
from app.simulation.portfolio import generate_applications
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import DATABASES, PRODUCT, train_on_csv
from tests.support.monitoring_periods import SimulatedPopulation


@pytest.fixture(scope="module", params=DATABASES)
def seeded_deployment(request, create_deployment):
    """Seed 90 days of decisions without drift, and an outcome per approval."""
    with create_deployment(request.param) as deployment:
        decisions = seed_decisions(deployment.context, PRODUCT, 3000, days=90)
        outcomes = [
            Outcome(application_id=application_id, bad=bad)
            for application_id, approved, bad in decisions
            if approved
        ]
        record_outcomes(deployment.context, PRODUCT, outcomes, "test")
        yield deployment


def build_full_report(deployment):
    return build_monitoring_report(
        deployment.context, PRODUCT, MonitoringPeriod(since=get_current_time().date() - timedelta(days=100))
    )


def test_report_matches_independent_counts(seeded_deployment):
    rows, report = (
        seeded_deployment.execute_sql("SELECT * FROM decisions_flat"),
        build_full_report(seeded_deployment),
    )
    applications = [
        row.application if isinstance(row.application, dict) else json.loads(row.application) for row in rows
    ]
    approved = np.array([row.decision == "approve" for row in rows])
    assert (report["status"], report["decisions"], report["approval_rate"]) == ("ok", 3000, approved.mean())
    assert sum(day["decisions"] for day in report["daily"]) == 3000 and len(report["daily"]) in (90, 91)
    reasons = Counter(row.reason_1_code for row in rows if row.reason_1_code)
    assert {reason["code"]: reason["decisions"] for reason in report["reasons"]} == reasons

    for field in report["fields"]:
        assert field["missing"] == np.mean(
            [application[field["field"]] is None for application in applications]
        )
    groups = {
        field["field"]: {group["group"]: group for group in field["groups"]} for field in report["groups"]
    }
    for gender, group in groups["gender"].items():
        assert (
            group["approval_rate"]
            == approved[[application["gender"] == gender for application in applications]].mean()
        )
    assert groups["age"]["62 or more"]["applicants"] == sum(
        application["age"] >= 62 for application in applications
    )
    assert max(group["ratio"] for group in groups["gender"].values()) == 1

    bad, pd = np.array([(row.bad, row.pd) for row in rows if row.outcome]).T
    performance = report["performance"]
    assert performance["auc"] == pytest.approx(roc_auc_score(bad, pd), abs=2e-4)
    assert (performance["predicted"], performance["observed"]) == pytest.approx(
        (pd.mean(), bad.mean()), abs=1e-5
    )
    months = Counter(str(row.decided_at)[:7] for row in rows if row.outcome)
    assert {month["month"]: month["loans"] for month in performance["by_month"]} == months
    assert sum(band["loans"] for band in performance["bands"]) == len(bad)
    json.dumps(report, allow_nan=False)


def test_expected_auc_uses_training_loans_of_same_risk(seeded_deployment):
    (version_metrics,) = build_full_report(seeded_deployment)["performance"]["by_version"]
    unrestricted = json.loads(
        seeded_deployment.execute_sql("SELECT CAST(metrics AS text) FROM models WHERE version = 1")[0][0]
    )
    assert (
        version_metrics["auc_low"]
        < version_metrics["training_auc"]
        < version_metrics["auc_high"]
        < unrestricted["cv_auc"]
    )


def test_default_period_limits_drift_but_not_performance(seeded_deployment):
    report, day = (
        build_monitoring_report(seeded_deployment.context, PRODUCT),
        get_current_time().date() - timedelta(days=60),
    )
    assert 950 < report["decisions"] < 1050
    assert report["performance"]["loans"] == seeded_deployment.count_rows("outcomes")
    one_day = build_monitoring_report(
        seeded_deployment.context, PRODUCT, MonitoringPeriod(since=day, until=day)
    )
    assert (one_day["status"], one_day["score_psi"]) == ("too_few", None)
    assert one_day["performance"]["loans"] == one_day["approved"]


def test_gauges_match_report(seeded_deployment):
    text, report = (
        MonitoringGauges(seeded_deployment.context).render_exposition().decode(),
        build_monitoring_report(seeded_deployment.context, PRODUCT),
    )
    assert f'lendscore_score_psi{{product="{PRODUCT}"}} {report["score_psi"]}' in text
    assert f'lendscore_auc{{product="{PRODUCT}"}} {report["performance"]["auc"]}' in text


def test_aggregates_follow_late_backdated_and_erased_decisions(deployment):
    context, yesterday = deployment.context, get_current_time() - timedelta(days=1)

    def assert_aggregates_match_log():
        update_daily_aggregates(context)
        report = build_full_report(deployment)
        deployment.execute_sql("DELETE FROM daily_counts")
        assert report == build_full_report(deployment)
        assert (
            report["decisions"]
            == deployment.execute_sql("SELECT count(*) FROM decisions WHERE NOT test")[0][0]
        )

    seed_decisions(context, PRODUCT, 100, days=3, until=yesterday)
    deployment.execute_sql("UPDATE decisions SET test = true WHERE application_id < 'A-0000010'")
    assert_aggregates_match_log()
    seed_decisions(context, PRODUCT, 60, days=6, seed=1, prefix="late")
    assert_aggregates_match_log()
    deployment.execute_sql("DELETE FROM decisions WHERE application_id LIKE '%7'")
    assert_aggregates_match_log()
    deployment.execute_sql("DELETE FROM decisions")
    update_daily_aggregates(context)
    assert deployment.count_rows("daily_counts") == 0


def test_cached_report_follows_outcomes_from_other_process(deployment):
    context, analyst = deployment.context, deployment.start_server("--no-worker").get_client("analyst")
    ids = [application_id for application_id, _, _ in seed_decisions(context, PRODUCT, 10, days=0)]

    def get_loan_and_bad_counts():
        performance = analyst.get(f"/products/{PRODUCT}/monitoring").json()["performance"]
        return performance and (performance["loans"], performance["bads"])

    assert get_loan_and_bad_counts() is None
    record_outcomes(
        context,
        PRODUCT,
        [Outcome(application_id=application_id, bad=False) for application_id in ids],
        "test",
    )
    assert get_loan_and_bad_counts() == (10, 0)
    record_outcomes(context, PRODUCT, [Outcome(application_id=ids[0], bad=True)], "test")
    assert get_loan_and_bad_counts() == (10, 1)
    deployment.run_cli(
        "records", "erase", "--borrower=A-B0000000", "--override-retention", "--reason=Asked for."
    )
    assert get_loan_and_bad_counts() == (9, 0)


def test_version_is_compared_with_its_training_sample(sqlite_deployment):
    context = sqlite_deployment.context
    seed_decisions(context, PRODUCT, 300, days=1, shift={"debt_to_income": 1})
    promote_version(context, PRODUCT, 2, "test", "To have two versions in the log.")
    seed_decisions(context, PRODUCT, 200, days=0, seed=1, prefix="B")
    live, earlier = (
        build_monitoring_report(context, PRODUCT),
        build_monitoring_report(context, PRODUCT, MonitoringPeriod(version=1)),
    )
    assert (live["status"], live["decisions"], live["compared"]) == ("ok", 500, 200)
    assert (earlier["compared"], earlier["alerts"][0]["field"]) == (300, "debt_to_income")
    assert earlier["alerts"][0]["text"].startswith("Debt to income (%) has moved")


def test_uncorrelated_outcomes_raise_ranking_alert(sqlite_deployment):
    decisions = seed_decisions(sqlite_deployment.context, PRODUCT, 1000, days=0)
    outcomes = [
        Outcome(application_id=application_id, bad=i % 6 == 0)
        for i, (application_id, _, _) in enumerate(decisions)
    ]
    record_outcomes(sqlite_deployment.context, PRODUCT, outcomes, "test")
    assert {
        alert["kind"] for alert in build_monitoring_report(sqlite_deployment.context, PRODUCT)["alerts"]
    } == {
        "ranking",
        "calibration",
    }


@pytest.fixture(scope="module")
def trained_deployment(create_deployment):
    with create_deployment() as deployment:
        yield deployment


@pytest.fixture(scope="module")
def engine(trained_deployment):
    return load_decision_engine(trained_deployment.context, PRODUCT)


def test_stable_population_rarely_alerts(engine):
    stable_population = SimulatedPopulation(engine, generate_applications(20_000, seed=2)[0])
    for decisions in (100, 10_000):
        assert sum(bool(stable_population.sample_alerts(decisions)) for _ in range(200)) <= 10


@pytest.mark.parametrize("name", ["loan_amount", "disposable_income", "term_months", "age"])
def test_one_sigma_shift_alerts_at_500_decisions(engine, name):
    shifted_population = SimulatedPopulation(engine, generate_applications(3000, seed=3, shift={name: 1})[0])
    assert all(name in shifted_population.sample_alerts(500) for _ in range(20))


def test_omitted_protected_field_is_not_drift(engine):
    applications = [application | {"gender": None} for application in generate_applications(3000, seed=4)[0]]
    assert SimulatedPopulation(engine, applications).sample_alerts(2000) == []


def test_held_out_half_of_public_data_is_not_drift(trained_deployment, public_data_directory):
    header, *rows = (public_data_directory / "clean" / "german.csv").read_text().splitlines()
    options = {"target": "bad", "bad": ["1"]}
    train_on_csv(
        trained_deployment,
        "\n".join([header, *rows[::2]]).encode(),
        "german",
        options=options,
        families=("mlp",),
    )
    applications = [
        {name: value for name, value in loan.items() if name != "bad"}
        for loan in csv.DictReader([header, *rows[1::2]])
    ]
    assert (
        SimulatedPopulation(
            load_decision_engine(trained_deployment.context, "german"), applications
        ).sample_alerts(200)
        == []
    )


def generate_coarse_loans(row_count, seed):
    rng = np.random.default_rng(seed)
    tenure, owner = rng.integers(3, size=row_count), rng.integers(2, size=row_count)
    town = rng.zipf(1.3, row_count) % 5000
    bad = rng.random(row_count) < 0.05 + 0.1 * tenure + 0.15 * owner
    columns = (
        [f"t{level}" for level in tenure],
        [f"o{level}" for level in owner],
        [f"town{level}" for level in town],
        bad.astype(int),
    )
    return [
        dict(zip(("tenure", "owner", "town", "bad"), row, strict=True)) for row in zip(*columns, strict=True)
    ]


@pytest.mark.parametrize("fields", [("tenure", "owner"), ("tenure", "owner", "town")])
def test_coarse_scores_and_new_levels_are_not_drift(trained_deployment, fields):
    names, product = (*fields, "bad"), f"coarse-{len(fields)}"
    content = format_csv_rows(
        [names, *([loan[name] for name in names] for loan in generate_coarse_loans(1500, 0))]
    )
    train_on_csv(trained_deployment, content.encode(), product, options={"target": "bad", "bad": ["1"]})
    applications = [{name: loan[name] for name in fields} for loan in generate_coarse_loans(5000, 1)]
    engine = load_decision_engine(trained_deployment.context, product)
    assert len(engine.model.schema.feature_indices) == len(fields)
    assert SimulatedPopulation(engine, applications).sample_alerts(5000) == []


def test_invalid_period_or_product_is_rejected(server):
    analyst = server.get_client("analyst")
    reversed_period = analyst.get(f"/products/{PRODUCT}/monitoring?since=2026-02-01&until=2026-01-01")
    assert (reversed_period.status_code, "since" in reversed_period.json()["detail"]) == (422, True)
    assert analyst.get("/products/absent/monitoring").json()["code"] == "unknown_product"
    assert analyst.get(f"/products/{PRODUCT}/monitoring?version=99").json()["code"] == "unknown_version"
    assert server.get_client("scorer").get(f"/products/{PRODUCT}/monitoring").status_code == 403

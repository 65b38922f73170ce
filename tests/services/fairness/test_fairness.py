"""The fairness report, on logged decisions and on training loans."""

from collections import Counter
from datetime import date, timedelta

import numpy as np
import pytest

from app.clock import get_current_time
from app.console.monthly_pack import render_monthly_pack
from app.schema.spreadsheet import format_csv_rows
from app.services.challenger.lifecycle import start_challenge
from app.services.challenger.schemas import ChallengeRequest
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.evaluation.policy_changes import set_policy
from app.services.fairness import report as fairness_report
from app.services.fairness.report import build_fairness_report
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringPeriod
from app.storage import decision_samples
from tests.console.client import ConsoleClient
from tests.support.fixtures import DATABASES, PRODUCT, train_on_csv

POLICY = """
[inputs]
ethnicity = { type = "category", levels = ["a", "b", "small", "tiny"], protected_as = "race", label = "<i>Ethnicity" }
born = { type = "date", protected_as = "age" }
disabled = { type = "boolean", protected_as = "disability" }
sex_code = { type = "number", protected_as = "sex" }
[sources]
ethnicity = "survey.ethnicity"
[cutoff]
score = 545
[review]
below = 10
"""


def build_request(index, application):
    ethnicity = "a" if application["bank_relationship"] == "account holder" else "b"
    ethnicity = "tiny" if index < 3 else "small" if index < 23 else ethnicity
    born = get_current_time().date() - timedelta(days=365 * (30, 70)[index % 2])
    inputs = {"survey": {"ethnicity": ethnicity}, "born": born.isoformat()}
    inputs |= {"disabled": index % 3 == 0, "sex_code": 1 + index % 2}
    return {"application_id": f"A{index}", "application": application | inputs}


@pytest.fixture(scope="module", params=DATABASES)
def logged(request, create_deployment, applicants):
    """600 standing decisions, some of them reviewed twice, beside replaced decisions and tests."""
    with create_deployment(request.param) as deployment:
        set_policy(deployment.context, PRODUCT, POLICY, "test")
        deployment.server = deployment.start_server("--no-worker")
        requests = [build_request(*entry) for entry in enumerate(applicants)]
        deployment.server.score_batch([requests[0] | {"application_id": f"A{index}"} for index in range(50)])
        responses = deployment.server.score_batch(requests)
        deployment.server.score_batch([request | {"test": True} for request in requests[:40]])
        deployment.expected = Counter()
        for index, (request, response) in enumerate(zip(requests, responses, strict=True)):
            final_decision = response["decision"]
            for _ in range(1 + (index % 75 == 0) if index % 25 == 0 else 0):
                decision = "reject" if final_decision == "approve" else "approve"
                review = Review(decision=decision, reason="Checked by an officer.")
                review_decision(deployment.context, response["decision_id"], review, "officer")
                final_decision = decision
            group = request["application"]["survey"]["ethnicity"]
            deployment.expected[group, "applicants"] += 1
            deployment.expected[group, "automatic"] += response["decision"] == "approve"
            deployment.expected[group, "final"] += final_decision == "approve"
            deployment.expected[group, "pending"] += final_decision == "refer"
        deployment.report = deployment.server.get_client().get(f"/products/{PRODUCT}/fairness").json()
        yield deployment


def get_groups(report, field_name):
    (field,) = (field for field in report["groups"] if field["field"] == field_name)
    return {row["group"]: row for row in field["groups"]}


def test_counts_cover_standing_decisions_and_latest_reviews(logged):
    groups, expected = get_groups(logged.report, "ethnicity"), logged.expected
    assert (logged.report["decisions"], logged.report["sample_share"]) == (600, 1)
    assert expected["a", "automatic"] != expected["a", "final"]
    for name in ("a", "b", "small"):
        row = groups[name]
        counts = row["applicants"], row["automatic"]["approved"], row["final"]["approved"], row["pending"]
        assert counts == tuple(expected[name, key] for key in ("applicants", "automatic", "final", "pending"))
    final, reference = groups["b"]["final"], groups["a"]["final"]
    assert final["ratio"] == pytest.approx(final["approval_rate"] / reference["approval_rate"])
    assert final["ratio_low"] < final["ratio"] < final["ratio_high"] < 0.8
    assert (reference["finding"], final["finding"]) == ("reference", "adverse")


def test_small_groups_are_unjudged_or_withheld(logged):
    groups = get_groups(logged.report, "ethnicity")
    assert (groups["small"]["final"]["finding"], groups["small"]["final"]["ratio"]) == ("too_small", None)
    assert {key: value for key, value in groups["tiny"].items() if value is not None} == {
        "group": "tiny",
        "withheld": True,
    }


def test_inputs_of_each_type_are_grouped(logged):
    sizes = {
        name: {group: row["applicants"] for group, row in get_groups(logged.report, name).items()}
        for name in ("born", "disabled", "sex_code")
    }
    assert sizes == {
        "born": {"25 to 34": 300, "62 and over": 300},
        "disabled": {"no": 400, "yes": 200},
        "sex_code": {"1": 300, "2": 300},
    }


def test_proxy_of_monitored_input_is_first(logged):
    proxies = logged.report["proxies"]
    assert (proxies[0]["field"], proxies[0]["protected_field"]) == ("bank_relationship", "ethnicity")
    assert {proxy["protected_field"] for proxy in proxies}.isdisjoint(
        {"born", "disabled", "sex_code", "gender"}
    )


def test_sample_is_stated_and_independent_of_batch_size(logged, monkeypatch):
    monkeypatch.setattr(fairness_report, "MAX_SAMPLE_SIZE", 345)
    report = build_fairness_report(logged.context, PRODUCT)
    assert report["sample_share"] == 0.5
    assert 280 < report["decisions"] < 320
    assert any("random sample" in note for note in report["notes"])
    assert 120 < get_groups(report, "sex_code")["1"]["applicants"] < 180  # it alternates within a batch
    arguments = logged.context.database, PRODUCT, date(2000, 1, 1), get_current_time().date(), 345
    expected_sample = decision_samples.sample_decision_ids(*arguments)
    monkeypatch.setattr(decision_samples, "_ID_BATCH_SIZE", 230)
    assert decision_samples.sample_decision_ids(*arguments) == expected_sample


@pytest.mark.parametrize("page", ["fairness", "monitoring/pack.html"])
def test_page_states_findings_and_escapes_labels(logged, page):
    with ConsoleClient(logged.server) as console:
        console.sign_in(logged.keys["analyst"])
        text = console.get(f"/console/{page}").text
        empty_period_text = console.get(f"/console/{page}?until=2001-01-01").text
        assert console.get(f"/console/{page}?since=soon").status_code < 500
    assert "&lt;i&gt;Ethnicity “b” has an approval ratio" in text
    assert "<i>" not in text
    assert "Withheld" in text
    assert "Too small to judge" in text
    assert "There are no decisions in this period." in empty_period_text


def test_pack_includes_challenge_that_started_by_period_end(logged):
    start_challenge(logged.context, PRODUCT, ChallengeRequest(version=2, share=0.2), "test", "For a test.")

    def render_pack(period):
        return render_monthly_pack(
            logged.context, build_monitoring_report(logged.context, PRODUCT, period), period
        )

    summary, _, sections = render_pack(MonitoringPeriod()).partition('id="volumes"')
    assert "Model 2, policy 2 decides 20.0% of applicants, against model 1, policy 2." in summary
    assert "Too early to tell" in sections
    assert "No challenger had started" in render_pack(MonitoringPeriod(until=date(2001, 1, 1)))


def test_without_decisions_training_loans_are_scanned(create_deployment):
    random = np.random.default_rng(0)
    is_minority, income = random.random(1500) < 0.3, random.normal(size=1500)
    area = np.where(random.random(1500) < 0.9, is_minority, ~is_minority) * 3 + random.integers(3, size=1500)
    bad = random.random(1500) < 1 / (1 + np.exp(2.5 + income - 0.4 * area))
    columns = {
        "income": (3000 + 500 * income).round().tolist(),
        "postcode": [f"N{code}" for code in area],
        "race": np.where(is_minority, "black", "white").tolist(),
        "bad": bad.astype(int).tolist(),
    }
    content = format_csv_rows([list(columns), *zip(*columns.values(), strict=True)]).encode()
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, content, spec='target = "bad"\nbad = ["1"]')
        client = deployment.start_server("--no-worker").get_client()
        report = client.get(f"/products/{PRODUCT}/fairness").json()
        assert deployment.run_cli_json("fairness", "--product", PRODUCT) == report
        model_report = client.get(f"/admin/products/{PRODUCT}/models/1/report").text
        text = deployment.run_cli("fairness", "--product", PRODUCT).stdout
    (proxy,) = report["proxies"]
    assert (proxy["field"], proxy["protected_field"], proxy["basis"]) == ("postcode", "race", "training")
    assert proxy["strength"] == pytest.approx(0.9, abs=0.03)
    assert (report["groups"], report["likely_proxies"][0]["kind"]) == ([], "a postcode")
    assert "Be ready to justify Postcode." in model_report
    for output in (model_report, text):
        assert f"{proxy['strength']:.2f}" in output
        assert "a postcode" in output

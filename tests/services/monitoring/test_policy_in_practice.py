import json
import random
from collections import Counter
from datetime import timedelta

import pytest

from app.clock import get_current_time
from app.errors import InvalidInput
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.demo.backdating import open_backdated_executor
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.promotion import promote_version
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringPeriod
from app.services.online_scoring.schemas import ScoreRequest, Submission
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from tests.console.client import ConsoleClient
from tests.support import full_policy
from tests.support.fixtures import DATABASES, train_on_csv

PRODUCT = "instalment"
AMOUNT_LIMITS = {f"above_{limit}": limit for limit in range(11_000, 13_500, 500)}
POLICY = (
    full_policy.POLICY
    + "".join(
        f'[[rules]]\ncode = "{code}"\naction = "reject"\nreason = "Over {limit}"\nwhen = "loan_amount > {limit}"\n'
        for code, limit in AMOUNT_LIMITS.items()
    )
    + '[[rules]]\ncode = "broker"\naction = "refer"\nreason = "Broker"\nwhen = "channel = \'broker\'"\n'
    + full_policy.OFFER
)
OVERRIDE_SQL = """
    SELECT CASE WHEN final_decision <> decision THEN reviewer END, decision,
        CASE WHEN final_decision <> decision THEN final_decision ELSE 'approve' END,
        count(*), count(outcome), count(CASE WHEN bad THEN 1 END)
    FROM decisions_flat
    WHERE NOT test AND superseded_by IS NULL
        AND (final_decision <> decision OR (decision = 'reject' AND outcome IS NOT NULL))
    GROUP BY 1, 2, 3
"""


def decide_applications(deployment, applications, **envelope):
    requests = [
        ScoreRequest(product=PRODUCT, application=application, application_id=f"A-{index}", **envelope)
        for index, application in enumerate(applications)
    ]
    with open_backdated_executor(deployment.context) as decide:
        responses = decide([Submission(request, "scorer", None) for request in requests], None)
    return [json.loads(response) for response in responses]


@pytest.fixture(scope="module", params=DATABASES)
def lender(request, create_deployment):
    """Decide 200 applications, review some, decide the first 20 again, and record outcomes."""
    rng, applications = random.Random(0), full_policy.generate_applications(200, seed=5)
    with create_deployment(request.param) as deployment:
        context = deployment.context
        train_on_csv(deployment, full_policy.simulate_loans_csv(1500), PRODUCT, spec=full_policy.SPEC)
        set_policy(context, PRODUCT, POLICY, "test")
        responses = decide_applications(deployment, applications)
        for application, response in zip(applications[:90], responses, strict=False):
            final_decision = response["decision"]
            for _ in range(0 if application["fraud_flag"] else rng.choice((0, 1, 1, 2))):
                final_decision = rng.choice(sorted({"approve", "reject"} - {final_decision}))
                review = Review(decision=final_decision, reason="Checked")
                review_decision(context, response["decision_id"], review, rng.choice(("first", "second")))
        responses += decide_applications(deployment, applications[:20])
        decide_applications(deployment, applications[:40], test=True)
        outcomes = [
            Outcome(application_id=f"A-{index}", bad=rng.random() < 0.3) for index in range(0, 200, 2)
        ]
        deployment.recording = record_outcomes(context, PRODUCT, outcomes, "test")
        deployment.decisions = list(zip(applications + applications[:20], responses, strict=True))
        yield deployment


def test_override_counts_equal_independent_sql(lender):
    expected = {tuple(row[:3]): row[3:] for row in lender.execute_sql(OVERRIDE_SQL)}
    overrides = build_monitoring_report(lender.context, PRODUCT)["overrides"]
    directions = {
        "to_approve": ("reject", "approve", "override_loans"),
        "to_reject": ("approve", "reject", None),
        "referrals_approved": ("refer", "approve", "referral_loans"),
        "referrals_rejected": ("refer", "reject", None),
    }
    for key, (decision, final_decision, loans_key) in directions.items():
        assert (
            overrides[key]
            == sum(row[0] for group, row in expected.items() if group[1:] == (decision, final_decision))
            > 0
        )
        for officer in overrides["by_officer"]:
            count, loan_count, bad_count = expected.get(
                (officer["officer"], decision, final_decision), (0, 0, 0)
            )
            assert officer[key] == count
            if loans_key:
                assert (officer[loans_key]["loans"], officer[loans_key]["bads"]) == (loan_count, bad_count)
    assert overrides["unreviewed"] == expected[None, "reject", "approve"][0]


def test_outcome_of_rejected_application_is_recorded_and_listed(lender):
    query = (
        "SELECT application_id FROM decisions_flat WHERE final_decision = 'reject' AND outcome IS NOT NULL"
    )
    assert lender.recording["rejected"] == sorted(row[0] for row in lender.execute_sql(query)) != []
    assert lender.recording["recorded"] == 100


def test_rule_hits_include_rules_beyond_shown_reasons(lender):
    report = build_monitoring_report(lender.context, PRODUCT)
    rules = {rule["code"]: rule for rule in report["rules"]}
    for code, limit in AMOUNT_LIMITS.items():
        assert rules[code]["fired"] == sum(
            application["loan_amount"] > limit for application, _ in lender.decisions
        )
    shown = Counter(reason["code"] for _, response in lender.decisions for reason in response["reasons"])
    assert shown["above_13000"] == 0 < rules["above_13000"]["fired"]
    channels = Counter(application["channel"] for application, _ in lender.decisions)
    assert (rules["broker"]["fired"], rules["broker"]["missing"]) == (channels["broker"], channels[None])
    assert rules["under_age"]["fired"] == 0
    assert (
        report["offers"]["made"] == sum(bool(response.get("offer")) for _, response in lender.decisions) > 0
    )


@pytest.mark.parametrize("field", ["channel", "housing"])
def test_segments_partition_report(lender, field):
    report = build_monitoring_report(lender.context, PRODUCT, MonitoringPeriod(by=field.upper()))
    segments = {segment["segment"]: segment for segment in report.pop("segments")}
    assert report == build_monitoring_report(lender.context, PRODUCT) | {"by": field}
    labels = [application[field] or "missing" for application, _ in lender.decisions]
    assert {label: segment["decisions"] for label, segment in segments.items()} == Counter(labels)
    assert {label: segment["outcomes"]["mature"] for label, segment in segments.items()} == Counter(
        labels[:200:2]
    )
    for get_count in (
        lambda body: body["overrides"]["to_approve"],
        lambda body: body["overrides"]["override_loans"]["bads"],
        lambda body: body["offers"]["made"],
        lambda body: sum(rule["fired"] for rule in body["rules"]),
    ):
        assert sum(map(get_count, segments.values())) == get_count(report)
    assert not any(alert["kind"] == "drift" for segment in segments.values() for alert in segment["alerts"])


def test_unknown_segment_field_lists_valid_fields(lender):
    with pytest.raises(InvalidInput, match=r"by: must be .*channel"):
        build_monitoring_report(lender.context, PRODUCT, MonitoringPeriod(by="other_payments"))


def test_bad_rate_by_bin_matches_loans_and_training(lender):
    fields = build_monitoring_report(lender.context, PRODUCT)["field_bad_rates"]
    (housing,) = [field for field in fields if field["field"] == "housing"]
    training_rows = [line.split(",") for line in full_policy.simulate_loans_csv(1500).decode().split()[1:]]
    loans = lender.execute_sql(
        "SELECT CAST(application AS text), bad FROM decisions_flat WHERE bad IS NOT NULL"
    )
    assert len(housing["bins"]) == 3
    for row in housing["bins"]:
        labels = [
            bool(bad) for application, bad in loans if json.loads(application)["housing"] == row["label"]
        ]
        training_labels = [int(cells[0]) for cells in training_rows if cells[-1] == row["label"]]
        assert (row["loans"], row["bads"]) == (len(labels), sum(labels))
        assert row["training"] == pytest.approx(sum(training_labels) / len(training_labels))


@pytest.mark.parametrize("lender", ["sqlite"], indirect=True)
def test_console_and_cli_show_segments(lender):
    with lender.run_server("--no-worker") as server, ConsoleClient(server) as console:
        response = server.get_client().get(f"/products/{PRODUCT}/monitoring?by=channel").raise_for_status()
        console.sign_in(lender.keys["analyst"])
        page = console.open_page(f"/console/monitoring?product={PRODUCT}&by=channel")
        segment_page = console.open_page(next(link for link in page.links if "segment=web" in link))
    assert len(response.json()["segments"]) == 4
    assert "came with an offer" in page.text and "cover only channel: web" in segment_page.text
    output = lender.run_cli("monitor", "--product", PRODUCT, "--by", "channel", "--bins").stdout
    assert "== channel: web" in output and "(no review)" in output and "above_13000" in output


def test_older_version_reports_state_version_and_period(sqlite_deployment):
    deployment, context = sqlite_deployment, sqlite_deployment.context
    rows = full_policy.simulate_loans_csv(1000).decode().split()
    train_on_csv(
        deployment, "\n".join(row.rpartition(",")[0] for row in rows).encode(), PRODUCT, spec=full_policy.SPEC
    )
    applications = full_policy.generate_applications(60, seed=5)
    decide_applications(
        deployment, [{name: row[name] for name in full_policy.MODEL_FIELDS[:-1]} for row in applications]
    )
    record_outcomes(
        context, PRODUCT, [Outcome(application_id=f"A-{i}", bad=i % 9 == 0) for i in range(60)], "test"
    )
    train_on_csv(deployment, "\n".join(rows).encode(), PRODUCT, spec=full_policy.SPEC)
    promote_version(context, PRODUCT, 2, "test", "To add a field.")
    rule = (
        '[[rules]]\ncode = "housing"\naction = "refer"\nreason = "Housing"\nwhen = "housing = \'parents\'"\n'
    )
    set_policy(context, PRODUCT, rule, "test")

    today = get_current_time().date()
    report = build_monitoring_report(context, PRODUCT, MonitoringPeriod(version=1, until=today))
    assert (report["compared"], report["since"]) == (60, str(today - timedelta(days=29)))
    assert report["outcome_period"] == {"since": None, "until": str(today)}
    assert (report["performance"]["since"], report["performance"]["until"]) == (str(today), str(today))
    with deployment.run_server("--no-worker") as server, ConsoleClient(server) as console:
        console.sign_in(deployment.keys["analyst"])
        text = console.open_page(f"/console/overview?product={PRODUCT}").text
    assert "Version 2 has made no decision" in text and "application was approved" not in text
    assert f"60 mature loans of version 1, decided {today} to {today}" in text

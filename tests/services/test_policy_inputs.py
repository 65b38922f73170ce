"""Policy inputs, nested applications and `today`, on every path that reads an application."""

import csv
import io
import json
from datetime import UTC, date, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from app.clock import get_current_time
from app.schema.spec import ReadOptions, Spec
from app.scoring.serialization import serialize_decisions
from app.services.decision_log.export import export_decisions
from app.services.decision_log.replay import read_logged_inputs, replay_decision
from app.services.decision_log.schemas import DecisionFilters
from app.services.demo.backdating import open_backdated_executor
from app.services.evaluation.backtest import compute_backtest
from app.services.evaluation.policy_changes import set_policy
from app.services.evaluation.schemas import BacktestRequest
from app.services.evaluation.shadow import compare_on_decision_log
from app.services.offline_scoring.data_frames import StoredModel
from app.services.offline_scoring.files import score_file
from app.services.online_scoring.schemas import build_single_submission
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.privacy.data_requests import erase_records, export_records
from app.services.privacy.schemas import DataSubject, PrivacyRequestOptions
from app.services.registry.live_products import LiveProductCache
from app.services.registry.loading import get_version_run, load_decision_engine
from app.services.registry.products import build_application_schema
from app.services.training.logged_data import load_logged_rejects, load_retraining_loans
from app.storage import decisions
from tests.intake.test_derived_fields import format_csv, generate_loans
from tests.support.fixtures import PRODUCT, train_on_csv

POLICY = """
grades = { A = 560, B = 0 }

[inputs]
fraud_flag = { type = "boolean", required = true }
job_start = { type = "date" }

[sources]
loan_amount = "loan.amount"
job_start = "applicants.0.job.start"

[[terms]]
apr = 9.5

[[rules]]
code = "new_job"
action = "reject"
reason = "Too short a time in your job"
when = "fraud_flag or months_between(job_start, today) < 6"
"""
FIRST_DAY = datetime(2024, 3, 1, 23, 59, 59, tzinfo=UTC)


def nest_application(application, job_start):
    nested = application | {"fraud_flag": False, "applicants": [{"job": {"start": job_start}, "name": "A"}]}
    nested["loan"] = {"amount": nested.pop("loan_amount"), "purpose_text": "x"}
    return nested


def decide_on_days(context, requests_by_time):
    responses = []
    with open_backdated_executor(context) as decide:
        for decided_at, requests in requests_by_time.items():
            submissions = [build_single_submission(request, "test", None) for request in requests]
            responses += map(json.loads, decide(submissions, decided_at))
    return responses


def build_requests(applicants, count):
    job_starts = [(date(2023, 6, 1) + timedelta(index % 200)).isoformat() for index in range(count)]
    return [{"application": nest_application(*pair)} for pair in zip(applicants, job_starts, strict=False)]


def list_reason_codes(response):
    return [reason["code"] for reason in response["reasons"]]


def test_decisions_that_use_today_replay_on_later_day(deployment, applicants):
    context, requests = deployment.context, build_requests(applicants, 500)
    set_policy(context, PRODUCT, POLICY, "test")
    responses = decide_on_days(context, {FIRST_DAY + timedelta(3 * day): requests for day in range(20)})
    rule_counts = np.reshape(
        ["new_job" in list_reason_codes(response) for response in responses], (20, 500)
    ).sum(1)
    assert (np.diff(rule_counts) < 0).all()

    engine, replayed = load_decision_engine(context, PRODUCT), {}
    for rows in decisions.iter_decisions(
        context.database, decisions.DecisionInputRow, decisions.DecisionQuery()
    ):
        matrix, history = read_logged_inputs(engine, rows)
        results = serialize_decisions(engine, engine.decide(matrix.values, history))
        replayed |= zip([row.id for row in rows], results, strict=True)
    assert len(replayed) == 10_000
    assert all(replayed[response["decision_id"]].items() <= response.items() for response in responses)
    assert all(
        replay_decision(context, response["decision_id"])["matches"] for response in responses[150::500]
    )
    backtest = compute_backtest(context, PRODUCT, BacktestRequest())
    assert (backtest["applications"], backtest["swaps"]) == (10_000, 0)


def test_retraining_reads_nested_log_by_its_own_policy(sqlite_deployment, applicants):
    context = sqlite_deployment.context
    set_policy(context, PRODUCT, POLICY, "test")
    responses = decide_on_days(context, {FIRST_DAY: build_requests(applicants, 200)})
    booked = {
        response["application_id"]: application["loan_amount"]
        for response, application in zip(responses, applicants, strict=False)
        if response["decision"] == "approve"
    }
    today = get_current_time().date()
    outcomes = [
        Outcome(application_id=key, bad=index % 4 == 0, as_of=today) for index, key in enumerate(booked)
    ]
    record_outcomes(context, PRODUCT, outcomes, "test")
    shadow = compare_on_decision_log(context, PRODUCT, 1)
    assert shadow["swaps"] == 0
    assert shadow["performance"]["loans"] == len(booked)

    set_policy(context, PRODUCT, "cutoff.score = 534", "test", force_reason="No sources")
    with context.database.read() as connection:
        loans = load_retraining_loans(
            context, PRODUCT, Spec.model_validate(get_version_run(connection, PRODUCT).spec)
        )
    is_logged, schema = loans.origins.is_logged, loans.dataset.schema
    amounts = loans.dataset.values[is_logged, [field.name for field in schema.fields].index("loan_amount")]
    assert dict(zip(loans.origins.application_ids.filter(is_logged), amounts, strict=True)) == booked
    reject_count = sum(response["decision"] == "reject" for response in responses)
    assert load_logged_rejects(context, PRODUCT, schema).shape == (reject_count, len(schema.fields))
    # The input was dropped, and a caller that still sends it is not refused.
    assert decide_on_days(context, {FIRST_DAY: [{"application": applicants[0] | {"fraud_flag": True}}]})


def test_files_frames_and_export_match_responses(sqlite_deployment, applicants, tmp_path):
    context, requests = sqlite_deployment.context, build_requests(applicants, 200)
    set_policy(context, PRODUCT, POLICY, "test")
    requests[0]["metadata"] = {"branch": 7}
    responses = decide_on_days(context, {FIRST_DAY: requests})
    expected = [
        (
            response["decision"],
            str(response["score"]),
            response["grade"],
            str(response.get("terms", {}).get("apr", "")),
        )
        for response in responses
    ]

    def select_results(rows):
        return [(row["decision"], row["score"], row["grade"], row["terms.apr"]) for row in rows]

    applications = [request["application"] for request in requests]
    flat_rows = [
        {name: value for name, value in application.items() if name not in ("loan", "applicants")}
        | {
            "loan.amount": application["loan"]["amount"],
            "job_start": application["applicants"][0]["job"]["start"],
        }
        for application in applications
    ]
    (tmp_path / "in.csv").write_bytes(format_csv(flat_rows))
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, applications)))
    for name in ("in.csv", "in.jsonl"):
        score_file(
            context,
            PRODUCT,
            None,
            tmp_path / name,
            tmp_path / "out.csv",
            ReadOptions(),
            today=FIRST_DAY.date(),
        )
        assert (
            select_results(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines()))
            == expected
        )
    frame = StoredModel(load_decision_engine(context, PRODUCT)).score(
        pl.DataFrame(flat_rows, infer_schema_length=None), FIRST_DAY.date()
    )
    assert select_results(csv.DictReader(io.StringIO(frame.write_csv()))) == expected
    exported = list(csv.DictReader(io.StringIO("".join(export_decisions(context, DecisionFilters())))))[::-1]
    assert select_results(exported) == expected
    assert [row["metadata"] for row in exported[:2]] == ['{"branch":7}', ""]


@pytest.fixture(scope="module")
def derived_installation(create_deployment):
    loans = [loan | {"customer_id": f"C{index}"} for index, loan in enumerate(generate_loans(600))]
    spec = 'target = "bad"\nbad = ["1"]\ndate = "applied_on"\nderived.burden = "debt / income"\n'
    spec += 'derived.years = "years_between(date_of_birth, today)"\n'
    policy = 'inputs.channel = { type = "category", levels = ["web"], required = true }\n'
    with create_deployment(trained=False) as installation:
        train_on_csv(installation, format_csv(loans), spec=spec)
        set_policy(installation.context, PRODUCT, policy + 'sources.customer_id = "customer.number"', "test")
        yield installation


def get_application_schema(context):
    return build_application_schema(LiveProductCache(context).get_product(PRODUCT))


def test_schema_lists_inputs_and_omits_derived_fields(derived_installation):
    schema = get_application_schema(derived_installation.context)
    assert "channel" in schema["required"]
    assert not {"burden", "years"} & schema["properties"].keys()
    assert decide_on_days(derived_installation.context, {FIRST_DAY: [{"application": schema["examples"][0]}]})


def test_erasure_finds_nested_borrower_id_and_removes_metadata(derived_installation):
    context, subject = derived_installation.context, DataSubject(borrower_id="N-1")
    application = get_application_schema(context)["examples"][0] | {"customer": {"number": "N-1"}}
    decide_on_days(context, {FIRST_DAY: [{"application": application, "metadata": {"phone": "555"}}]})
    options = PrivacyRequestOptions(actor="test", override_retention=True, reason="Asked")
    assert [row["metadata"] for row in export_records(context, subject, options)["decisions"]] == [
        {"phone": "555"}
    ]
    erase_records(context, subject, options)
    assert not derived_installation.execute_sql("SELECT id FROM decisions WHERE metadata IS NOT NULL")

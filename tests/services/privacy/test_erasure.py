import io
import json
from datetime import timedelta

import polars as pl
import pytest

from app.clock import get_current_time
from app.errors import Conflict, InvalidInput
from app.services.audit import list_audit_entries
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.demo.backdating import open_backdated_executor
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.holdout import HoldoutPredictions
from app.services.jobs import job_queue
from app.services.monitoring.report import build_monitoring_report
from app.services.monitoring.schemas import MonitoringPeriod
from app.services.online_scoring.schemas import build_single_submission
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.privacy.data_requests import (
    erase_records,
    export_records,
    purge_records,
    subtract_months_from_today,
)
from app.services.privacy.schemas import DataSubject, PrivacyRequestOptions
from app.services.training.pipeline import train_product
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import SPEC, loans_csv
from app.storage import files, privacy
from tests.support.fixtures import DATABASES, PRODUCT, train_on_csv

BORROWER = "Zq7borrower"
SUBJECT = DataSubject(borrower_id=BORROWER)
DEFAULT_OPTIONS, OVERRIDE_OPTIONS = (
    PrivacyRequestOptions("test"),
    PrivacyRequestOptions("test", "A court order.", override_retention=True),
)
TABLES = ("decisions", "reviews", "outcomes", "files", "audit_trail")
EXPIRED_TIMESTAMP = get_current_time() - timedelta(days=900)


def score_application(deployment, application, timestamp=None, **envelope):
    with open_backdated_executor(deployment.context) as execute_submissions:
        (response,) = execute_submissions(
            [build_single_submission({"application": application, **envelope}, "test", None)], timestamp
        )
    return json.loads(response)


def override_decision(deployment, decision, timestamp=None):
    review = Review(
        decision="reject" if decision["decision"] == "approve" else "approve", reason=f"Met {BORROWER}"
    )
    review_decision(deployment.context, decision["decision_id"], review, "test", timestamp)


def count_table_rows(deployment):
    return {table: deployment.count_rows(table) for table in TABLES}


def load_first_run(deployment):
    """Return the first run's loans and hold-out predictions."""
    with deployment.context.database.read() as connection:
        run = privacy.list_runs(connection)[0]
        data, predictions = (
            files.load_file(connection, file_id) for file_id in (run.data_file, run.evidence_file)
        )
    return pl.read_parquet(data), HoldoutPredictions.from_bytes(predictions)


@pytest.fixture(params=DATABASES)
def borrower_deployment(request, create_deployment, applicants):
    """Create a deployment that identifies one borrower in every supported way, among other borrowers."""
    loans = pl.read_csv(loans_csv(700, seed=1), infer_schema=False)
    names = [BORROWER if row in (3, 400) else f"C{row}" for row in range(loans.height)]
    content = io.BytesIO()
    loans.with_columns(customer_id=pl.Series(names)).write_csv(content)
    spec = f'{SPEC}\n[fields.customer_id]\nrole = "id"\n'
    with create_deployment(request.param, trained=False) as deployment:
        train_on_csv(deployment, content.getvalue(), spec=spec, families=("logit", "svm"))
        job_queue.store_upload(deployment.context, "loans.csv", content.getvalue())
        deployment.execute_sql(
            "UPDATE products SET live_version = 1, first_live_at = (SELECT max(created_at) FROM runs)"
        )
        for application, envelope in (
            (applicants[0], {"application_id": "A-1", "borrower_id": BORROWER}),
            (applicants[0], {"application_id": "A-1"}),
            (applicants[0] | {"Customer ID": BORROWER}, {"application_id": "A-2"}),
            (applicants[0], {"application_id": loans["loan_id"][3]}),
            (applicants[0], {"application_id": loans["loan_id"][9], "borrower_id": BORROWER}),  # C9's id too
            (applicants[1] | {"customer_id": f"{BORROWER}2"}, {"application_id": "B-1"}),
            (applicants[1], {"application_id": "A-2", "borrower_id": "C-other"}),
        ):
            decision = score_application(deployment, application, **envelope)
            if envelope.get("borrower_id") == BORROWER:
                override_decision(deployment, decision)
        reported = [Outcome(application_id=name, bad=True) for name in ("A-1", "B-1")]
        record_outcomes(deployment.context, PRODUCT, reported, "test")
        yield deployment


def test_export_and_erasure_cover_exactly_one_borrower(borrower_deployment):
    context, counts_before = borrower_deployment.context, count_table_rows(borrower_deployment)
    expected_counts = {"decisions": 5, "reviews": 2, "outcomes": 1, "training_rows": 2}
    assert (
        export_records(context, SUBJECT, DEFAULT_OPTIONS._replace(dry_run=True)).items()
        >= expected_counts.items()
    )
    assert (
        erase_records(context, SUBJECT, OVERRIDE_OPTIONS._replace(dry_run=True)).items()
        >= expected_counts.items()
    )
    with pytest.raises(Conflict, match="retention period of 25 months"):
        erase_records(context, SUBJECT, DEFAULT_OPTIONS)
    with pytest.raises(InvalidInput, match="--reason"):
        erase_records(context, SUBJECT, OVERRIDE_OPTIONS._replace(reason=" "))
    assert count_table_rows(borrower_deployment) == counts_before

    exported = export_records(context, SUBJECT, DEFAULT_OPTIONS)
    assert [loan["borrower_id"] for loan in exported["training_rows"]] == [BORROWER] * 2
    first = exported["decisions"][0]
    assert (first["outcome"]["bad"], len(first["reviews"]), len(exported["decisions"])) == (True, 1, 5)

    loans, predictions = load_first_run(borrower_deployment)
    assert build_monitoring_report(context, PRODUCT, MonitoringPeriod())["decisions"] == 7
    erased = erase_records(
        context, SUBJECT, OVERRIDE_OPTIONS._replace(reason=f"Asked for by {BORROWER.upper()} (A-1).")
    )
    assert erased.items() >= (expected_counts | {"uploads": 1}).items()
    assert [model["family"] for model in erased["models_holding_rows"]] == ["svm"]
    assert sorted(
        row[0] for row in borrower_deployment.execute_sql("SELECT application_id FROM decisions")
    ) == [
        "A-2",
        "B-1",
    ]
    assert (
        borrower_deployment.count_rows("reviews"),
        borrower_deployment.execute_sql("SELECT application_id FROM outcomes"),
    ) == (
        0,
        [("B-1",)],
    )
    assert build_monitoring_report(context, PRODUCT, MonitoringPeriod())["decisions"] == 2
    assert borrower_deployment.count_rows("files") == counts_before["files"] - 1

    remaining_loans, remaining_predictions = load_first_run(borrower_deployment)
    assert remaining_loans.equals(loans.filter(pl.col("customer_id") != BORROWER))
    assert remaining_loans[remaining_predictions.test_rows].equals(
        loans[predictions.test_rows].filter(pl.col("customer_id") != BORROWER)
    )
    entries = list_audit_entries(context)["entries"]
    assert [entry["action"] for entry in entries[:2]] == ["records.erase", "records.export"]
    assert entries[0]["detail"]["reason"] == "Asked for by [id] ([id])."
    if context.database.is_sqlite:
        on_disk = b"".join(path.read_bytes() for path in borrower_deployment.directory.glob("lendscore.db*"))
        assert on_disk.count(BORROWER.encode()) == on_disk.count(f"{BORROWER}2".encode()) > 0

    retrained = train_product(
        context, TrainingOrder(product=PRODUCT, families=("logit",)), None, None, "test"
    )
    assert retrained["rows"] == remaining_loans.height + 1  # and the other borrower's logged loan


def test_purge_deletes_only_old_inactive_records(deployment, applicants):
    context = deployment.context
    decisions = {
        name: score_application(deployment, applicants[0], timestamp, application_id=name)
        for name, timestamp in dict.fromkeys(
            ("old", "reviewed", "reported", "undated"), EXPIRED_TIMESTAMP
        ).items()
    }
    score_application(
        deployment, applicants[0], get_current_time() - timedelta(days=90), application_id="new"
    )
    override_decision(deployment, decisions["old"], EXPIRED_TIMESTAMP)
    override_decision(deployment, decisions["reviewed"])
    reports = {"old": EXPIRED_TIMESTAMP.date(), "reported": get_current_time().date(), "undated": None}
    outcomes = [Outcome(application_id=name, bad=True, as_of=day) for name, day in reports.items()]
    record_outcomes(context, PRODUCT, outcomes, "test")
    counts_before, (loans, _) = count_table_rows(deployment), load_first_run(deployment)

    with pytest.raises(Conflict, match="retention"):
        purge_records(context, 1, DEFAULT_OPTIONS)
    planned = purge_records(context, 25, DEFAULT_OPTIONS._replace(dry_run=True))
    assert count_table_rows(deployment) == counts_before
    purged = purge_records(context, 25, DEFAULT_OPTIONS)
    assert all(planned[name] == purged[name] == 1 for name in ("decisions", "reviews", "outcomes"))
    remaining_rows = deployment.execute_sql("SELECT application_id FROM decisions")
    assert sorted(row[0] for row in remaining_rows) == ["new", "reported", "reviewed", "undated"]
    assert (deployment.count_rows("reviews"), deployment.count_rows("outcomes")) == (1, 2)
    recent = loans.filter(pl.col("application_date") >= subtract_months_from_today(25).date().isoformat())
    assert load_first_run(deployment)[0].equals(recent)
    assert purged["training_rows"] == 2 * (loans.height - recent.height)  # two runs stored them
    assert list_audit_entries(context)["entries"][0]["action"] == "records.purge"


def test_purged_product_scores_but_cannot_retrain(sqlite_deployment, applicants):
    context = sqlite_deployment.context
    sqlite_deployment.execute_sql("UPDATE runs SET created_at = '2001-01-01T00:00:00.000Z'")
    assert purge_records(context, 25, DEFAULT_OPTIONS)["training_rows"] == 6000
    assert score_application(sqlite_deployment, applicants[0])["score"]
    json.dumps(assess_candidate(context, PRODUCT, 2), allow_nan=False)
    with pytest.raises(InvalidInput):
        train_product(context, TrainingOrder(product=PRODUCT), None, None, "test")


def test_erasure_with_unfinished_job_conflicts(sqlite_deployment, applicants):
    score_application(sqlite_deployment, applicants[0], EXPIRED_TIMESTAMP, borrower_id=BORROWER)
    job = job_queue.enqueue_job(sqlite_deployment.context, TrainingOrder(product=PRODUCT), "test")
    with pytest.raises(Conflict, match="training job"):
        erase_records(sqlite_deployment.context, SUBJECT, DEFAULT_OPTIONS)
    job_queue.cancel_job(sqlite_deployment.context, job["job_id"], "test")
    assert erase_records(sqlite_deployment.context, SUBJECT, DEFAULT_OPTIONS)["decisions"] == 1


def test_training_concurrent_with_erasure_stores_nothing(sqlite_deployment):
    def erase_once(progress, _):
        if progress > 0 and not erased:
            erased.append(
                erase_records(
                    context, DataSubject(product=PRODUCT, application_ids=("L0000001",)), OVERRIDE_OPTIONS
                )
            )

    context, erased = sqlite_deployment.context, []
    order = TrainingOrder(product=PRODUCT, families=("logit",))
    with pytest.raises(Conflict, match="erased during this training"):
        train_product(context, order, None, None, "test", erase_once)
    assert (erased[0]["training_rows"], sqlite_deployment.count_rows("runs")) == (2, 2)


def test_cli_finds_application_without_borrower_id(sqlite_deployment, applicants):
    score_application(sqlite_deployment, applicants[0], application_id="A-9")
    subject_arguments = ("--product", PRODUCT, "--application", "A-9")
    assert (
        sqlite_deployment.run_cli_json("records", "export", *subject_arguments)["decisions"][0]["application"]
        == applicants[0]
    )
    assert (
        "--override-retention"
        in sqlite_deployment.run_cli("records", "erase", *subject_arguments, expected_status=2).stderr
    )
    sqlite_deployment.run_cli(
        "records", "erase", *subject_arguments, "--override-retention", "--reason", "A test."
    )
    assert sqlite_deployment.count_rows("decisions") == 0
    assert (
        "Would be deleted"
        in sqlite_deployment.run_cli("records", "purge", "--older-than-months=30", "--dry-run").stdout
    )


def test_export_and_erasure_exceed_parameter_limit(deployment, applicants):
    """PostgreSQL allows 65,535 parameters in a statement."""
    decision_count, context = 66_000, deployment.context
    decision = score_application(deployment, applicants[0], borrower_id=BORROWER)
    override_decision(deployment, decision)
    score_application(deployment, applicants[0], borrower_id="C-other")
    columns = "decided_at, product, borrower_id, caller, test, model_version, policy_version, decision, score, pd, bins"
    deployment.execute_sql(
        f"""INSERT INTO decisions (id, application_id, application, reply, {columns})
        WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {decision_count})
        SELECT substr(id, 1, 24) || (100000000000 + n), 'A' || n, '{{}}', '{{}}', {columns}
        FROM decisions, numbers WHERE borrower_id = '{BORROWER}'"""
    )
    assert len(export_records(context, SUBJECT, DEFAULT_OPTIONS)["decisions"]) == decision_count
    erased = erase_records(context, SUBJECT, OVERRIDE_OPTIONS)
    assert (erased["decisions"], erased["reviews"]) == (decision_count, 1)
    assert deployment.count_rows("decisions") == 1


def test_erasure_deletes_outcome_moved_to_borrower(sqlite_deployment, applicants):
    deployment = sqlite_deployment
    score_application(deployment, applicants[0], application_id="A-1", borrower_id="C-mistyped")
    record_outcomes(deployment.context, PRODUCT, [Outcome(application_id="A-1", bad=True)], "test")
    deployment.execute_sql("UPDATE outcomes SET borrower_id = :borrower_id", borrower_id=BORROWER)
    assert erase_records(deployment.context, SUBJECT, OVERRIDE_OPTIONS)["outcomes"] == 1
    assert (deployment.count_rows("outcomes"), deployment.count_rows("decisions")) == (0, 1)

import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest

from app.clock import get_current_time
from app.errors import InvalidInput
from app.schema.spec import ReadOptions
from app.services.monitoring.report import build_monitoring_report
from app.services.outcomes.recording import get_outcomes, record_outcome_file, record_outcomes
from app.services.outcomes.schemas import Outcome
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT


def generate_id():
    return uuid.uuid4().hex


def post_outcomes(server, *outcomes):
    return server.get_client("analyst").post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes})


def get_effect_counts(result):
    return result["recorded"], result["updated"], result["unchanged"]


@pytest.fixture(scope="module")
def approved_application(server, applicants):
    responses = server.score_batch(
        [{"application": application, "test": True} for application in applicants[:20]]
    )
    return next(
        application
        for application, response in zip(applicants, responses, strict=False)
        if response["decision"] == "approve"
    )


def test_recorded_default_refers_borrower_until_corrected(server, approved_application):
    borrower = generate_id()
    loan = server.score(approved_application, borrower_id=borrower).json()
    post_outcomes(server, {"application_id": loan["application_id"], "bad": True}).raise_for_status()
    next_decision = server.score(approved_application, borrower_id=borrower).json()
    assert (next_decision["decision"], next_decision["reasons"][0]["code"]) == ("refer", "earlier_default")
    assert server.score(approved_application, borrower_id=generate_id()).json()["decision"] == "approve"

    assert get_effect_counts(
        post_outcomes(server, {"application_id": loan["application_id"], "bad": False}).json()
    ) == (0, 1, 0)
    assert server.score(approved_application, borrower_id=borrower).json()["decision"] == "approve"
    analyst = server.get_client("analyst")
    assert analyst.post(f"/decisions/{next_decision['decision_id']}/replay").json()["matches"]
    outcome = analyst.get(f"/decisions/{loan['decision_id']}").json()["outcome"]
    assert outcome["bad"] is False
    assert [(entry["status"], entry["recorded_by"]) for entry in outcome["history"]] == [
        ("bad", "analyst"),
        ("good", "analyst"),
    ]


def test_upload_repeated_is_idempotent_and_lists_unknown_ids(server, shared_deployment, approved_application):
    real_id, test_id = (
        server.score(approved_application, test=test).json()["application_id"] for test in (False, True)
    )
    content = f"Application ID;Bad\r\n{real_id};No\r\n{real_id};0\r\nnobody;1\r\n{test_id};yes\r\n".encode(
        "utf-8-sig"
    )

    def upload_file():
        response = server.get_client("analyst").post(
            "/outcomes", data={"product": PRODUCT}, files={"file": content}
        )
        return response.raise_for_status().json()

    first = upload_file()
    state_before = (
        shared_deployment.execute_sql("SELECT * FROM outcomes ORDER BY application_id"),
        shared_deployment.count_rows("audit_trail"),
    )
    second = upload_file()
    assert (get_effect_counts(first), get_effect_counts(second)) == ((1, 0, 0), (0, 0, 1))
    assert first["unknown"] == second["unknown"] == sorted(["nobody", test_id])
    assert state_before == (
        shared_deployment.execute_sql("SELECT * FROM outcomes ORDER BY application_id"),
        shared_deployment.count_rows("audit_trail"),
    )


def test_flat_view_attributes_outcome_to_last_decision(server, shared_deployment, applicants):
    application_id = generate_id()
    responses = server.score_batch(
        [{"application": application, "test": True} for application in applicants[:30]]
    )
    rejected_application = next(
        application
        for application, response in zip(applicants, responses, strict=False)
        if response["decision"] == "reject"
    )
    _, last = (server.score(rejected_application, application_id=application_id).json() for _ in range(2))
    for decision in ("approve", "reject", "approve"):
        review = {"decision": decision, "reason": f"To {decision}"}
        server.get_client("officer").post(
            f"/decisions/{last['decision_id']}/review", json=review
        ).raise_for_status()
    today = get_current_time().date().isoformat()
    post_outcomes(
        server, {"application_id": application_id, "days_past_due": 95, "as_of": today}
    ).raise_for_status()

    query = "SELECT * FROM decisions_flat WHERE application_id = :id ORDER BY decision_id"
    earlier, row = shared_deployment.execute_sql(query, id=application_id)
    assert (earlier.final_decision, earlier.outcome, earlier.reviewer) == ("reject", None, None)
    assert (row.model_family, row.policy_version, row.cutoff, row.score) == ("logit", 1, 534, last["score"])
    assert (row.reason_1_code, row.reason_1) == (last["reasons"][0]["code"], last["reasons"][0]["text"])
    assert (row.decision, row.final_decision, row.review_reason) == ("reject", "approve", "To approve")
    assert (row.outcome, row.bad, row.days_past_due, str(row.outcome_as_of)) == ("bad", True, 95, today)
    assert "loan_amount" in row.application


@pytest.mark.parametrize(
    ("invalid_fields", "field"),
    [
        ({}, "outcomes.1"),
        ({"bad": "perhaps"}, "outcomes.1.bad"),
        ({"days_past_due": -1}, "outcomes.1.days_past_due"),
        ({"bad": True, "as_of": "2999-01-01"}, "outcomes.1"),
        ({"bad": True, "taken_up": False}, "outcomes.1"),
        ({"bad": True, "application_id": "a\0b"}, "outcomes.1.application_id"),
        ({"bad": False}, "outcomes.1"),  # it contradicts the first
    ],
)
def test_invalid_outcome_names_field_and_records_nothing(
    server, shared_deployment, approved_application, invalid_fields, field
):
    loan = {"application_id": server.score(approved_application).json()["application_id"]}
    row_count_before = shared_deployment.count_rows("outcomes")
    response = post_outcomes(server, loan | {"bad": True}, loan | invalid_fields)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)
    assert shared_deployment.count_rows("outcomes") == row_count_before


def test_record_outcomes_requires_analyst(server):
    assert server.get_client("officer").post("/outcomes", json={"outcomes": []}).status_code == 403
    assert server.get_client("analyst").post("/outcomes", json={"outcomes": []}).json()["product"] == PRODUCT


def test_concurrent_senders_lose_no_report(deployment):
    ids = [
        application_id
        for application_id, _, _ in seed_decisions(
            deployment.context, PRODUCT, 40, days=1, until=get_current_time() - timedelta(days=30)
        )
    ]

    def record_arrears(days_ago):
        as_of = get_current_time().date() - timedelta(days=days_ago)
        outcomes = [
            Outcome(application_id=application_id, days_past_due=days_ago, as_of=as_of)
            for application_id in ids
        ]
        return record_outcomes(deployment.context, PRODUCT, outcomes, "test")

    with ThreadPoolExecutor(6) as executor:
        assert sum(result["recorded"] for result in executor.map(record_arrears, range(6))) == len(ids)
    with deployment.context.database.read() as connection:
        assert {len(outcome["history"]) for outcome in get_outcomes(connection, PRODUCT, ids).values()} == {6}


def test_early_bad_matures_with_good_loans_of_same_age(deployment):
    context, today = deployment.context, get_current_time().date()
    for prefix, age in (("old", 800), ("middle", 400), ("young", 200)):
        seed_decisions(
            context, PRODUCT, 2, days=0, until=get_current_time() - timedelta(days=age), prefix=prefix
        )

    def record_and_count_mature(days_ago, **days_past_due):
        as_of = today - timedelta(days=days_ago)
        outcomes = [
            Outcome(application_id=f"{prefix}-000000{i}", days_past_due=days, as_of=as_of)
            for prefix, arrears in days_past_due.items()
            for i, days in enumerate(arrears)
        ]
        record_outcomes(context, PRODUCT, outcomes, "test")
        performance = build_monitoring_report(context, PRODUCT)["performance"]
        return performance["loans"], performance["bads"]

    # By today the middle loans' window has passed, but the last report predates its end.
    assert record_and_count_mature(90, old=(0, 120), middle=(0, 120), young=(0, 100)) == (2, 1)
    assert record_and_count_mature(0, middle=(0,), young=(0, 190)) == (4, 2)
    early = Outcome(application_id="young-0000000", bad=True, as_of=date(2001, 1, 1))
    assert record_outcomes(context, PRODUCT, [early], "test")["dated_before_decision"] == ["young-0000000"]


@pytest.fixture(scope="module")
def seeded_deployment(create_deployment):
    with create_deployment() as deployment:
        seed_decisions(
            deployment.context, PRODUCT, 30, days=0, until=get_current_time() - timedelta(days=500)
        )
        yield deployment


def record_csv(seeded_deployment, text):
    return record_outcome_file(seeded_deployment.context, PRODUCT, text.encode(), ReadOptions(), "test")


@pytest.mark.parametrize(
    ("header", "cells", "statuses"),
    [
        ("application_id,outcome", ["BAD", " good", "Not taken up"], ["bad", "good", "not_taken_up"]),
        ("loan_id,bad", ["1.0", "FALSE", ""], ["bad", "good", None]),
        ("application_id,Days past due", ["91", "30", "31 days"], ["bad", "good", "indeterminate"]),
        ("application_id,bad,taken_up", ["1,yes", "0,", ",no"], ["bad", "good", "not_taken_up"]),
    ],
)
def test_file_header_and_value_variants_parse(seeded_deployment, header, cells, statuses):
    seeded_deployment.execute_sql("DELETE FROM outcomes")
    ids = [f"A-000000{i}" for i in range(len(cells))]
    record_csv(seeded_deployment, "\n".join([header, *map(",".join, zip(ids, cells, strict=True))]))
    with seeded_deployment.context.database.read() as connection:
        outcomes = get_outcomes(connection, PRODUCT, ids)
    assert [outcomes.get(application_id, {}).get("status") for application_id in ids] == statuses


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("application_id,outcome\nA-0000010,bad\nA-0000011,1", "Row 3 has a value of outcome"),
        ("application_id,bad\nA-0000010,1\nA-0000010,0", "Row 3 repeats an application"),
        ("application_id,dpd,as_of\nA-0000010,0,2020-01-31\nA-0000011,5,soon", "Row 3 has a value of as_of"),
        ("application_id,bad\nA-0000010,1\n,0\nA-0000011,0", "Row 3 has no usable application_id"),
        ("customer,bad\nA-0000010,1", "application_id: is a required column"),
        ("application_id,result\nA-0000010,1", "bad: is a required column"),
    ],
)
def test_invalid_file_names_error_and_records_nothing(seeded_deployment, text, message):
    row_count_before = seeded_deployment.count_rows("outcomes")
    with pytest.raises(InvalidInput, match=message):
        record_csv(seeded_deployment, text)
    assert seeded_deployment.count_rows("outcomes") == row_count_before


def test_large_upload_in_subprocess_gives_same_results(seeded_deployment):
    text = "application_id,bad\nA-0000020,1\n" + "".join(f"stranger-{i:020d},0\n" for i in range(7000))
    result = record_csv(seeded_deployment, text)
    assert (result["recorded"], len(result["unknown"])) == (1, 7000)
    with pytest.raises(InvalidInput) as raised:
        record_csv(seeded_deployment, text + "A-0000021,perhaps\n")
    assert raised.value.errors[0].detail.startswith("row 7003 ")


def test_cli_records_outcomes_and_prints_report(seeded_deployment):
    (seeded_deployment.directory / "outcomes.csv").write_text(
        "application_id,bad\nA-0000025,1\nA-0000026,0\nnobody,0\n"
    )
    import_result = seeded_deployment.run_cli(
        "outcomes", "outcomes.csv", "--product", PRODUCT, expected_status=1
    )
    assert "2 new" in import_result.stdout and "nobody" in import_result.stderr
    monitor_result = seeded_deployment.run_cli("monitor", "--product", PRODUCT, "--since", "2000-01-01")
    assert "30 decisions" in monitor_result.stdout and "by version 1" in monitor_result.stdout
    assert "Too few decisions" in monitor_result.stderr


def test_old_file_does_not_undo_correction(seeded_deployment):
    as_of = get_current_time().date() - timedelta(days=300)
    old_file = f"application_id,bad,as_of\nA-0000027,0,\nA-0000028,0,{as_of}\n"
    record_csv(seeded_deployment, old_file)
    correction = record_csv(seeded_deployment, old_file.replace(",0,", ",1,"))
    assert [change["status"] for change in correction["status_changes"]] == ["bad", "bad"]
    rows_before = seeded_deployment.execute_sql("SELECT * FROM outcomes ORDER BY application_id")
    result = record_csv(seeded_deployment, old_file)
    assert (get_effect_counts(result), result["outdated"]) == ((0, 0, 2), ["A-0000027", "A-0000028"])
    assert seeded_deployment.execute_sql("SELECT * FROM outcomes ORDER BY application_id") == rows_before
    restored = record_outcome_file(
        seeded_deployment.context, PRODUCT, old_file.encode(), ReadOptions(), "test", restore=True
    )
    assert [change["status"] for change in restored["status_changes"]] == ["good", "good"]


def test_result_explains_default_after_window_and_date_column(seeded_deployment):
    today = get_current_time().date()
    record_csv(seeded_deployment, f"application_id,bad,as_of\nA-0000029,0,{today - timedelta(days=60)}\n")
    result = record_csv(seeded_deployment, f"application_id,bad,date\nA-0000029,1,{today}\n")
    assert result["status_changes"] == [
        {"application_id": "A-0000029", "previous_status": "good", "status": "bad", "bad_in_window": False}
    ]
    notes = " ".join(result["notes"])
    assert "stays good in performance" in notes and "Read date as as_of" in notes


def test_flat_view_marks_mature_outcomes(deployment):
    context, today = deployment.context, get_current_time().date()
    seed_decisions(context, PRODUCT, 4, days=0, prefix="new")
    seed_decisions(context, PRODUCT, 2, days=0, until=get_current_time() - timedelta(days=400), prefix="old")

    def record_and_list_maturity(*outcomes):
        record_outcomes(context, PRODUCT, outcomes, "test")
        flags = [
            row[0]
            for row in deployment.execute_sql("SELECT mature FROM decisions_flat ORDER BY application_id")
        ]
        assert sum(map(bool, flags)) == build_monitoring_report(context, PRODUCT)["outcomes"]["mature"]
        return flags

    early_bad = Outcome(application_id="old-0000000", days_past_due=120, as_of=today - timedelta(days=200))
    assert record_and_list_maturity(early_bad) == [None, None, None, None, True, None]
    young_good = Outcome(application_id="old-0000001", days_past_due=0, as_of=today - timedelta(days=200))
    assert record_and_list_maturity(young_good) == [None, None, None, None, False, False]
    assert record_and_list_maturity(
        Outcome(application_id="new-0000000", days_past_due=0, as_of=today),
        Outcome(application_id="new-0000001", bad=True, as_of=today),
        Outcome(application_id="new-0000002", bad=False),
    ) == [False, False, True, None, True, False]

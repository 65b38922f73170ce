"""Form handling in the console."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.simulation.portfolio import loans_csv

TRAINING_FORM = {"target": "bad", "values_of": "bad", "bad": "1", "families": "logit"}


@pytest.fixture
def admin(console_deployment, open_console):
    return open_console(console_deployment.server, console_deployment.keys["admin"])


def get_queued_spec(deployment, page):
    ((request,),) = deployment.execute_sql(
        "SELECT request FROM jobs WHERE id = :id", id=page.path.rpartition("/")[2]
    )
    return tomllib.loads(json.loads(request)["order"]["spec"])


def test_concurrent_resubmission_is_idempotent_unless_edited(admin, application_by_decision):
    application = application_by_decision["approve"]
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(lambda _: admin.submit_application(application, nonce="1").path, range(4)))
    other_pages = (
        admin.submit_application(application | {"term_months": 13}, nonce="1"),
        admin.submit_application(application, nonce="2"),
    )
    decision_paths = {path, *(page.path for page in other_pages)}
    assert len(decision_paths) == 3
    assert all(decision_path.startswith("/console/decisions/") for decision_path in decision_paths)


def test_invalid_fields_are_marked_and_values_preserved(console_deployment, admin, application_by_decision):
    initial_count = console_deployment.count_rows("decisions")
    invalid_values = {"loan_amount": "1,200", "term_months": "", "installment": "-5", "dependents": "two\0"}
    page = admin.submit_application(
        application_by_decision["approve"] | invalid_values, borrower_id="B-7", test="true"
    )
    marked_values = {
        element["name"]: element["value"] for element in page.find_all("input") if "aria-invalid" in element
    }
    assert marked_values == {f"field:{name}": value for name, value in invalid_values.items()}
    assert page.get_input_value("borrower_id") == "B-7"
    assert any("checked" in element for element in page.find_all("input") if element.get("name") == "test")
    assert console_deployment.count_rows("decisions") == initial_count


def test_stale_review_is_rejected(console_deployment, admin, application_by_decision):
    path = admin.submit_application(application_by_decision["refer"]).path
    admin.submit_form(f"{path}/review", seen="refer", decision="approve", reason="First")
    stale_page = admin.submit_form(
        f"{path}/review", seen="refer", decision="reject", reason="Second thoughts"
    )
    assert "reviewed while you had it open" in stale_page.text
    assert "Second thoughts" in stale_page.text
    assert (
        console_deployment.server.get_client().get(path.removeprefix("/console")).json()["final_decision"]
        == "approve"
    )


def test_upload_is_reparsed_with_selected_encoding(admin):
    upload_url = admin.upload_loans("région;bad\n".encode("cp1252") + b"nord;1\nsud;0\n", "encoded")
    assert "not UTF-8" in admin.open_page(upload_url).text
    assert "région" in admin.submit_form(upload_url, encoding="windows-1252").text


def test_bad_value_is_never_preselected(console_deployment, admin):
    upload_url, job_count = (
        admin.upload_loans(loans_csv(400), "unguessed"),
        console_deployment.count_rows("jobs"),
    )
    for form in ({"bad": []}, {"target": "dependents"}):
        page = admin.submit_form(upload_url, **TRAINING_FORM | form, action="train")
        assert not any(
            "checked" in element for element in page.find_all("input") if element.get("name") == "bad"
        )
    assert console_deployment.count_rows("jobs") == job_count


def test_invalid_correction_is_reported_and_others_preserved(admin):
    upload_url = admin.upload_loans(loans_csv(400), "corrected")
    page = admin.submit_form(
        upload_url, **TRAINING_FORM, action="train", **{"type:region": "number", "label:sector": "Trade"}
    )
    assert page.path.startswith("/console/training/uploads/")
    assert "region" in page.response.text.partition('role="alert">')[2].partition("<")[0].lower()
    assert page.get_input_value("label:sector") == "Trade"


def test_corrections_override_stored_spec(console_deployment, admin):
    upload_url = admin.upload_loans(loans_csv(400), "consumer")
    changes = {
        "role:application_date": "ignored",
        "required:region": "false",
        "reason:region": "Where you live",
    }
    page = admin.submit_form(upload_url, **TRAINING_FORM, action="train", **changes)
    spec = get_queued_spec(console_deployment, page)
    assert "date" not in spec
    assert spec["fields"]["application_date"]["role"] == "ignored"
    region = spec["fields"]["region"]
    assert (region["required"], region["reason"], region["label"]) == (False, "Where you live", "Region")
    assert "was cancelled" in admin.submit_form(f"{page.path}/cancel").text


def test_large_upload_is_previewed(admin):
    page = admin.submit_form(admin.upload_loans(loans_csv(30_000), "large"), **TRAINING_FORM)
    assert "30,000 rows" in page.text
    assert "Bad rate that PDs will assume" in page.text


def test_stored_training_data_is_not_served_as_upload(console_deployment, admin):
    ((file_id,),) = console_deployment.execute_sql("SELECT data_file FROM runs LIMIT 1")
    assert admin.get(f"/console/training/uploads/{file_id}?train=consumer").status_code == 404


def test_upload_without_header_shows_note(admin):
    content = "".join(f"A1{index % 3} {index * 100} {index % 2}\n" for index in range(40)).encode()
    upload_url = admin.upload_loans(content, "headerless")
    assert "seems to have no header" in admin.submit_form(upload_url).text
    assert "seems to have no header" not in admin.submit_form(upload_url, no_header="true").text

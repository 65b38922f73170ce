"""The training form: drafts, redirects, messages, and the way back from a job."""

import json
import re
import tomllib
from datetime import timedelta
from pathlib import Path

import pytest

import app
from app.console.training_messages import reword_message
from app.services.jobs.job_queue import remove_stale_uploads
from tests.support.shaped_loans import generate_loan_frame

FORM = {"target": "bad", "values_of": "bad", "bad": "1", "families": "logit"}
FRAME = generate_loan_frame(600).select("housing", "income", "bad")


@pytest.fixture
def admin(console_deployment, open_console):
    return open_console(console_deployment.server, console_deployment.keys["admin"])


def list_checked_values(page, name):
    return [box["value"] for box in page.find_all("input") if box.get("name") == name and "checked" in box]


def cancel_and_get_request(deployment, admin, job_page):
    job_id = job_page.path.rpartition("/")[2]
    ((request,),) = deployment.execute_sql("SELECT request FROM jobs WHERE id = :id", id=job_id)
    return json.loads(request), admin.submit_form(f"{job_page.path}/cancel")


def test_error_keeps_form_and_percentage_is_accepted(console_deployment, admin):
    url = admin.upload_loans(FRAME.write_csv().encode(), "kept")
    form = FORM | {"bad": "0", "good": "1", "label:income": "Pay", "action": "train"}
    page = admin.submit_form(url, {"rejects": ("refused.csv", b"income\n1\n")}, **form, bad_rate="five")
    assert [response.status_code for response in page.response.history] == [303]
    assert "The population's bad rate: must be a valid number" in page.text
    assert (list_checked_values(page, "bad"), list_checked_values(page, "good")) == (["0"], ["1"])
    assert (page.get_input_value("bad_rate"), page.get_input_value("label:income")) == ("five", "Pay")
    assert "Using refused.csv" in page.text

    request, job_page = cancel_and_get_request(
        console_deployment, admin, admin.submit_form(url, **form, bad_rate="5%")
    )
    spec = tomllib.loads(request["order"]["spec"])
    assert (spec["bad"], spec["bad_rate"]) == (["0"], 0.05)
    assert request["rejects"]
    (form_url,) = (link for link in job_page.links if "/uploads/" in link)
    assert admin.open_page(form_url).get_input_value("label:income") == "Pay"


def test_unreadable_file_keeps_outcome_and_names_control(admin):
    url = admin.upload_loans("région;bad\nnord;1\n".encode("cp1252"), "kept")
    page = admin.submit_form(url, **FORM, **{"label:région": "Area"})
    assert [page.get_input_value(name) for name in ("target", "bad", "label:région")] == ["bad", "1", "Area"]
    assert "Set “Encoding”, for example to windows-1252" in page.text
    assert "--" not in page.text


def test_refused_upload_redirects_with_its_error(admin):
    page = admin.submit_form("/console/training/uploads", product="kept")
    assert page.response.request.method == "GET"
    assert "Choose a file of past loans" in page.text
    assert page.get_input_value("product") == "kept"


def test_intake_messages_name_no_option_once_reworded():
    paths = [*(Path(app.__file__).parent / "intake").glob("[if]*/*.py")]
    lines = [
        line for path in paths for line in path.read_text().splitlines() if re.search(r"[ \"]--[a-z]", line)
    ]
    assert len(lines) > 10
    assert [line for line in lines if re.search(r"--[a-z]", reword_message(line))] == []


def test_first_model_goes_live_on_confirmation(create_deployment, open_console):
    content = FRAME.rename({"housing": "zq1", "income": "zq2"}).write_csv().encode()
    with create_deployment(trained=False) as deployment:
        server = deployment.start_server()
        analyst = open_console(server, deployment.keys["analyst"])

        def wait_for_result(page):
            return server.wait_for_job(page.path.rpartition("/")[2])["result"]

        url = analyst.upload_loans(content, "p")
        job_page = analyst.submit_form(url, **FORM, action="train", **{"label:zq2": "Zq two"})
        assert wait_for_result(job_page)["live"] is None
        text = analyst.open_page(job_page.path).text
        assert "Confirm that none is protected" in text
        assert "protected_checked" not in text
        model_text = analyst.open_page("/console/models/1?product=p").text
        assert "may be protected" in model_text
        assert "protected_checked" not in model_text

        remove_stale_uploads(deployment.context, timedelta(0))
        assert deployment.count_rows("upload_attachments") == 0
        assert wait_for_result(analyst.submit_form(f"{job_page.path}/confirm"))["live"] == 2
        assert analyst.submit_form(f"{job_page.path}/confirm").response.status_code == 409

        url = analyst.upload_loans(content, "p")
        job_page = analyst.submit_form(url, **FORM, action="train", **{"label:zq2": "Unpromoted"})
        assert wait_for_result(job_page)["live"] == 2
        page = analyst.submit_form("/console/training/uploads", {"file": ("l.csv", content)}, product="p")
        assert "Unpromoted" in [box.get("placeholder") for box in page.find_all("input")]

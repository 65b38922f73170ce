"""The console's options for reading uploaded files."""

import pytest


@pytest.fixture
def admin(console_deployment, open_console):
    return open_console(console_deployment.server, console_deployment.keys["admin"])


def test_outcome_picker_offers_minus_sign(admin):
    rows = "".join(f"{1000 + index * 37 % 900},{'-++'[index % 3]}\n" for index in range(90))
    upload_url = admin.upload_loans(f"income,result\n{rows}".encode(), "signs")
    page = admin.submit_form(upload_url, target="result")
    assert {box["value"] for box in page.find_all("input") if box.get("name") == "bad"} == {"+", "-"}
    page = admin.submit_form(upload_url, target="result", values_of="result", bad="-")
    assert "33.3%" in page.text


def test_outcome_upload_applies_decimal_mark(admin):
    path, upload = "/console/outcomes?product=consumer", {"file": ("o.csv", b"id;dpd\nunlogged-1;1.095\n")}
    assert "pass --decimal" in admin.submit_form(path, upload).text
    assert "must be a whole number" in admin.submit_form(path, upload, decimal="point").text
    assert "unlogged-1" in admin.submit_form(path, upload, decimal="comma").text

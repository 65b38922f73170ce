"""Proposing and approving changes in the console."""

from playwright.sync_api import expect

from tests.console.test_browser import click_and_navigate, follow_link, locate_metric
from tests.console.test_keys import find_keys, is_valid_key
from tests.support.approvals import require_approvals
from tests.support.fixtures import PRODUCT


def test_promotion_is_refused_to_author_and_approved_by_second_admin(sqlite_deployment, open_tab):
    require_approvals(sqlite_deployment)
    server = sqlite_deployment.start_server("--no-worker")
    tab = open_tab(server, sqlite_deployment.keys["admin"])
    tab.goto(f"{server.url}/console/models/2")
    tab.get_by_label("Why it should go live all the same").fill("A trial")
    click_and_navigate(tab, "Propose for approval")
    expect(tab.get_by_role("status")).to_contain_text("Nothing has changed yet")
    expect(tab.get_by_role("main")).to_contain_text("another admin must approve it")
    expect(tab.get_by_role("main").get_by_role("button")).to_have_text(["Withdraw"])
    click_and_navigate(tab, "Sign out")

    tab = open_tab(server, sqlite_deployment.keys["second"])
    follow_link(tab, "Approvals 1")
    follow_link(tab, "1. Promote model version 2")
    expect(tab.locator(".changes ins")).to_have_text("+model version 2 (lvq)")
    expect(locate_metric(tab, "Gates")).to_have_text("Failed")
    expect(locate_metric(tab, "Applications")).to_have_text("20")
    click_and_navigate(tab, "Approve and apply")
    expect(tab.get_by_role("status")).to_have_text("The change is approved, and applied.")
    assert server.get_client().get(f"/admin/products/{PRODUCT}/models").json()["live"] == 2


def test_console_changes_wait_for_approval(sqlite_deployment, open_console):
    require_approvals(sqlite_deployment)
    server = sqlite_deployment.start_server("--no-worker")
    admin, second = (open_console(server, sqlite_deployment.keys[name]) for name in ("admin", "second"))
    for page in (
        admin.submit_form("/console/keys", name="third", role="admin"),
        admin.submit_form("/console/keys/rotate", name="second"),
        admin.submit_form("/console/changes/requirement", required="false"),
    ):
        assert ("Nothing has changed yet" in page.text, find_keys(page)) == (True, [])
        assert "You proposed change" in admin.submit_form(f"{page.path}/approve").text
    assert find_keys(second.submit_form("/console/changes/1/approve")) == []
    assert second.submit_form("/console/changes/1/collect").response.status_code == 403
    (key,) = find_keys(admin.submit_form("/console/changes/1/collect"))
    assert is_valid_key(server, key)
    assert admin.submit_form("/console/changes/1/collect").response.status_code == 409
    assert "Rejected by second" in second.submit_form("/console/changes/2/reject", note="No").text

    backtest_page = admin.submit_form("/console/policy/versions/1/backtest")
    assert admin.submit_form(f"/console/policy?{backtest_page.response.url.query.decode()}").path.endswith(
        "/changes/4"
    )
    server.get_client().put(f"/admin/products/{PRODUCT}/policy", content="# <script>\ncutoff.score = 530")
    page = open_console(server, sqlite_deployment.keys["analyst"]).open_page("/console/changes/5")
    assert ("+# <script>" in page.text, "Approve and apply" in page.text) == (True, False)

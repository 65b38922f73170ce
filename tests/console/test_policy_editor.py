"""The policy editor, the back-test and the history, over HTTP and in a browser."""

import csv
import re

import pytest
from playwright.sync_api import expect

from app.policy.schemas import parse_policy
from app.services.evaluation.policy_changes import set_policy
from app.services.registry.policies import get_policy
from benchmarks.log_seeding import seed_decisions
from tests.console.client import HtmlPage
from tests.console.test_browser import click_and_navigate, follow_link, locate_metric

POLICY = """\
# Agreed in May
[inputs]
fraud_flag = { type = "boolean", label = "Fraud flag" }
channel = { type = "category", levels = ["web", "broker"], label = "Channel" }
employed_since = { type = "date", label = "Employed since" }

[derived]
doubled_amount = "2 * loan_amount"

[cutoff]
score = 534

[[terms]]
apr = 9.9

[[rules]]
code = "huge"
action = "reject"
reason = "The amount is too high"
when = "doubled_amount > 2000000"
"""


@pytest.fixture(scope="module")
def seeded_deployment(create_deployment):
    with create_deployment("sqlite") as deployment:
        seed_decisions(deployment.context, "consumer", 100, days=0)
        set_policy(deployment.context, "consumer", POLICY, "test", force_reason="Set-up")
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


@pytest.fixture
def installation(seeded_deployment):
    set_policy(seeded_deployment.context, "consumer", POLICY, "test", force_reason="Reset")
    return seeded_deployment


@pytest.fixture
def admin(installation, open_console):
    return open_console(installation.server, installation.keys["admin"])


def get_live_policy(installation):
    return get_policy(installation.context, "consumer")


def save_backtested_policy(client, backtest_page, **form_values):
    return client.submit_form(f"/console/policy?{backtest_page.response.url.query.decode()}", **form_values)


def test_rule_and_price_row_are_added_saved_and_restored_without_toml(installation, open_tab):
    version, tab = (
        get_live_policy(installation)["version"],
        open_tab(installation.server, installation.keys["admin"]),
    )
    follow_link(tab, "Policy")
    click_and_navigate(tab, "Add rule")
    tab.get_by_label("Rule 2, Code").fill("long_term")
    tab.get_by_label("Rule 2, Condition").fill("term > 60")
    tab.get_by_label("Rule 2, Action").select_option("reject")
    tab.get_by_label("Rule 2, Reason for the applicant").fill("The term is too long")
    tab.get_by_label("Lowest score that passes").fill("533")
    click_and_navigate(tab, "Add terms row")
    tab.get_by_label("Terms row 1, Condition").fill("score >= 580")
    tab.get_by_label("Terms row 1, apr").fill("6.5")
    click_and_navigate(tab, "Move up: rule 2")
    click_and_navigate(tab, "Back-test")
    expect(tab.get_by_role("alert")).to_contain_text("Rule 1 (long_term), Condition: at position 1")
    expect(tab.get_by_label("Rule 1, Condition")).to_have_accessible_description(
        re.compile("Similar names: .*term_months")
    )
    tab.get_by_label("Rule 1, Condition").fill("term_months > 60")

    click_and_navigate(tab, "Try a typical applicant")
    tab.get_by_label("Term (months)").fill("72")
    tab.get_by_label("Loan amount").fill("4000")
    click_and_navigate(tab, "Try this application")
    for name, expected_text in (("long_term", "Fired"), ("huge", "Did not fire"), ("doubled_amount", "8000")):
        expect(tab.locator(f'#trial dt:text-is("{name}") + dd')).to_have_text(expected_text)

    click_and_navigate(tab, "Back-test")
    expect(locate_metric(tab, "Applications")).to_have_text("100")
    expect(tab.get_by_role("row", name="huge")).to_contain_text("Never fired")
    expect(tab.get_by_role("row", name="long_term")).not_to_contain_text("Never fired")
    click_and_navigate(tab, "Save as the live policy")
    saved_policy = parse_policy(get_live_policy(installation)["toml"])
    assert [rule.code for rule in saved_policy.rules] == ["long_term", "huge"]
    assert saved_policy.terms == ({"when": "score >= 580", "apr": 6.5}, {"apr": 9.9})
    assert (saved_policy.cutoff.score, saved_policy.toml[:15]) == (533, "# Agreed in May")
    tab.go_back()
    expect(tab.get_by_role("heading", level=1)).to_have_text("Back-test")

    follow_link(tab, "Policy")
    click_and_navigate(tab, "History")
    follow_link(tab, f"Version {version}")
    expect(tab.locator(".changes")).to_contain_text('-code = "long_term"')
    click_and_navigate(tab, "Back-test to restore")
    click_and_navigate(tab, "Restore as the live policy")
    live_policy = get_live_policy(installation)
    assert (live_policy["version"], live_policy["toml"]) == (version + 2, POLICY)
    entry = installation.server.get_client().get("/admin/audit").json()["entries"][0]
    assert (entry["action"], entry["detail"]["restored"]) == ("policy.rollback", version)


def test_typed_cell_survives_browser_back(installation, open_tab):
    tab = open_tab(installation.server, installation.keys["admin"])
    follow_link(tab, "Policy")
    tab.get_by_label("Rule 1, Code").fill("typed")
    click_and_navigate(tab, "Back-test")
    tab.go_back()
    expect(tab.get_by_label("Rule 1, Code")).to_have_value("typed")


def test_form_is_sent_again_after_sign_out(installation, admin):
    token, version = admin.csrf, get_live_policy(installation)["version"]
    admin.submit_form("/console/sign-out")
    assert admin.submit_policy("# typed\n", "check", version).response.status_code == 401
    admin.sign_in(installation.keys["admin"])
    assert "# typed" in admin.submit_policy("# typed\n", "check", version, csrf=token).text


def test_stale_draft_conflicts_and_is_kept(installation, admin):
    version = get_live_policy(installation)["version"]
    early_backtest = admin.submit_policy(f"{POLICY}# mine\n", base_version=version)
    set_policy(installation.context, "consumer", f"{POLICY}# theirs\n", "colleague")
    late_backtest = admin.submit_policy(f"{POLICY}# mine\n", base_version=version)
    for backtest_page in (early_backtest, late_backtest):
        page = save_backtested_policy(admin, backtest_page, force="true", reason="Forced")
        assert "was saved by colleague" in page.text
    assert get_live_policy(installation)["toml"].endswith("# theirs\n")
    editor_page = admin.open_page(
        next(link for link in page.links if "/policy?" in link and "result" in link)
    )
    assert "+# theirs" in editor_page.text
    assert "# mine\n</textarea>" in editor_page.response.text
    editor_page = admin.submit_policy("# mine\n", f"replace:{version + 1}", base_version=version)
    assert editor_page.get_input_value("base_version") == str(version + 1)


def test_forced_save_needs_reason_and_stores_tested_text(installation, admin):
    tested_toml = "# paused\ncutoff.score = 900\n"
    page = admin.submit_policy(tested_toml)
    assert "Saving needs a reason" in page.text
    assert "was not saved" in save_backtested_policy(admin, page).text
    assert "is required" in save_backtested_policy(admin, page, force="true").text
    assert get_live_policy(installation)["toml"] == POLICY
    save_backtested_policy(admin, page, force="true", reason="Lending paused.", policy="cutoff.score = 1")
    assert get_live_policy(installation)["toml"] == tested_toml
    entry = installation.server.get_client().get("/admin/audit").json()["entries"][0]
    assert (entry["action"], entry["detail"]["forced"]) == ("policy.set", "Lending paused.")


def test_backtest_compares_with_live_policy_and_downloads_every_swap(admin):
    assert re.search(r"Decided otherwise\s*0\s*0.0%", admin.submit_policy(POLICY).text)
    page = admin.submit_policy("cutoff.score = 900\n")
    swaps = list(
        csv.DictReader(admin.open_page(next(link for link in page.links if ".csv" in link)).text.splitlines())
    )
    assert f"the first 50 of the {len(swaps)} swaps" in page.text
    assert {swap["would_be"] for swap in swaps} == {"reject"}


@pytest.mark.parametrize(
    ("toml", "expected_message"),
    [
        ("[cutoff\n", "The policy: is not valid TOML"),
        (" ", "The policy: is empty"),
        (
            POLICY.replace('"reject"', '"deny"'),
            "Rule 1 (huge), Action: must be 'reject' or 'refer' (line 18)",
        ),
        (f'{POLICY}[[tests]]\nname = "T"\nexpect.cutoff = 1\n', "Test 1: 'T' failed: expected cutoff 1"),
    ],
)
def test_invalid_toml_is_reported_and_kept(admin, toml, expected_message):
    page = admin.submit_policy(toml)
    assert expected_message in page.text
    assert toml in page.text


def test_result_pages_follow_redirect(admin):
    for page in (
        admin.submit_policy(POLICY),
        admin.submit_policy("["),
        admin.submit_form("/console/outcomes", {"file": ("o.csv", b"application_id,bad\nunknown,1\n")}),
        admin.submit_form("/console/outcomes", encoding="latin-1"),
        admin.submit_form("/console/models/1/shadow"),
        admin.submit_form("/console/models/1/promote", force="true"),
        admin.submit_form("/console/models/import"),
    ):
        assert [response.status_code for response in page.response.history] == [303], page.path
        assert HtmlPage(admin.get(page.response.url).raise_for_status()).text == page.text


def test_stored_result_is_readable_only_at_its_path(admin):
    query = admin.submit_policy(POLICY).response.url.query.decode()
    for path in (f"policy?{query}", f"models/1?{query}", "policy/backtest", "policy?result=%00"):
        assert admin.get(f"/console/{path}").status_code == 404


def test_application_form_shows_inputs_and_omits_derived_fields(admin):
    page = admin.open_page("/console/apply")
    tags_by_name = {attributes.get("name"): tag for tag, attributes in page.elements}
    names = ("fraud_flag", "channel", "employed_since", "doubled_amount")
    assert [tags_by_name.get(f"field:{name}") for name in names] == ["select", "select", "input", None]
    assert re.search(r"Fraud flag\s*optional\s*Yes\s*No\s", page.text)

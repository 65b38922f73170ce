"""The binning page."""

import csv
import tomllib

import pytest
from playwright.sync_api import expect

from tests.console.test_browser import click_and_navigate
from tests.support.shaped_loans import generate_loan_frame

FRAME = generate_loan_frame().select("housing", "dealer", "income", "bad")
CONTENT = FRAME.write_csv().encode()
FORM = {"target": "bad", "values_of": "bad", "bad": "1", "families": "logit"}


def is_within_viewport(tab):
    return tab.evaluate(
        """[...document.querySelectorAll(".stacked :is(input, select, button)")]
        .every((control) => control.getBoundingClientRect().right <= innerWidth)"""
    )


def test_regrouped_bins_are_on_the_card(create_deployment, open_console, browser):
    context = browser.new_context(viewport={"width": 375, "height": 740}, java_script_enabled=False)
    with create_deployment(trained=False) as deployment, context:
        server = deployment.start_server()
        analyst = open_console(server, deployment.keys["analyst"])
        url = analyst.upload_loans(CONTENT, "p")
        analyst.submit_form(url, **FORM)
        context.add_cookies(
            [{"name": name, "value": value, "url": server.url} for name, value in analyst.cookies.items()]
        )
        tab = context.new_page()
        tab.goto(url)
        assert is_within_viewport(tab)

        def list_bins():
            return tab.locator(".bins tbody th").all_inner_texts()

        click_and_navigate(tab, "Bins of housing")
        tab.get_by_label("Group of own").fill(tab.get_by_label("Group of rent").input_value())
        tab.get_by_label("Keep the field on the card").check()
        click_and_navigate(tab, "Apply")
        expected_bins = {"housing": [label for label in list_bins() if label != "rare levels"]}
        assert sorted(sorted(label.split(", ")) for label in expected_bins["housing"]) == [
            ["council"],
            ["own", "rent"],
            ["parents"],
        ]

        tab.get_by_label("Another field").select_option("income")
        click_and_navigate(tab, "Show its bins")
        automatic_bin_count = len(list_bins())
        click_and_navigate(tab, "Merge bin 2 with the next")
        assert len(list_bins()) == automatic_bin_count - 1
        click_and_navigate(tab, "Split bin 2")
        assert len(list_bins()) == automatic_bin_count
        tab.get_by_label("Upper edge of bin 1", exact=True).fill("1777.25")
        click_and_navigate(tab, "Apply")
        assert is_within_viewport(tab)
        expect(tab.locator('[data-label="Loans"]').first).to_have_text(str((FRAME["income"] < 1777.25).sum()))
        expected_bins["income"] = [label.replace("−∞", "-inf").replace("∞", "inf") for label in list_bins()]

        click_and_navigate(tab, "Apply and go back")
        click_and_navigate(tab, "Train")
        assert server.wait_for_job(tab.url.partition("?")[0].rpartition("/")[2])["status"] == "succeeded"
        card = list(csv.DictReader(analyst.get("/console/models/1/card.csv?product=p").text.splitlines()))
    for name, labels in expected_bins.items():
        card_labels = [
            row["bin"].replace('"', "") for row in card if row["field"] == name
        ]  # levels are quoted
        assert [label for label in card_labels if label not in ("missing", "any other value")] == labels


@pytest.fixture
def admin(console_deployment, open_console):
    return open_console(console_deployment.server, console_deployment.keys["admin"])


def test_edits_are_validated_and_written_to_the_spec(admin):
    upload_url = admin.upload_loans(CONTENT, "shaped")
    page = admin.submit_form(upload_url, **FORM, bins="income")
    income_url, path = str(page.response.url), page.path.removesuffix("/bins")

    def download_fields():
        return tomllib.loads(admin.get(f"{path}/spec.toml?train=shaped").text).get("fields", {})

    for text, expected_message in (("2,5k", "is not a number"), ("1e9", "leaves no loan on one side")):
        page = admin.submit_form(income_url, edge=["3000", text])
        assert page.response.request.method == "GET"
        assert f"“{text}” {expected_message}" in page.text
    assert download_fields() == {"income": {}}

    admin.submit_form(income_url, edge=["3000", "", "2500"], force="true", direction="none")
    dealer_url = income_url.replace("field=income", "field=dealer")
    levels = [f"d{index}" for index in range(30)]
    admin.submit_form(
        dealer_url, level=levels, group=[index // 10 + 1 for index in range(30)], action="merge:2"
    )
    fields = download_fields()
    assert fields["income"] == {"edges": [2500, 3000], "force": True, "monotone": "none"}
    assert sorted(map(set, fields["dealer"]["groups"]), key=len) == [set(levels[:10]), set(levels[10:])]

    admin.submit_form(dealer_url, action="reset")
    assert download_fields()["dealer"] == {}
    assert admin.get(income_url.replace("field=income", "field=bad")).status_code == 404

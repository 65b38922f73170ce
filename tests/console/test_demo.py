"""The demo's simulated history."""

import re

import pytest

from app.services.demo.provisioning import is_demo_ready, train_demo
from app.simulation.portfolio import generate_applications


@pytest.fixture(scope="module")
def demo(create_deployment):
    """A demo provisioned in three attempts, the first two of them interrupted."""
    with create_deployment(trained=False) as deployment:
        for interrupt_at in (0.78, 0.86):

            def interrupt(progress, _, interrupt_at=interrupt_at):
                if progress >= interrupt_at:
                    raise KeyboardInterrupt

            with pytest.raises(KeyboardInterrupt):
                train_demo(deployment.context, "test", interrupt)
            assert not is_demo_ready(deployment.context)
        train_demo(deployment.context, "test", lambda *_: None)
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


def test_interrupted_setup_resumes_without_duplicates(demo):
    assert is_demo_ready(demo.context)
    assert (demo.count_rows("runs"), demo.count_rows("policies")) == (2, 2)
    assert demo.execute_sql("SELECT count(*), count(DISTINCT application_id) FROM decisions") == [
        (6300, 6300)
    ]
    assert demo.execute_sql("SELECT max(n) FROM (SELECT count(*) n FROM reviews GROUP BY decision_id)") == [
        (1,)
    ]
    assert demo.execute_sql("SELECT count(*) FROM decisions WHERE borrower_id NOT LIKE 'simulated-%'") == [
        (0,)
    ]


def test_demo_has_referrals_alerts_and_passing_candidate(demo):
    api = demo.server.get_client()
    assert api.get("/decisions?unsettled=true").json()["decisions"]
    assert {alert["kind"] for alert in api.get("/products/demo/monitoring").json()["alerts"]} >= {
        "drift",
        "calibration",
        "vintage",
    }
    latest_version = api.get("/admin/products/demo/models").json()["models"][-1]["version"]
    assessment = api.get(f"/admin/products/demo/models/{latest_version}/assessment").json()
    assert assessment["passed"]
    assert assessment["comparison"]["low"] > 0


def test_demo_pages_have_content_and_fit_mobile_viewport(demo, open_console, open_tab):
    tab = open_tab(demo.server, demo.keys["admin"])
    tab.set_viewport_size({"width": 360, "height": 740})
    pages = [
        page
        for page in open_console(demo.server, demo.keys["admin"]).crawl_pages(1)
        if not page.path.partition("?")[0].endswith((".csv", ".html"))
    ]
    assert len(pages) >= 15
    for page in pages:
        assert tab.goto(str(page.response.url)).ok, page.path
        assert tab.locator(".empty").count() == 0, page.path
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360, page.path


def test_demo_policy_approves_without_inputs_and_makes_offers(demo):
    applications, _ = generate_applications(200, seed=99)
    results = demo.server.score_batch(
        [{"application": application, "test": True} for application in applications]
    )
    approvals = [result for result in results if result["decision"] == "approve"]
    assert 100 < len(approvals) < 160
    assert len({result["terms"]["apr"] for result in approvals}) == 3
    assert any(result.get("offer") for result in results)


def test_demo_has_overrides_and_monitored_attribute(demo):
    api = demo.server.get_client()
    overrides = api.get("/products/demo/monitoring?since=2000-01-01").json()["overrides"]
    assert min(overrides["to_approve"], overrides["to_reject"], overrides["override_loans"]["mature"]) > 10
    proxies = api.get("/products/demo/fairness").json()["proxies"]
    assert [proxy["field"] for proxy in proxies if proxy["protected_field"] == "ethnicity"] == ["region"]


def test_monthly_pack_is_self_contained_with_one_page_summary(demo, browser):
    path = demo.directory / "pack.html"
    report = demo.run_cli_json("monitor", "--product", "demo", "--by", "channel", "--out", path)
    with browser.new_context(viewport={"width": 703, "height": 1016}) as context:  # A4 inside its margins
        tab, urls, messages = context.new_page(), [], []
        tab.on("request", lambda request: urls.append(request.url))
        tab.on("console", lambda message: messages.append(message.text))
        tab.emulate_media(media="print")
        tab.goto(path.as_uri())
        assert (urls, messages) == ([path.as_uri()], [])
        assert tab.evaluate("document.querySelector('#summary').getBoundingClientRect().bottom") < 1016
        assert tab.evaluate("document.documentElement.scrollWidth") <= 703
        assert tab.evaluate("[...document.links].every((link) => document.querySelector(link.hash))")
        assert tab.locator("#summary .alerts").first.locator("li").count() == min(len(report["alerts"]), 6)
        assert tab.evaluate("[...document.querySelectorAll('main > [id]')].map((section) => section.id)")[
            :10
        ] == [
            *("summary", "volumes", "drift", "vintages", "performance", "field-bad-rates"),
            *("rules", "overrides", "segments", "challenger"),
        ]
        for heading in tab.locator("h2").all_text_contents():
            if not heading.startswith(("Challenger", "What moved most", "Proxies")):
                assert re.search(r"version.*\d{4}-\d\d|\d{4}-\d\d.*version", heading), heading
        assert "Ethnicity" in tab.locator("#approval-ratios").inner_text()

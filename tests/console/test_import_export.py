"""Moving a model over HTTP and in the console, and using a version that has no stored loans."""

import pytest

from tests.services.portability.test_bundles import replace_member, replace_model
from tests.support.fixtures import PRODUCT

MODELS_PATH = f"/admin/products/{PRODUCT}/models"


@pytest.fixture(scope="module")
def target(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        deployment.server = deployment.start_server("--no-worker")
        yield deployment


@pytest.fixture(scope="module")
def bundle(console_deployment):
    return (
        console_deployment.server.get_client("analyst")
        .get(f"{MODELS_PATH}/1/export")
        .raise_for_status()
        .content
    )


def test_imported_version_serves_and_is_monitored(
    console_deployment, target, bundle, applicants, open_console
):
    client = target.server.get_client()
    refusal = client.post(f"{MODELS_PATH}/import", files={"file": bundle[:-9]})
    assert (refusal.status_code, refusal.json()["code"]) == (422, "damaged_bundle")
    assert client.post(f"{MODELS_PATH}/import", files={"file": bundle}).json()["version"] == 1
    client.post(f"{MODELS_PATH}/1/promote").raise_for_status()
    requests = [
        {"product": PRODUCT, "application_id": f"A{index}", "application": application}
        for index, application in enumerate(applicants[:100])
    ]
    expected, actual = (
        [[result[key] for key in ("decision", "score", "pd", "reasons")] for result in results]
        for results in (
            console_deployment.server.score_batch([request | {"test": True} for request in requests]),
            target.server.score_batch(requests),
        )
    )
    assert actual == expected

    outcomes = [{"application_id": f"A{index}", "bad": index % 3 == 0} for index in range(100)]
    client.post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes}).raise_for_status()
    client.get(f"/products/{PRODUCT}/monitoring").raise_for_status()
    console = open_console(target.server, target.keys["analyst"])
    page = console.submit_form("/console/models/import", {"file": ("model.zip", bundle)}, product=PRODUCT)
    assert "Imported as version 2" in page.text
    page = console.open_page(next(link for link in page.links if "/models/2" in link))
    assert "imported from version 1 of 'consumer'" in page.text
    assert "were not checked" in page.text
    shadow = client.get(f"{MODELS_PATH}/2/shadow").raise_for_status().json()
    assert shadow["agreement"] == 1
    assert any("are not stored here" in note for note in shadow["notes"])
    assert {page.response.status_code for page in console.crawl_pages()} == {200}


def test_console_export_of_rows_needs_checkbox(target, bundle, open_console):
    console = open_console(target.server, target.keys["analyst"])
    files = {"file": ("model.zip", replace_model(bundle, holds_rows=True))}
    assert "holds rows" in console.submit_form("/console/models/import", files, product="rows").text
    path = "/console/models/1/export?product=rows"
    assert "holds rows of its training data" in console.open_page(path.replace("/export", "")).text
    assert "To export it, pass" in console.submit_form(path, format="bundle").text
    response = console.post(path, data={"csrf": console.csrf, "include_rows": "true"})
    assert response.headers["content-disposition"] == 'attachment; filename="rows-v1.zip"'


def test_imported_report_runs_no_script(target, bundle, browser, tmp_path):
    report = b"<title>inert</title><script>document.title = 'executed'</script><p>Report</p>"
    client, path = target.server.get_client(), "/admin/products/scripted/models"
    client.post(
        f"{path}/import", files={"file": replace_member(bundle, "report.html", report)}
    ).raise_for_status()
    saved_path = tmp_path / "report.html"
    saved_path.write_bytes(client.get(f"{path}/1/report").content)
    with browser.new_context(
        extra_http_headers={"Authorization": client.headers["authorization"]}
    ) as context:
        tab = context.new_page()
        for url in (saved_path.as_uri(), f"{target.server.url}{path}/1/report"):
            tab.goto(url)
            assert (tab.title(), tab.inner_text("p")) == ("inert", "Report")
        assert tab.evaluate("window.origin") == "null"


def test_points_card_downloads_and_other_family_names_it(console_deployment, open_console):
    console = open_console(console_deployment.server, console_deployment.keys["analyst"])
    form = {"csrf": console.csrf, "format": "sql", "dialect": "sqlite"}
    sql = console.post("/console/models/1/export", data=form).text
    assert "For SQLite" in sql
    client = console_deployment.server.get_client("analyst")
    assert client.get(f"{MODELS_PATH}/1/export?format=sql&dialect=sqlite").text == sql
    assert "<Scorecard" in client.get(f"{MODELS_PATH}/1/export?format=pmml").text
    refusal = client.get(f"{MODELS_PATH}/2/export?format=pmml").json()
    assert refusal["code"] == "not_a_points_card"
    assert "Version 1 is a points card" in refusal["detail"]

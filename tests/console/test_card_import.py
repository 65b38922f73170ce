"""Importing a points card by command, over HTTP and in the console, and using one that has no past loans."""

import pytest

from tests.services.portability.test_card_import import CARD, build_loans
from tests.support.fixtures import PRODUCT

MODELS_PATH = f"/admin/products/{PRODUCT}/models"


@pytest.fixture(scope="module")
def target(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        (deployment.directory / "card.csv").write_bytes(CARD)
        result = deployment.run_cli_json(
            "models", "import", "card.csv", "--product", PRODUCT, "--scale", "200,10,15"
        )
        deployment.server = deployment.start_server("--no-worker")
        promotion = {"force": True, "reason": "We have no history"}
        deployment.server.get_client().post(
            f"{MODELS_PATH}/{result['version']}/promote", json=promotion
        ).raise_for_status()
        yield deployment


def test_card_without_data_is_served_and_monitored(target, open_console):
    client = target.server.get_client()
    requests = [
        {"application_id": f"A{index}", "application": {"income": 40 * index, "housing": "own"}}
        for index in range(100)
    ]
    assert [result["score"] for result in target.server.score_batch(requests)] == [203] * 38 + [215] * 37 + [
        236
    ] * 25
    outcomes = [{"application_id": f"A{index}", "bad": index % 9 == 0} for index in range(100)]
    client.post("/outcomes", json={"product": PRODUCT, "outcomes": outcomes}).raise_for_status()
    report = client.get(f"/products/{PRODUCT}/monitoring").raise_for_status().json()
    assert (report["status"], report["score_psi"], report["training_approval_rate"]) == (
        "no_baseline",
        None,
        None,
    )
    client.get("/metrics").raise_for_status()
    console = open_console(target.server, target.keys["admin"])
    for path in ("policy", "monitoring", "models", "models/1", "models/1/report"):
        assert "without past loans" in console.open_page(f"/console/{path}").text
    assert {page.response.status_code for page in console.crawl_pages()} == {200}


def test_uploads_take_scale_and_data(target, open_console):
    client, loans = target.server.get_client("analyst"), build_loans()[0]
    refusal = client.post(f"{MODELS_PATH}/import", files={"file": CARD}, data={"scale": "200"})
    assert (refusal.status_code, refusal.json()["errors"][0]["field"]) == (422, "scale")
    form = {"scale": "200,10,15", "target": "bad", "bad": "1"}
    result = client.post(f"{MODELS_PATH}/import", files={"file": CARD, "data": loans}, data=form).json()
    assert (result["policy"], result["assessment"]["passed"]) == ("identical", True)
    console = open_console(target.server, target.keys["analyst"])
    files = {"file": ("card.csv", CARD + b"income,2000-2500,1\n"), "data": ("loans.csv", loans)}
    assert (
        "Row 9 of the card"
        in console.submit_form("/console/models/import", files, product="new", **form).text
    )
    page = console.submit_form(
        "/console/models/import", files | {"file": ("card.csv", CARD)}, product="new", **form
    )
    assert "Imported as version 1" in page.text
    assert "Its AUC is" in page.text

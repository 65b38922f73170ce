"""What changes when a database of release 0.1.0 is migrated."""

import pickle

import pytest

from app.services.evaluation.promotion import promote_version as promote_model
from app.services.evaluation.promotion import roll_back_version
from app.services.registry.loading import load_decision_engine
from tests.console.client import ConsoleClient
from tests.formats import sample_inputs
from tests.formats.write_samples import PRODUCT, promote_version
from tests.support.fixtures import DATABASES, train_on_csv


@pytest.fixture(params=DATABASES)
def upgraded_deployment(request, restore_database):
    with restore_database("0.1.0", request.param) as deployment:
        yield deployment


@pytest.fixture
def upgraded_sqlite(restore_database):
    with restore_database("0.1.0", "sqlite") as deployment:
        yield deployment


def test_migration_copies_live_policy_to_format_2(upgraded_deployment):
    query = "SELECT format, toml FROM policies WHERE product = :product ORDER BY version"
    formats, texts = zip(*upgraded_deployment.execute_sql(query, product=PRODUCT), strict=True)
    assert formats == (1, 1, 1, 2)
    assert texts[2] == texts[3] == sample_inputs.STRICT_POLICY
    assert upgraded_deployment.run_cli_json("policy", "show", "--product", PRODUCT)["version"] == 4
    with upgraded_deployment.run_server("--no-worker") as server:
        entry = server.get_client().get("/admin/audit", params={"product": PRODUCT}).json()["entries"][0]
    assert (entry["actor"], entry["action"]) == ("migration:0006", "policy.set")
    assert entry["detail"] == {"version": 4, "copy_of": 3, "format": 2}


def test_pickled_engine_keeps_policy_format(upgraded_sqlite):
    engines = [load_decision_engine(upgraded_sqlite.context, PRODUCT, policy=version) for version in (3, 4)]
    assert [pickle.loads(pickle.dumps(engine)).policy.format for engine in engines] == [1, 2]


@pytest.mark.parametrize(("product", "expected_live"), [("waiting", 2), ("waiting_with_policy", None)])
def test_first_model_after_migration_waits_only_for_custom_policy(upgraded_sqlite, product, expected_live):
    loans = sample_inputs.simulate_loans_csv(1000).encode()
    assert train_on_csv(upgraded_sqlite, loans, product, spec=sample_inputs.SPEC)["live"] == expected_live


def test_released_live_model_is_marked_until_replaced(upgraded_sqlite):
    deployment, warning = upgraded_sqlite, "Live version 1 predates the safe defaults"
    with deployment.run_server("--no-worker") as server, ConsoleClient(server) as console:
        console.sign_in(deployment.keys["admin"])

        def fetch_outputs():
            paths = ("overview", "models", "models/1")
            return [
                deployment.run_cli("models", "list", "--product", PRODUCT).stdout,
                server.get_client().get(f"/admin/products/{PRODUCT}/models").raise_for_status().text,
                *(
                    console.get(f"/console/{path}?product={PRODUCT}").raise_for_status().text
                    for path in paths
                ),
            ]

        assert [warning in output for output in fetch_outputs()] == [True] * 5
        loans = sample_inputs.simulate_loans_csv(1000).encode()
        promote_version(server, train_on_csv(deployment, loans, spec=sample_inputs.SPEC)["champion"])
        assert ["predates the safe defaults" in output for output in fetch_outputs()] == [False] * 5
    models = deployment.run_cli_json("models", "list", "--product", PRODUCT)["models"]
    actual = [(model["format"], model["predates_safe_defaults"]) for model in models]
    assert actual == [(1, True), (1, True), (1, True), (2, False)]


def test_migrated_unknown_level_does_not_block_rollback(upgraded_sqlite):
    assert "variabel" in upgraded_sqlite.run_cli_json("policy", "show", "--product", PRODUCT)["toml"]
    context = upgraded_sqlite.context
    promote_model(context, PRODUCT, 2, "test", "Forced")
    assert roll_back_version(context, PRODUCT, None, "test")["live"] == 1


def test_migrated_policy_fails_closed_with_released_model(upgraded_sqlite):
    strong_application = {
        "bureau_score": 800,
        "income": 5000,
        "loan_amount": 2000,
        "enquiries": 0,
        "guarantor": "Y",
    }
    strong_application |= {"housing": "owned", "purpose": "car", "rate_type": "fixed", "age": 40}
    changes = [{"fraud_flag": "N"}, {"fraud_flag": "Y"}, {"fraud_flag": "N", "bureau_score": None}]
    with upgraded_sqlite.run_server("--no-worker") as server:
        results = server.score_batch([{"application": strong_application | change} for change in changes])
    assert [(row["policy_version"], row["decision"]) for row in results[:2]] == [
        (4, "approve"),
        (4, "reject"),
    ]
    assert results[2]["reasons"][0]["text"] == "Bureau score was not provided"
    assert results[2]["warnings"] == []  # only a retrained model checks blanks

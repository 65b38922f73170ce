"""From a file and a spec to decisions over HTTP and in the log."""

import csv
import tomllib

import numpy as np
import polars as pl
import pytest

from tests.support.fixtures import PRODUCT, train_on_csv

SPEC = """
target = "bad"
bad = 1
fields.share.special = [0]
fields.history.special = [-9999, -8888]
fields.closed.special = [-9999]
"""
BASE_APPLICATION = {"months": 20, "share": 0.05, "history": 3, "postcode": "1234"}


@pytest.fixture(scope="module")
def trained_deployment(create_deployment):
    """Train a scorecard on four columns, each with one high-risk value that incorrect parsing would lose."""
    rng, row_count = np.random.default_rng(0), 2000
    is_risky = rng.random((4, row_count)) < 0.1
    loans = pl.DataFrame(
        {
            "months": np.where(is_risky[0], -9, rng.integers(0, 60, row_count)),
            "share": np.where(is_risky[1], 0, rng.integers(1, 20, row_count) / 20),
            "history": np.where(is_risky[2], -9999, rng.integers(0, 9, row_count)),
            "postcode": np.where(is_risky[3], "01234", "1234"),
            "closed": -9999,
            "bad": (rng.random(row_count) < np.where(is_risky.any(axis=0), 0.5, 0.03)).astype(int),
        }
    )
    with create_deployment(trained=False) as deployment:
        loans.write_csv(deployment.directory / "loans.csv")
        (deployment.directory / "spec.toml").write_text(SPEC)
        resolved_toml = deployment.run_cli("inspect", "loans.csv", "--spec", "spec.toml").stdout
        train_on_csv(deployment, loans.write_csv().encode(), spec=resolved_toml)
        yield deployment, tomllib.loads(resolved_toml)


def test_inspect_prints_inferred_and_declared_special_codes(trained_deployment):
    special = {name: field.get("special") for name, field in trained_deployment[1]["fields"].items()}
    assert special == {
        "months": [-9],
        "share": [0],
        "history": [-9999, -8888],
        "postcode": None,
        "closed": [-9999],
    }


def test_special_codes_and_leading_zeros_survive_scoring(trained_deployment):
    deployment = trained_deployment[0]
    changes = [{}, {"months": 0}, {"months": -9}, {"share": 0}, {"history": -9999}, {"postcode": "01234"}]
    applications = [BASE_APPLICATION | change for change in changes]
    with deployment.run_server("--no-worker") as server:
        responses = [server.score(application).json() for application in applications]
        logged = server.get_client().get(f"/decisions/{responses[-1]['decision_id']}").json()
    base_score, zero_months_score, *risky_scores = scores = [response["score"] for response in responses]
    assert max(risky_scores) < base_score - 30
    assert risky_scores[0] < zero_months_score - 30
    assert not any(response["warnings"] for response in responses)
    assert logged["application"]["postcode"] == "01234"

    pl.DataFrame(applications).write_csv(deployment.directory / "new.csv", separator=";", decimal_comma=True)
    deployment.run_cli("score", "new.csv", "--product", PRODUCT, "--out", "scored.csv")
    with (deployment.directory / "scored.csv").open() as scored_file:
        assert [int(row["score"]) for row in csv.DictReader(scored_file)] == scores

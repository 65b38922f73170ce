"""A served product whose training file has blanks, a special code, and constant and empty columns."""

import pytest

from app.estimators.families import FAMILIES
from app.policy.reasons import check_policy_names
from app.policy.schemas import parse_policy
from app.scoring.decision_engine import DecisionEngine
from app.services.registry.loading import load_model
from tests.formats import sample_inputs
from tests.support import full_policy
from tests.support.fixtures import PRODUCT, train_on_csv

SPEC = f"""\
{sample_inputs.SPEC}
[fields.branch]
type = "category"
role = "feature"

[fields.sex]
role = "ignored"
"""
# By column name: a function from the row index to the cell.
EXTRA_COLUMNS = {
    "constant_false": lambda index: "false",
    "constant_n": lambda index: "N",
    "constant_f": lambda index: "F",
    "bankruptcy": lambda index: "1" if index % 11 == 0 else "" if index % 13 == 0 else "0",
    "constant_zero": lambda index: "0",
    "empty_column": lambda index: "",
    "yes_or_blank": lambda index: "Y" if index % 9 == 0 else "",
    "branch": lambda index: f"branch {index % 31}",
    "sex": lambda index: "FM"[index % 2],
}


class ProductClient:
    def __init__(self, deployment):
        self.deployment, self.server = deployment, deployment.start_server("--no-worker")
        self.http = self.server.get_client()

    def put_policy(self, toml):
        return self.http.put(f"/admin/products/{PRODUCT}/policy", json={"toml": toml})

    def score_applications(self, toml, applications):
        """Make `toml` the live policy and return each result, having checked that it replays exactly."""
        response = self.put_policy(toml or "# The default policy.")
        assert response.status_code == 200, response.text
        results = self.server.score_batch([{"application": row, "test": True} for row in applications])
        for result in results[:12]:
            if "error" not in result:
                assert self.http.post(f"/decisions/{result['decision_id']}/replay").json()["matches"]
        return results


@pytest.fixture(scope="package")
def product(create_deployment):
    header, *rows = sample_inputs.simulate_loans_csv(4000).splitlines()
    lines = [",".join([header, *EXTRA_COLUMNS])]
    lines += [
        ",".join([row, *(build_cell(index) for build_cell in EXTRA_COLUMNS.values())])
        for index, row in enumerate(rows)
    ]
    with create_deployment(trained=False) as deployment:
        train_on_csv(deployment, "\n".join(lines).encode(), spec=SPEC)
        yield ProductClient(deployment)


@pytest.fixture
def strong_application():
    return {
        "bureau_score": 800,
        "income": 5000,
        "loan_amount": 2000,
        "enquiries": 0,
        "housing": "owned",
        "purpose": "car",
        "rate_type": "fixed",
        "guarantor": "Y",
        "age": 40,
        "branch": "branch 1",
    }


@pytest.fixture
def marginal_application(strong_application):
    """Passes the default cutoff with an average bureau score, and fails it with a low one."""
    return strong_application | {"income": 3000, "loan_amount": 4000, "guarantor": "N", "bureau_score": 700}


@pytest.fixture(scope="package")
def instalment_artifacts(create_deployment):
    """A model of each family, by name, trained on `full_policy`'s loans."""
    with create_deployment(trained=False) as deployment:
        loans = full_policy.simulate_loans_csv(1500)
        train_on_csv(deployment, loans, spec=full_policy.SPEC, families=tuple(FAMILIES))
        artifacts = [
            load_model(deployment.context, PRODUCT, version) for version in range(1, len(FAMILIES) + 1)
        ]
    return {artifact.model.family: artifact for artifact in artifacts}


@pytest.fixture(scope="package")
def build_engine(instalment_artifacts):
    def build_checked_engine(toml, family="logit"):
        artifact, policy = instalment_artifacts[family], parse_policy(toml)
        engine = DecisionEngine(artifact.model, artifact.baseline, policy)
        check_policy_names(policy, artifact.model.schema)
        return engine

    return build_checked_engine

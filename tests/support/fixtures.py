"""Trained installations for tests. Each is a copy of one that is trained once per database."""

import shutil

import pytest

from app.services.auth.api_keys import create_key
from app.services.auth.permissions import ROLES
from app.services.training.schemas import TrainingOrder
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from tests.support.deployment import Installation
from tests.support.postgres import PostgresServer, find_postgres_binaries

PRODUCT = "consumer"
VERSIONS = {"logit": 1, "lvq": 2, "svm": 3}  # the points card is live
DATABASES = ("sqlite", "postgresql")


def train_on_csv(deployment, content, product=PRODUCT, **order):
    """Train in this process on the CSV bytes `content`."""
    from app.services.training.pipeline import Upload, train_product

    order = TrainingOrder(product=product, **{"families": ("logit",)} | order)
    return train_product(deployment.context, order, Upload("loans.csv", content), None, "test")


@pytest.fixture(scope="session")
def postgres():
    if find_postgres_binaries() is None:
        pytest.skip("PostgreSQL is not installed")
    # fsync matters only if the operating system crashes; a killed server still keeps every commit.
    with PostgresServer("fsync=off") as server:
        yield server


@pytest.fixture(scope="session")
def applicants():
    """Simulated applications that the trained product accepts."""
    return generate_applications(600, seed=7)[0]


@pytest.fixture(scope="session")
def create_deployment(request, tmp_path_factory):
    """A factory of installations with a key for each role: `with create_deployment(database, trained=True)`."""
    originals = {}

    def create_empty(database):
        url = request.getfixturevalue("postgres").create_database() if database == "postgresql" else None
        deployment = Installation(tmp_path_factory.mktemp(database), url)
        deployment.keys = {role: create_key(deployment.context, role, role, "test") for role in ROLES}
        return deployment

    def create(database="sqlite", trained=True):
        if not trained:
            return create_empty(database)
        if database not in originals:
            with create_empty(database) as originals[database]:
                loans = loans_csv(3000, seed=1)
                train_on_csv(originals[database], loans, spec=SPEC)
                train_on_csv(originals[database], loans, spec=SPEC, families=("lvq", "svm"))
        original, directory = originals[database], tmp_path_factory.mktemp(database)
        if database == "sqlite":
            shutil.copy(original.directory / "lendscore.db", directory)
            return Installation(directory, keys=original.keys)
        return Installation(
            directory,
            request.getfixturevalue("postgres").create_database(original.database_url),
            original.keys,
        )

    return create


@pytest.fixture(params=DATABASES)
def deployment(request, create_deployment):
    """A trained installation private to the test, on each database in turn."""
    with create_deployment(request.param) as installation:
        yield installation


@pytest.fixture
def sqlite_deployment(create_deployment):
    """A trained installation private to the test, for tests that do not depend on the database."""
    with create_deployment("sqlite") as installation:
        yield installation


@pytest.fixture(scope="session", params=DATABASES)
def shared_deployment(request, create_deployment):
    """A trained installation shared by many tests, which must not change its live model, policy or keys."""
    with create_deployment(request.param) as installation:
        yield installation


@pytest.fixture(scope="session")
def server(shared_deployment):
    return shared_deployment.start_server("--no-worker")

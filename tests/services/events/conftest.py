import pytest

from app.storage.events import record_event
from tests.support.fixtures import DATABASES, PRODUCT


@pytest.fixture(params=DATABASES)
def empty_deployment(request, create_deployment):
    with create_deployment(request.param, trained=False) as deployment:
        yield deployment


@pytest.fixture
def record_policy_events():
    def record(deployment, *versions):
        with deployment.context.database.write() as connection:
            for version in versions:
                record_event(connection, "policy.changed", PRODUCT, {"version": version})

    return record

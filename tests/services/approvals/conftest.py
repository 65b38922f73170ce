import pytest

from tests.support.approvals import require_approvals


@pytest.fixture
def context(deployment):
    """The context of an installation that requires approvals, on each database in turn."""
    return require_approvals(deployment)


@pytest.fixture
def sqlite_context(sqlite_deployment):
    return require_approvals(sqlite_deployment)

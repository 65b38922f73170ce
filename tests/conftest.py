import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")

pytest_plugins = ["tests.support.fixtures"]


@pytest.fixture(scope="session")
def public_data_directory():
    """The directory of public credit data, which is not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("LENDSCORE_TEST_DATA", default))
    if not directory.is_dir():
        pytest.skip("public credit data is absent: set LENDSCORE_TEST_DATA")
    return directory.resolve()

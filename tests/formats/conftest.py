import gzip
import subprocess

import pytest

from app.services.auth.api_keys import create_key
from tests.formats.write_samples import SAMPLES_DIRECTORY
from tests.support.deployment import Installation


@pytest.fixture(scope="session")
def read_sample():
    def read_file(release, name):
        return gzip.decompress((SAMPLES_DIRECTORY / release / f"{name}.gz").read_bytes())

    return read_file


@pytest.fixture(scope="session")
def restore_database(request, tmp_path_factory, read_sample):
    """`restore_database(release, database)` returns a migrated Installation of a sample; use it in a `with`."""

    def restore_sample(release, database):
        directory, url = tmp_path_factory.mktemp(database), None
        if database == "sqlite":
            (directory / "lendscore.db").write_bytes(read_sample(release, "sqlite.db"))
        else:
            postgres = request.getfixturevalue("postgres")
            url = postgres.create_database()
            command = [postgres.binary_directory / "psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", url]
            dump = read_sample(release, "postgresql.sql")
            subprocess.run(command, input=dump, check=True, capture_output=True)
        deployment = Installation(directory, url)
        key = create_key(deployment.context, "tester", "admin", "test")
        deployment.keys = {"admin": key, "scorer": key}
        return deployment

    return restore_sample

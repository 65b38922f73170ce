"""What the serving benchmarks share: a trained product on either database, and load that checks its rows."""

import shutil
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from app.services.auth.api_keys import create_key
from app.services.evaluation.promotion import promote_version
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.load import CLIENT_CORE, SERVER_CORE, run_load, write_bodies
from benchmarks.peer_environments import WORK_DIRECTORY
from tests.support.deployment import LENDSCORE, Installation
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.postgres import PostgresServer

LOAN_COUNT = 20_000
DATABASES = ("PostgreSQL", "SQLite")
# As the operations page advises. Durability is left at its defaults: fsync and synchronous_commit are on.
POSTGRESQL_SETTINGS = ("shared_buffers=1GB", "max_wal_size=8GB")
INITDB_OPTIONS = ("--wal-segsize=2",)


class BenchmarkEnvironment(ExitStack):
    def __init__(self, families=(), databases=DATABASES):
        super().__init__()
        try:
            self._prepare(families, databases)
        except BaseException:  # or PostgreSQL would be left running
            self.close()
            raise

    def _prepare(self, families, databases):
        WORK_DIRECTORY.mkdir(exist_ok=True)
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(dir=WORK_DIRECTORY)))
        self.loans, self.applications = loans_csv(LOAN_COUNT, seed=0), generate_applications(5000, seed=1)[0]
        self.bodies, self.bodies_with_borrower = (
            write_bodies(
                self.directory / name,
                (
                    {"application_id": "@ID", **extra_keys, "application": application}
                    for application in self.applications
                ),
            )
            for name, extra_keys in (("bodies.jsonl", {}), ("borrowers.jsonl", {"borrower_id": "@BORROWER"}))
        )
        self.postgres = self.enter_context(
            PostgresServer(*POSTGRESQL_SETTINGS, prefix=CLIENT_CORE, initdb=INITDB_OPTIONS)
        )
        self._originals = {}
        for database in databases:
            url = self.postgres.create_database() if database == "PostgreSQL" else None
            with Installation(self.directory / database, url) as original:
                original.keys = {
                    role: create_key(original.context, role, role, "benchmark")
                    for role in ("scorer", "admin")
                }
                run = train_on_csv(
                    original, self.loans, spec=SPEC, families=families, options={"score_protected": True}
                )
            self._originals[database] = original
        self.versions = {model["family"]: model["version"] for model in run["models"]}
        self.champion = next(
            family for family, version in self.versions.items() if version == run["champion"]
        )

    @contextmanager
    def create_deployment(self, database, family="logit"):
        """Yield an installation with an empty decision log, whose commands are pinned to the server core."""
        original = self._originals[database]
        with tempfile.TemporaryDirectory(dir=self.directory) as directory:
            url = self.postgres.create_database(original.database_url) if database == "PostgreSQL" else None
            if url is None:
                shutil.copy(original.directory / "lendscore.db", directory)
            with Installation(directory, url, original.keys, (*SERVER_CORE, LENDSCORE)) as deployment:
                promote_version(
                    deployment.context, PRODUCT, self.versions[family], "benchmark", "To be measured."
                )
                yield deployment
            if url:
                self.postgres.drop_database(url)


def run_verified_load(deployment, server, bodies, connections, seconds):
    """Load /score and check that every response has a row. Requests cut off at the end may have one too."""
    initial_count = deployment.count_rows("decisions")
    load = run_load(f"{server.url}/score", bodies, connections, seconds, deployment.keys["scorer"])
    time.sleep(0.1)
    new_row_count = deployment.count_rows("decisions") - initial_count
    if not load.response_count <= new_row_count <= load.response_count + connections:
        raise RuntimeError(f"{load.response_count} responses, but {new_row_count} rows")
    return load

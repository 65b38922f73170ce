import importlib
import pkgutil
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext

import app.storage
from app.errors import Conflict, Unavailable
from app.services.context import open_context
from app.settings import Settings
from app.storage.columns import metadata
from app.storage.database import Database
from app.storage.migrate import get_migrations_directory
from tests.support.deployment import Installation
from tests.support.fixtures import DATABASES

# Each process finishes its imports, then blocks on stdin, so that all three migrate concurrently.
MIGRATION_SCRIPT = """
import alembic.command, psycopg
from app.services.context import open_context
print(flush=True)
input()
open_context()
"""


@pytest.fixture(params=DATABASES)
def unmigrated_deployment(request, tmp_path):
    url = request.getfixturevalue("postgres").create_database() if request.param == "postgresql" else None
    with Installation(tmp_path, url) as deployment:
        yield deployment


def test_concurrent_processes_migrate_once(unmigrated_deployment):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    arguments = [sys.executable, "-c", MIGRATION_SCRIPT]
    processes = [
        subprocess.Popen(arguments, env=unmigrated_deployment.environment, bufsize=0, **pipes)
        for _ in range(3)
    ]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
    assert [(process.communicate()[1], process.returncode) for process in processes] == [(b"", 0)] * 3
    assert unmigrated_deployment.count_rows("alembic_version") == 1


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrations_match_table_metadata(unmigrated_deployment):
    # Alembic cannot compare this index's expression. The history look-up's tests depend on it.
    options = {"include_object": lambda _, name, *__: name != "decisions_by_borrower"}
    for module in pkgutil.iter_modules(app.storage.__path__):
        importlib.import_module(f"app.storage.{module.name}")
    with unmigrated_deployment.context.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []


def test_upgrade_moves_outcome_to_corrected_borrower(unmigrated_deployment):
    with closing(Database(unmigrated_deployment.database_url)) as database, database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(get_migrations_directory()))
        command.upgrade(config, "0005")
        connection.exec_driver_sql(
            """INSERT INTO decisions (id, borrower_id, test, decided_at, product, application_id, caller,
                model_version, policy_version, decision, score, pd, bins, application, reply)
            SELECT column1, column2, column3, '2026-03-04T05:06:07.008Z', 'car', 'A-1', 'scorer',
                1, 1, 'approve', 600, 0.1, '', '{}', '{}'
            FROM (VALUES ('1', 'B-1', false), ('2', 'B-2', false), ('3', NULL, false), ('4', 'B-3', true)) AS v"""
        )
        connection.exec_driver_sql(
            "INSERT INTO outcomes VALUES ('car', 'A-1', '1', 'B-1', 1, 1, 0, 'bad', true, NULL, NULL, true, 0, 1, '[]')"
        )
    assert unmigrated_deployment.execute_sql("SELECT id FROM decisions WHERE borrower_superseded") == [("1",)]
    assert unmigrated_deployment.execute_sql("SELECT decision_id, borrower_id FROM outcomes") == [
        ("1", "B-2")
    ]


def test_newer_database_is_rejected_unmodified(unmigrated_deployment):
    unmigrated_deployment.execute_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Conflict, match=r"format 9999.*Upgrade Lendscore"):
        open_context(unmigrated_deployment.context.settings)
    assert unmigrated_deployment.execute_sql("SELECT version_num FROM alembic_version") == [("9999",)]


def test_corrupt_database_file_is_reported_unmodified(tmp_path):
    content = b"amount,term\n5200,36\n" * 100
    (tmp_path / "lendscore.db").write_bytes(content)
    completed = Installation(tmp_path).run_cli("keys", "list", expected_status=2)
    assert completed.stderr.startswith("Error: The database file is corrupt, or is not a SQLite database.")
    assert (tmp_path / "lendscore.db").read_bytes() == content


def test_unusable_postgresql_database_reports_cause(postgres):
    with psycopg.connect(postgres.build_url(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE western ENCODING 'LATIN1' TEMPLATE template0")
        connection.execute("CREATE USER guest")
    with pytest.raises(Conflict, match="LATIN1"):
        open_context(Settings(database_url=postgres.build_url("western")))

    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        connection.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    with pytest.raises(Unavailable) as raised:
        open_context(Settings(database_url=url.replace("postgres@", "guest@")))
    assert "permission denied" in str(raised.value.__cause__)

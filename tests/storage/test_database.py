"""Database URLs, session options, read-only connections, and errors that name their cause."""

import resource
import sqlite3
import subprocess
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import literal_column, select

from app.errors import Conflict, InvalidInput, TooLarge, Unavailable
from app.services.auth.api_keys import create_key
from app.simulation.portfolio import SPEC, loans_csv
from app.storage import api_keys, files
from app.storage.database import Database
from tests.support.deployment import Installation, wait_until
from tests.support.fixtures import DATABASES, train_on_csv
from tests.support.postgres import find_free_port

SERVER_DEFAULTS = {
    "DateStyle": "SQL, DMY",
    "TimeZone": "Asia/Kathmandu",
    "default_transaction_isolation": "serializable",
    "extra_float_digits": "-3",
    "synchronous_commit": "off",
}


@pytest.fixture
def set_server_option(postgres):
    """Change a setting of the shared server until the test ends."""
    original_values = {}

    def reload_and_wait(name, value):
        postgres.reload_setting(name, value)
        wait_until(lambda: postgres.query_value(f"SHOW {name}") == value)

    def set_option(name, value):
        original_values.setdefault(name, postgres.query_value(f"SHOW {name}"))
        reload_and_wait(name, value)

    yield set_option
    for name, value in original_values.items():
        reload_and_wait(name, value)


def test_connections_override_server_defaults(postgres, tmp_path):
    url = postgres.create_database()
    with psycopg.connect(url) as connection:
        for name, value in SERVER_DEFAULTS.items():
            connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {name} = '{value}'")
    query = """SELECT current_setting('transaction_isolation'), current_setting('synchronous_commit'),
        0.1::float8 + 0.2::float8, '2026-03-04 05:06:07Z'::timestamptz::text"""
    expected_row = ("read committed", "on", 0.1 + 0.2, "2026-03-04 05:06:07+00")
    with Installation(tmp_path, url) as installation:
        database = installation.context.database
        create_key(installation.context, "admin", "admin", "test")
        with database.read() as connection:
            assert len(api_keys.list_api_keys(connection)) == 1
            assert connection.exec_driver_sql(query).one() == expected_row
        with database.open_driver_connection(()) as connection:
            assert connection.execute(query).fetchone() == expected_row


@pytest.mark.parametrize("initial_value", ["on", "remote_apply"])
def test_synchronous_commit_survives_reload(postgres, set_server_option, initial_value):
    set_server_option("synchronous_commit", initial_value)
    with Database(postgres.build_url()).open_driver_connection(()) as connection:
        set_server_option("synchronous_commit", "off")
        assert connection.execute("SHOW synchronous_commit").fetchone() == (initial_value,)


def test_pool_keeps_no_read_only_connection(create_deployment, set_server_option):
    with create_deployment("postgresql", trained=False) as installation:
        database = installation.context.database
        set_server_option("default_transaction_read_only", "on")
        with pytest.raises(Unavailable, match="is read-only"):
            files.save_file(database, "probe", b"1")
        with database.read() as connection:
            read_only_pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar_one()
        set_server_option("default_transaction_read_only", "off")
        files.save_file(database, "probe", b"1")
        assert installation.execute_sql("SELECT pg_backend_pid()") != [(read_only_pid,)]


@pytest.mark.parametrize(
    "template",
    [
        "postgres://postgres@127.0.0.1:{closed_port},127.0.0.1:{port}/postgres",
        "postgresql:///postgres?host=127.0.0.1,127.0.0.1&port={closed_port},{port}&user=postgres",
        "postgresql+psycopg://postgres:p%40ss%2F@127.0.0.1:{port}/postgres?options=-c%20work_mem%3D8MB",
    ],
)
def test_libpq_url_connects(postgres, template):
    url = template.format(port=postgres.port, closed_port=find_free_port())
    with closing(Database(url)) as database, database.read() as connection:
        assert connection.exec_driver_sql("SELECT inet_server_port()").scalar_one() == postgres.port


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://user:secret/1@127.0.0.1/name",
        "postgresql://user:1@secret@127.0.0.1/name",
        "postgresql://user:secret%zz@127.0.0.1/name",
        "postgresql://user:secret@127.0.0.1/name?unknown_option=1",
        "mysql://user:secret@127.0.0.1/name",
    ],
)
def test_invalid_url_is_rejected_without_password(url):
    with pytest.raises(InvalidInput, match="LENDSCORE_DATABASE_URL") as raised:
        Database(url)
    assert "secret" not in raised.value.message


def test_old_sqlite_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(Conflict, match=r"needs 3\.35 or later"):
        Database(f"sqlite:///{tmp_path}/lendscore.db")


@pytest.mark.parametrize(
    "statement",
    [
        "SET statement_timeout = 1; SELECT pg_sleep(5)",
        "SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(5)",
    ],
)
def test_cancelled_statement_names_cause(postgres, statement):
    with (
        closing(Database(postgres.build_url())) as database,
        pytest.raises(Unavailable, match="cancelled a statement"),
        database.read() as connection,
    ):
        connection.exec_driver_sql(statement)


@pytest.mark.parametrize("database_name", DATABASES)
def test_too_many_parameters_names_cause(create_deployment, database_name):
    with create_deployment(database_name, trained=False) as installation:
        database = installation.context.database
        with pytest.raises(TooLarge, match="more parameters"), database.read() as connection:
            if database.is_sqlite:  # the default limit differs between builds
                connection.connection.driver_connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
            connection.execute(select(literal_column("1").in_(range(1000 if database.is_sqlite else 65_536))))


def test_full_sqlite_database_names_cause(tmp_path):
    with (
        closing(Database(f"sqlite:///{tmp_path}/lendscore.db")) as database,
        pytest.raises(Unavailable, match="disk is full"),
        database.write() as connection,
    ):
        connection.exec_driver_sql("PRAGMA max_page_count=4")
        connection.exec_driver_sql("CREATE TABLE large AS SELECT zeroblob(100000)")


def test_full_backup_target_names_target(sqlite_deployment, tmp_path):
    completed = subprocess.run(
        [*sqlite_deployment.command, "records", "backup", tmp_path / "copy.db"],
        env=sqlite_deployment.environment,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert completed.returncode == 2
    assert f"could not be written to {tmp_path / 'copy.db'}" in completed.stderr
    assert "full or failing disk" in completed.stderr
    assert list(tmp_path.iterdir()) == []


def test_unwritable_models_directory_reports_stored_run(tmp_path):
    (tmp_path / "models").touch()  # unlike a read-only mode, this also stops root
    with Installation(tmp_path) as installation:
        result = train_on_csv(installation, loans_csv(1500, seed=1), spec=SPEC)
        assert (result["live"], installation.count_rows("models")) == (1, 1)
    assert "is stored in the database" in result["notes"][-1]
    assert f"{tmp_path / 'models'}: File exists" in result["notes"][-1]

"""Apply pending schema migrations. Safe when several processes start concurrently."""

import time
from pathlib import Path

from sqlalchemy import inspect, text
lazy from alembic import command
lazy from alembic.config import Config

from app.errors import Conflict, Unavailable
from app.storage.database import SQLITE_BUSY_TIMEOUT_SECONDS, Connection, Database

_MIGRATION_LOCK_ID = 0x6C656E64  # an arbitrary PostgreSQL advisory lock key, shared by all processes


def get_migrations_directory() -> Path:
    package_directory = Path(__file__).parents[1]
    installed_directory = package_directory / "migrations"
    return installed_directory if installed_directory.is_dir() else package_directory.parent / "migrations"


def _list_revisions() -> list[str]:
    """List revision ids, oldest first, from file names: an up-to-date database then needs no Alembic import."""
    return sorted(
        script.name.partition("_")[0]
        for script in (get_migrations_directory() / "versions").glob("[0-9]*.py")
    )


def _get_current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.scalar(text("SELECT version_num FROM alembic_version"))  # type: ignore[no-any-return]


def _enable_write_ahead_log(database: Database) -> None:
    """Switch to WAL mode, retrying while locked: SQLite ignores its busy timeout for this change."""
    deadline = time.monotonic() + SQLITE_BUSY_TIMEOUT_SECONDS
    while True:
        try:
            with database.read() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        except Unavailable as error:
            if "locked" not in str(error.__cause__) or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
        else:
            return


def _check_encoding(connection: Connection) -> None:
    encoding = connection.scalar(text("SHOW server_encoding"))
    if encoding != "UTF8":
        raise Conflict(
            f"The database's encoding is {encoding}, which cannot hold every applicant's text. "
            "Create it with ENCODING 'UTF8' TEMPLATE template0."
        )


def migrate_database(database: Database) -> None:
    if database.is_sqlite:
        _enable_write_ahead_log(database)
    known_revisions = _list_revisions()
    with database.read() as connection:
        revision = _get_current_revision(connection)
    if revision == known_revisions[-1]:
        return
    if revision is not None and revision not in known_revisions:
        raise Conflict(
            f"The database has format {revision}, and this Lendscore reads up to {known_revisions[-1]}. "
            "Upgrade Lendscore.",
            code="database_too_new",
        )

    with database.write() as connection:
        # Alembic re-reads the revision under the lock, so a process that waited for it applies nothing.
        if not database.is_sqlite:
            _check_encoding(connection)
            connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK_ID})
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(get_migrations_directory()).replace("%", "%%"))
        command.upgrade(config, "head")

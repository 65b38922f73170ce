"""Connections and transactions, with one interface for SQLite and PostgreSQL."""

import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Engine, Table, create_engine, event, exc, make_url
from sqlalchemy.dialects import postgresql, sqlite

from app.errors import Conflict, InvalidInput, Unavailable
from app.storage.database_errors import convert_driver_error
lazy from app.storage import postgresql_engine  # loads the driver

type Connection = sqlalchemy.Connection

SQLITE_BUSY_TIMEOUT_SECONDS = 15
DATABASE_TIMEOUT_SECONDS = 5  # a short statement that takes longer marks the database unavailable
_MIN_SQLITE_VERSION = (3, 35)  # for RETURNING
_POOL_OPTIONS: dict[str, Any] = {
    "pool_size": 5,
    "max_overflow": 20,
    "pool_timeout": 5,
    "hide_parameters": True,
}


def _parse_sqlite_url(url: str) -> URL:
    try:
        parsed_url = make_url(url)
    except exc.ArgumentError, ValueError:
        parsed_url = None
    if (
        parsed_url is not None
        and parsed_url.get_backend_name() == "sqlite"
        and parsed_url.database not in (None, "", ":memory:")
    ):
        return parsed_url.set(drivername="sqlite", database=str(Path(str(parsed_url.database)).resolve()))
    raise InvalidInput(
        "LENDSCORE_DATABASE_URL must look like sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME."
    )


def _create_sqlite_engine(url: URL) -> Engine:
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        raise Conflict(
            f"This Python uses SQLite {sqlite3.sqlite_version}, and Lendscore needs "
            f"{'.'.join(map(str, _MIN_SQLITE_VERSION))} or later. Upgrade SQLite, or use PostgreSQL."
        )
    path = Path(str(url.database))
    # Closing a second descriptor of a database would release this process's locks on it.
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)  # SQLite gives its journal files the same mode
    engine = create_engine(
        url, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS, "cached_statements": 100}, **_POOL_OPTIONS
    )
    event.listen(engine, "connect", lambda connection, _: _prepare_sqlite(connection))
    return engine


def _prepare_sqlite(connection: sqlite3.Connection) -> None:
    connection.isolation_level = None  # autocommit; only Database.write begins a transaction
    for pragma in ("synchronous=FULL", "foreign_keys=ON", "secure_delete=ON"):
        connection.execute(f"PRAGMA {pragma}")


def build_timeout_error() -> Unavailable:
    return Unavailable(
        f"The database did not respond within {DATABASE_TIMEOUT_SECONDS} seconds.",
        code="database_unavailable",
    )


class Database:
    def __init__(self, url: str) -> None:
        self.is_sqlite = not re.match(r"postgres(ql)?(\+\w+)?://", url)
        if self.is_sqlite:
            self.engine = _create_sqlite_engine(_parse_sqlite_url(url))
        else:
            self._libpq_parameters = postgresql_engine.parse_connection_parameters(url)
            self.engine = postgresql_engine.create_postgresql_engine(self._libpq_parameters, **_POOL_OPTIONS)

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.translate_database_errors(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Open a transaction. Keep it short: on SQLite it holds the single write lock, which scoring needs."""
        with self.translate_database_errors(), self.engine.begin() as connection:
            if self.is_sqlite:  # a deferred transaction cannot wait when it upgrades to the write lock
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def open_driver_connection(self, setup_statements: Iterable[str]) -> Any:
        """Open a raw DBAPI connection outside the pool, and execute `setup_statements` on it."""
        connection: Any
        with self.translate_database_errors():
            if self.is_sqlite:
                connection = sqlite3.connect(str(self.engine.url.database), check_same_thread=False)
                _prepare_sqlite(connection)
            else:
                connection = postgresql_engine.connect_postgresql(self._libpq_parameters)
            for statement in setup_statements:
                connection.execute(statement)
            connection.commit()
        return connection

    @contextmanager
    def translate_database_errors(self) -> Iterator[None]:
        """Raise an error that names the cause, for any driver error but a programming error."""
        driver = self.engine.dialect.loaded_dbapi
        try:
            yield
        except (exc.DBAPIError, driver.Error) as error:
            driver_error = getattr(error, "orig", error)
            is_operational = isinstance(driver_error, (driver.OperationalError, driver.InterfaceError))
            if (converted_error := convert_driver_error(driver_error, is_operational)) is None:
                raise
            raise converted_error from OSError(str(driver_error).partition("\n")[0])
        except exc.TimeoutError:
            raise Unavailable(
                "Timed out waiting for a database connection from the pool.", code="database_unavailable"
            ) from None

    def close(self) -> None:
        self.engine.dispose()


def build_upsert(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """Build an INSERT that supports `on_conflict_do_nothing` and `on_conflict_do_update`."""
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)

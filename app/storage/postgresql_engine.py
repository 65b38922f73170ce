"""PostgreSQL connections: libpq's URLs, session options, and discarding a read-only connection."""

import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.pool import ConnectionPoolEntry

from app.errors import InvalidInput
from app.storage.database_errors import READ_ONLY_SQLSTATE

_DEFAULT_PARAMETERS = {
    "application_name": "lendscore",
    "connect_timeout": "2",  # for each host
    # With default TCP keepalives, a host that becomes unreachable mid-query is detected after two hours.
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "tcp_user_timeout": "10000",
}
# A session's own value overrides the server's, the database's and the role's, and survives a reload.
_SESSION_OPTIONS_SQL = """
    SET DateStyle = 'ISO, YMD';
    SET TimeZone = 'UTC';
    SET extra_float_digits = 3;
    SET standard_conforming_strings = on;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config(
        'synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false
    )
"""


def parse_connection_parameters(url: str) -> dict[str, Any]:
    """Parse `url` with libpq, and add the defaults. SQLAlchemy's `+driver` suffix is ignored."""
    try:
        parameters = conninfo_to_dict("postgresql://" + url.partition("://")[2])
    except psycopg.ProgrammingError, UnicodeError:  # libpq's message may quote the password
        parameters = None
    # An unescaped / or @ in a password moves part of it into the port or host, which errors quote.
    if (
        parameters is None
        or not re.fullmatch(r"[\d,]*", str(parameters.get("port", "")))
        or re.match(r"[^/@]+@", str(parameters.get("host", "")))
    ):
        raise InvalidInput(
            "LENDSCORE_DATABASE_URL is not a valid libpq URL, such as postgresql://USER:PASSWORD@HOST:PORT/NAME. "
            "Check its options' names, and percent-encode any /, @ or % in the password."
        )
    has_several_hosts = any("," in str(parameters.get(name, "")) for name in ("host", "hostaddr"))
    host_selection = {"target_session_attrs": "read-write"} if has_several_hosts else {}
    return {**_DEFAULT_PARAMETERS, **host_selection, **parameters, "client_encoding": "utf8"}


def connect_postgresql(parameters: dict[str, Any]) -> psycopg.Connection[Any]:
    connection = psycopg.connect(**parameters, autocommit=True)
    try:
        connection.execute(_SESSION_OPTIONS_SQL)
    except psycopg.Error:
        connection.close()
        raise
    connection.autocommit = False
    return connection


def _discard_if_read_only(connection: psycopg.Connection[Any] | None, entry: ConnectionPoolEntry) -> None:
    """Keep a read-only connection out of the pool. The server reports both parameters without a query."""
    if connection is not None and any(
        connection.info.parameter_status(name) == "on"
        for name in ("default_transaction_read_only", "in_hot_standby")
    ):
        entry.invalidate()


def _invalidate_pool_if_read_only(context: ExceptionContext) -> None:
    """After a rejected write, replace the idle connections too: they lead to the same server."""
    if getattr(context.original_exception, "sqlstate", None) == READ_ONLY_SQLSTATE:
        context.is_disconnect = True


def create_postgresql_engine(parameters: dict[str, Any], **pool_options: Any) -> Engine:
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lambda: connect_postgresql(parameters),
        pool_pre_ping=True,
        **pool_options,
    )
    event.listen(engine, "checkin", _discard_if_read_only)
    event.listen(engine, "handle_error", _invalidate_pool_if_read_only)
    return engine

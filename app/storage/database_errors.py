"""Errors that name the cause of a driver's failure. They quote no part of the driver's message."""

import sqlite3

from app.errors import LendscoreError, TooLarge, Unavailable

READ_ONLY_SQLSTATE = "25006"
_DISK_FULL = "The database's disk is full."
_READ_ONLY = "The database is read-only."
_CANCELLED = "The database cancelled a statement: it exceeded statement_timeout, or an operator cancelled it."
_LOCKED = "Timed out waiting for a database lock that another transaction holds."
_OUT_OF_MEMORY = "The database is out of memory."
_CORRUPT = "The database is corrupt. Restore a back-up."
_IO_ERROR = "The database could not read or write its files: check for a full or failing disk, or a quota."
_MESSAGE_BY_SQLSTATE = {
    READ_ONLY_SQLSTATE: _READ_ONLY,
    "25P03": "The database ended a transaction that exceeded idle_in_transaction_session_timeout.",
    "40001": "The database rolled back a transaction that conflicted with another.",
    "40P01": "The database rolled back a transaction to end a deadlock.",
    "42501": "The database user lacks a required privilege.",
    "53100": _DISK_FULL,
    "53200": _OUT_OF_MEMORY,
    "53400": "A statement exceeded a configured limit of the database, such as temp_file_limit.",
    "55P03": _LOCKED,
    "57014": _CANCELLED,
    "58030": _IO_ERROR,
    "XX001": _CORRUPT,
    "XX002": _CORRUPT,
}
_MESSAGE_BY_SQLITE_CODE = {
    sqlite3.SQLITE_BUSY: _LOCKED,
    sqlite3.SQLITE_CANTOPEN: "The database file could not be opened: check its path and permissions.",
    sqlite3.SQLITE_CORRUPT: _CORRUPT,
    sqlite3.SQLITE_FULL: _DISK_FULL,
    sqlite3.SQLITE_IOERR: _IO_ERROR,
    sqlite3.SQLITE_NOTADB: "The database file is corrupt, or is not a SQLite database.",
    sqlite3.SQLITE_READONLY: _READ_ONLY,
}
# Neither driver has a code for this limit.
_PARAMETER_LIMIT_MESSAGES = ("too many SQL variables", "number of parameters must be between")
_PROGRAM_LIMIT_SQLSTATE_CLASS = "54"


def get_sqlite_code(driver_error: BaseException) -> int:
    """Return SQLite's primary result code, or 0 for any other error."""
    return getattr(driver_error, "sqlite_errorcode", 0) & 0xFF


def convert_driver_error(driver_error: BaseException, is_operational: bool) -> LendscoreError | None:
    """Return the error to show, or None for a programming error.

    `is_operational` is true for the DBAPI's `OperationalError` and `InterfaceError`.
    """
    sqlstate, sqlite_code = getattr(driver_error, "sqlstate", None) or "", get_sqlite_code(driver_error)
    if is_operational and any(message in str(driver_error) for message in _PARAMETER_LIMIT_MESSAGES):
        return TooLarge("A statement has more parameters than the database accepts.")
    if sqlstate.startswith(_PROGRAM_LIMIT_SQLSTATE_CLASS) or sqlite_code == sqlite3.SQLITE_TOOBIG:
        return TooLarge("A statement or one of its values exceeds a size limit of the database.")
    message = _MESSAGE_BY_SQLSTATE.get(sqlstate) or _MESSAGE_BY_SQLITE_CODE.get(sqlite_code)
    if message is None and not is_operational:
        return None
    return Unavailable(message or "The database is not available.", code="database_unavailable")

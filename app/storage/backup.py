"""Online backup of a SQLite database."""

import sqlite3
from pathlib import Path

from sqlalchemy import exc

from app.atomic_files import replace_atomically
from app.errors import Unavailable
from app.storage.database import Database
from app.storage.database_errors import get_sqlite_code

_TARGET_FAILURE_BY_SQLITE_CODE = {
    sqlite3.SQLITE_FULL: "its disk is full",
    sqlite3.SQLITE_IOERR: "an I/O error occurred; check for a full or failing disk, or a quota",
    sqlite3.SQLITE_CANTOPEN: "the file could not be created",
}


def copy_sqlite(database: Database, target: Path) -> None:
    """Write a consistent snapshot of `database` to `target`: atomically, durably and with mode 0600."""
    try:
        with (
            replace_atomically(target, mode=0o600, fsync=True) as temporary_path,
            database.read() as connection,
        ):
            try:
                connection.exec_driver_sql("VACUUM INTO ?", (str(temporary_path.absolute()),))
            except exc.OperationalError as error:  # the statement writes only to the target
                if failure := _TARGET_FAILURE_BY_SQLITE_CODE.get(get_sqlite_code(error.orig or error)):
                    raise OSError(None, failure) from None
                raise
    except OSError as error:
        raise Unavailable(f"The back-up could not be written to {target}: {error.strerror}.") from None

"""Database backup. The database holds all state, so a copy of it is a complete backup."""

from pathlib import Path

from app.errors import Conflict, InvalidInput, NotFound, Unavailable
from app.services.context import Context
from app.storage import api_keys, audit, registry
from app.storage.backup import copy_sqlite


def back_up_database(context: Context, target: Path, actor: str) -> None:
    database = context.database
    if not database.is_sqlite:
        raise InvalidInput(
            "Back up PostgreSQL with its own tools, such as: pg_dump --format=custom --file FILE URL"
        )
    if target.exists():
        raise Conflict(f"{target} already exists. A backup never overwrites a file.")
    if not target.parent.is_dir():
        raise NotFound(f"Directory {target.parent} does not exist.")
    with database.read() as connection:
        # A scheduled job in the wrong directory would otherwise copy a new, empty database and succeed.
        if not registry.list_products(connection) and not api_keys.list_api_keys(connection):
            raise NotFound("This database is empty. Check the working directory and LENDSCORE_DATABASE_URL.")
    copy_sqlite(database, target)
    try:
        with database.write() as connection:
            audit.record_event(connection, actor, "records.backup")
    except Unavailable as error:
        message = f"The back-up {target} is complete, but its audit entry was not stored. {error.message}"
        raise Unavailable(message, code=error.code) from error.__cause__

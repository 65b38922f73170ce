"""The dependencies of every service: the settings and the database."""

from dataclasses import dataclass

from pydantic import ValidationError

from app.errors import FieldError, InvalidInput
from app.settings import Settings
from app.storage.database import Database
from app.storage.migrate import migrate_database


@dataclass(frozen=True, eq=False)
class Context:
    settings: Settings
    database: Database


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        field_errors = (
            FieldError(f"LENDSCORE_{str(detail['loc'][0]).upper()}", detail["msg"])
            for detail in error.errors()
        )
        raise InvalidInput.from_field_errors(*field_errors) from None


def open_context(settings: Settings | None = None) -> Context:
    """Connect to the database and apply any pending migrations."""
    settings = settings or read_settings()
    database = Database(settings.database_url)
    migrate_database(database)
    return Context(settings, database)

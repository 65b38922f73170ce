"""The `api_keys` table. Only the SHA-256 hash of each key is stored."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, ColumnElement, Table, Text, select

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection, build_upsert

api_keys = Table(
    "api_keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("sha256", Text, nullable=False, unique=True),
    Column("created_at", UtcDateTime, nullable=False),
    Column("rotated_at", UtcDateTime),
    Column("revoked_at", UtcDateTime),
)
_PLACEHOLDER_PREFIX = "uncollected:"


class ApiKeyRow(NamedTuple):
    name: str
    role: str
    sha256: str
    created_at: datetime
    rotated_at: datetime | None
    revoked_at: datetime | None


def add_api_key(connection: Connection, name: str, role: str, sha256: str) -> bool:
    """Insert a key. Return False if `name` already exists."""
    insert = build_upsert(connection, api_keys).values(
        name=name, role=role, sha256=sha256, created_at=get_current_time()
    )
    return connection.scalar(insert.on_conflict_do_nothing().returning(api_keys.c.name)) is not None


def update_active_key(connection: Connection, name: str, **changes: object) -> bool:
    """Apply `changes` to key `name`. Return False if it does not exist or is revoked."""
    update = api_keys.update().where(api_keys.c.name == name, api_keys.c.revoked_at.is_(None))
    return connection.execute(update.values(changes)).rowcount == 1


def format_placeholder_hash(change_id: int) -> str:
    """Return the `sha256` of an approved key that has not been collected. No secret hashes to it."""
    return f"{_PLACEHOLDER_PREFIX}{change_id}"


def _build_uncollected_condition(change_id: int) -> ColumnElement[bool]:
    return (api_keys.c.sha256 == format_placeholder_hash(change_id)) & api_keys.c.revoked_at.is_(None)


def has_uncollected_key(connection: Connection, change_id: int) -> bool:
    return (
        connection.scalar(select(api_keys.c.name).where(_build_uncollected_condition(change_id))) is not None
    )


def replace_placeholder_hash(connection: Connection, change_id: int, sha256: str) -> str | None:
    """Return the key's name, or None if change `change_id` has no uncollected key."""
    update = api_keys.update().where(_build_uncollected_condition(change_id)).values(sha256=sha256)
    name: str | None = connection.scalar(update.returning(api_keys.c.name))
    return name


def find_api_key(connection: Connection, name: str) -> ApiKeyRow | None:
    row = connection.execute(select(api_keys).where(api_keys.c.name == name)).first()
    return ApiKeyRow(*row) if row else None


def list_api_keys(connection: Connection) -> list[ApiKeyRow]:
    return [ApiKeyRow(*row) for row in connection.execute(select(api_keys).order_by(api_keys.c.name))]


def lock_active_keys(connection: Connection, role: str) -> list[str]:
    """Return the names of the usable keys of `role`, locked until the transaction ends."""
    query = select(api_keys.c.name).where(
        api_keys.c.role == role,
        api_keys.c.revoked_at.is_(None),
        ~api_keys.c.sha256.startswith(_PLACEHOLDER_PREFIX),
    )
    return list(connection.scalars(query.order_by(api_keys.c.name).with_for_update()))

"""The `sessions` table of the console. Only the SHA-256 hash of each token is stored."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, Integer, Table, Text, func, select

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection

sessions = Table(
    "sessions",
    metadata,
    Column("sha256", Text, primary_key=True),
    Column("key_sha256", Text),
    Column("expires_at", UtcDateTime, nullable=False),
    Column("person_id", Integer),
    Column("encrypted_flash", Text),
)


class SessionOwner(NamedTuple):
    """The API key or the person that opened a session. Exactly one is set."""

    key_sha256: str | None = None
    person_id: int | None = None


def add_session(connection: Connection, sha256: str, owner: SessionOwner, expires_at: datetime) -> None:
    connection.execute(sessions.insert().values(sha256=sha256, expires_at=expires_at, **owner._asdict()))


def find_session_owner(connection: Connection, sha256: str) -> SessionOwner | None:
    """Return the owner of session `sha256`, or None if it is unknown or expired."""
    query = select(sessions.c.key_sha256, sessions.c.person_id).where(
        sessions.c.sha256 == sha256, sessions.c.expires_at > get_current_time()
    )
    row = connection.execute(query).first()
    return SessionOwner(*row) if row else None


def update_session(connection: Connection, sha256: str, **changes: str | None) -> None:
    connection.execute(sessions.update().where(sessions.c.sha256 == sha256).values(changes))


def pop_encrypted_flash(connection: Connection, sha256: str) -> str | None:
    query = select(sessions.c.encrypted_flash).where(sessions.c.sha256 == sha256).with_for_update()
    encrypted_flash: str | None = connection.scalar(query)
    update_session(connection, sha256, encrypted_flash=None)
    return encrypted_flash


def count_sessions_by_person(connection: Connection) -> dict[int | None, int]:
    query = select(sessions.c.person_id, func.count()).where(sessions.c.expires_at > get_current_time())
    return dict(connection.execute(query.group_by(sessions.c.person_id)).all())


def delete_session(connection: Connection, sha256: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.sha256 == sha256))


def delete_person_sessions(connection: Connection, person_id: int) -> int:
    return connection.execute(sessions.delete().where(sessions.c.person_id == person_id)).rowcount


def delete_expired_sessions(connection: Connection) -> None:
    connection.execute(sessions.delete().where(sessions.c.expires_at <= get_current_time()))

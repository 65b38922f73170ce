"""The `sign_in_attempts` table: OpenID Connect sign-ins that await the provider's callback."""

from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, Table, Text, select

from app.clock import get_current_time
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection

sign_in_attempts = Table(
    "sign_in_attempts",
    metadata,
    Column("sha256", Text, primary_key=True),  # of the browser's id and the `state` parameter
    Column("nonce", Text, nullable=False),
    Column("code_verifier", Text, nullable=False),
    Column("redirect_uri", Text, nullable=False),
    Column("next_url", Text, nullable=False),
    Column("expires_at", UtcDateTime, nullable=False),
)


class SignInAttemptRow(NamedTuple):
    sha256: str
    nonce: str
    code_verifier: str
    redirect_uri: str
    next_url: str
    expires_at: datetime


def add_attempt(connection: Connection, attempt: SignInAttemptRow) -> None:
    connection.execute(sign_in_attempts.insert().values(attempt._asdict()))


def has_attempt(connection: Connection, sha256: str) -> bool:
    query = select(sign_in_attempts.c.sha256).where(sign_in_attempts.c.sha256 == sha256)
    return connection.scalar(query) is not None


def pop_attempt(connection: Connection, sha256: str) -> SignInAttemptRow | None:
    """Delete and return an unexpired attempt. Of several concurrent callers, only one receives it."""
    delete = sign_in_attempts.delete().where(
        sign_in_attempts.c.sha256 == sha256, sign_in_attempts.c.expires_at > get_current_time()
    )
    row = connection.execute(delete.returning(*sign_in_attempts.c)).first()
    return SignInAttemptRow(*row) if row else None


def delete_expired_attempts(connection: Connection) -> None:
    connection.execute(sign_in_attempts.delete().where(sign_in_attempts.c.expires_at <= get_current_time()))

"""Console sessions. They are stored in the database, so any replica can serve any session."""

import secrets
from datetime import timedelta
from typing import NamedTuple

from app.clock import get_current_time
from app.errors import NotAuthenticated
from app.services.auth.api_keys import hash_key
from app.services.auth.key_cache import ApiKeyCache
from app.services.auth.oidc_settings import OidcSettings
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.identifiers import format_person_actor, format_person_identity
from app.storage import people, sessions
from app.storage.database import Connection

SESSION_LIFETIME = timedelta(hours=10)


class Session(NamedTuple):
    principal: Principal
    csrf_secret: str  # the same for every session of one key or person


def add_session(connection: Connection, owner: sessions.SessionOwner) -> str:
    """Create a session and return its token."""
    token = secrets.token_urlsafe(32)
    sessions.delete_expired_sessions(connection)
    sessions.add_session(connection, hash_key(token.encode()), owner, get_current_time() + SESSION_LIFETIME)
    return token


def open_key_session(context: Context, key_cache: ApiKeyCache, key: str, client_address: str) -> str:
    """Authenticate `key`, create a session and return its token."""
    key_bytes = key.strip().encode()
    key_cache.authenticate(key_bytes, client_address)
    with context.database.write() as connection:
        return add_session(connection, sessions.SessionOwner(key_sha256=hash_key(key_bytes)))


def authenticate_session(
    context: Context, key_cache: ApiKeyCache, oidc_settings: OidcSettings | None, token: str | None
) -> Session:
    """Return the session of `token`.

    Revoking or rotating a key invalidates the sessions opened with it. A person's role is resolved from
    `oidc_settings` on each request, so removing the issuer or a group's role applies to open sessions.
    """
    owner = person = None
    if token:
        with context.database.read() as connection:
            owner = sessions.find_session_owner(connection, hash_key(token.encode()))
            if owner and owner.person_id is not None:
                person = people.find_person(connection, owner.person_id)
    if owner and owner.key_sha256 and (principal := key_cache.find_principal(owner.key_sha256)):
        return Session(principal, owner.key_sha256)
    if (
        person
        and oidc_settings
        and person.issuer == oidc_settings.issuer
        and (role := oidc_settings.resolve_role(person.groups))
    ):
        identity, name = format_person_identity(person.id), format_person_actor(person.id, person.name)
        return Session(Principal(identity, name, role), person.csrf_secret)
    raise NotAuthenticated("You are not signed in, or your session has ended.")


def rebind_session(context: Context, token: str, key: str) -> None:
    """Attach session `token` to `key`, so that it survives the rotation of its own key."""
    with context.database.write() as connection:
        sessions.update_session(connection, hash_key(token.encode()), key_sha256=hash_key(key.encode()))


def close_session(context: Context, token: str) -> None:
    with context.database.write() as connection:
        sessions.delete_session(connection, hash_key(token.encode()))

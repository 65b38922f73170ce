"""People who sign in through OpenID Connect. A person is an issuer and a subject, never a name or an address."""

import secrets
from collections.abc import Mapping

from app.clock import format_timestamp, get_current_time
from app.errors import NotAllowed, NotAuthenticated, NotFound
from app.services.auth.oidc_settings import OidcSettings
from app.services.auth.schemas import PersonSummary
from app.services.auth.sessions import add_session
from app.services.context import Context
from app.services.identifiers import format_person_actor, format_person_identity, parse_person_id
from app.storage import audit, people, sessions

_NAME_CLAIMS = ("name", "preferred_username", "email", "sub")
_MAX_NAME_LENGTH, _MAX_SUBJECT_LENGTH = 100, 255


def _get_display_name(claims: Mapping[str, object]) -> str:
    """Return a printable name. A person may choose it, so colons go: it must not imitate another identity."""
    for claim in _NAME_CLAIMS:
        if isinstance(value := claims.get(claim), str):
            text = "".join(character if character.isprintable() else " " for character in value)
            if name := " ".join(text.replace(":", " ").split()):
                return name[:_MAX_NAME_LENGTH]
    return "Unnamed"


def _get_mapped_groups(settings: OidcSettings, claims: Mapping[str, object]) -> list[str]:
    value = claims.get(settings.groups_claim)
    groups = value if isinstance(value, list) else [value]
    return [group for group in settings.roles_by_group if group in groups]


def sign_in_person(context: Context, settings: OidcSettings, claims: Mapping[str, object]) -> str:
    """Create a session from verified `claims` and return its token. The groups apply to all their sessions."""
    subject = claims["sub"]
    if not (isinstance(subject, str) and 0 < len(subject) <= _MAX_SUBJECT_LENGTH and subject.isprintable()):
        raise NotAuthenticated(
            f"The ID token's 'sub' must be 1 to {_MAX_SUBJECT_LENGTH} printable characters.",
            code="invalid_token",
        )
    name, groups = _get_display_name(claims), _get_mapped_groups(settings, claims)
    with context.database.write() as connection:
        if groups:
            people.add_person(connection, settings.issuer, subject, name, groups, secrets.token_urlsafe(32))
        person = people.update_person(
            connection, settings.issuer, subject, name=name, groups=groups, signed_in_at=get_current_time()
        )
        if person and groups:
            actor, role = format_person_actor(person.id, name), settings.resolve_role(groups)
            audit.record_event(
                connection, actor, "person.sign_in", role=role, issuer=settings.issuer, subject=subject
            )
            return add_session(connection, sessions.SessionOwner(person_id=person.id))
        if person:
            sessions.delete_person_sessions(connection, person.id)
    cause = (
        "none of your groups has a role in Lendscore"
        if settings.groups_claim in claims
        else f"it sent no '{settings.groups_claim}' claim, so you have no role in Lendscore"
    )
    raise NotAllowed(
        f"Your identity provider signed you in, but {cause}. Ask an admin to add you to a group that has one.",
        code="no_role",
    )


def _find_person(context: Context, identity: str) -> people.PersonRow | None:
    if (person_id := parse_person_id(identity)) is None:
        return None
    with context.database.read() as connection:
        return people.find_person(connection, person_id)


def get_actor_name(context: Context, identity: str) -> str:
    """Return the current `Principal.name` of a stored `Principal.identity`."""
    person = _find_person(context, identity)
    return format_person_actor(person.id, person.name) if person else identity


def list_people(context: Context) -> list[PersonSummary]:
    with context.database.read() as connection:
        rows, session_counts = people.list_people(connection), sessions.count_sessions_by_person(connection)
    return [
        PersonSummary(
            identity=format_person_identity(row.id),
            name=row.name,
            issuer=row.issuer,
            subject=row.subject,
            groups=row.groups,
            signed_in_at=format_timestamp(row.signed_in_at),
            session_count=session_counts.get(row.id, 0),
        )
        for row in rows
    ]


def revoke_sessions(context: Context, identity: str, actor: str) -> int:
    """End every session of person `identity` and return their number. The provider can sign them in again."""
    if (person := _find_person(context, identity)) is None:
        raise NotFound("No person has that identity. `lendscore people list` shows them, as in person:1.")
    with context.database.write() as connection:
        sessions.delete_expired_sessions(connection)
        session_count = sessions.delete_person_sessions(connection, person.id)
        name = format_person_actor(person.id, person.name)
        audit.record_event(connection, actor, "person.revoke_sessions", name=name, sessions=session_count)
    return session_count

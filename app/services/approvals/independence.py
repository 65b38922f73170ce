"""Whether two admins are independent: no one has been shown the credentials of both."""

from itertools import combinations

from app.services.auth.oidc_settings import parse_oidc_settings
from app.services.context import Context
from app.services.identifiers import format_person_identity, parse_actor_identity, parse_person_id
from app.storage import api_keys, audit, people
from app.storage.database import Connection


class CredentialHolders:
    """The identities that may hold each key, from the audit trail: whoever created or rotated it, transitively.

    A key that the command line issued has no holder but itself.
    """

    def __init__(self, connection: Connection) -> None:
        self._holders_by_key = {key.name: {key.name} for key in api_keys.list_api_keys(connection)}
        for event in audit.list_events_by_action(connection, ("key.create", "key.rotate")):
            issuer = parse_actor_identity(event.actor)
            if issuer in self._holders_by_key or parse_person_id(issuer) is not None:
                self._get_holders(str(event.detail["name"])).update(self._get_holders(issuer))

    def _get_holders(self, identity: str) -> set[str]:
        return self._holders_by_key.get(identity, {identity})

    def find_shared_holders(self, identity: str, other_identity: str) -> list[str]:
        return sorted(self._get_holders(identity) & self._get_holders(other_identity))


def has_two_independent_admins(context: Context, connection: Connection) -> bool:
    identities = api_keys.lock_active_keys(connection, "admin")
    if settings := parse_oidc_settings(context.settings):
        identities += [
            format_person_identity(person.id)
            for person in people.list_people(connection)
            if person.issuer == settings.issuer and settings.resolve_role(person.groups) == "admin"
        ]
    holders = CredentialHolders(connection)
    return any(not holders.find_shared_holders(*pair) for pair in combinations(identities, 2))

"""The authenticated identity behind a request, independent of the credential that proved it."""

from dataclasses import dataclass

from app.errors import NotAllowed
from app.services.auth.permissions import Permission, get_permissions


@dataclass(frozen=True, slots=True)
class Principal:
    # Never changes and is never reused, so it can be stored: a key's name, or `person:ID`.
    # A key's name cannot contain a colon, so the two kinds never collide.
    identity: str
    name: str  # the actor recorded in reviews and the audit trail; a person's can change
    role: str  # a person may have several, joined by `combine_roles`

    @property
    def idempotency_scope(self) -> str:
        """The namespace of its idempotency keys, stored as the caller of its decisions."""
        return self.identity

    def is_same_actor(self, other: Principal) -> bool:
        """Compare by `identity`, which survives a key's rotation and a person's change of name or role."""
        return self.identity == other.identity

    def has_permission(self, permission: Permission) -> bool:
        return permission in get_permissions(self.role)

    def require_permission(self, permission: Permission) -> None:
        if not self.has_permission(permission):
            raise NotAllowed(f"The role '{self.role}' may not {permission.value}.")

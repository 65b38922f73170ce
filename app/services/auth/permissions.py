"""Roles and the permissions that each grants."""

from collections.abc import Collection
from enum import StrEnum
from functools import cache

ROLES = ("scorer", "officer", "analyst", "admin")


class Permission(StrEnum):
    """Each value completes the error message "The role '...' may not ..."."""

    READ_PRODUCTS = "see products"
    SCORE = "score applications"
    READ_OWN_DECISIONS = "read a decision"
    READ_DECISIONS = "search decisions"
    REVIEW = "review decisions"
    ANALYSE = "train, monitor, replay or read the registry"
    ADMINISTER = "change what is live, or manage keys"


_BASE_PERMISSIONS = {Permission.READ_PRODUCTS, Permission.READ_OWN_DECISIONS}
PERMISSIONS_BY_ROLE = {
    "scorer": _BASE_PERMISSIONS | {Permission.SCORE},
    "officer": _BASE_PERMISSIONS | {Permission.SCORE, Permission.READ_DECISIONS, Permission.REVIEW},
    "analyst": _BASE_PERMISSIONS | {Permission.READ_DECISIONS, Permission.ANALYSE},
    "admin": set(Permission),
}
_ROLE_SEPARATOR = " and "


def combine_roles(roles: Collection[str]) -> str:
    """Join `roles`, as in "officer and analyst", omitting any whose permissions another includes."""
    return _ROLE_SEPARATOR.join(
        role
        for role in ROLES
        if role in roles
        and not any(PERMISSIONS_BY_ROLE[role] < PERMISSIONS_BY_ROLE[other] for other in roles)
    )


@cache
def get_permissions(role: str) -> frozenset[Permission]:
    """Return the permissions of one role, or of a result of `combine_roles`."""
    return frozenset().union(*(PERMISSIONS_BY_ROLE[name] for name in role.split(_ROLE_SEPARATOR)))

"""Validation of the `LENDSCORE_OIDC_*` settings."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec

from app.errors import FieldError, InvalidInput
from app.services.auth.permissions import ROLES, combine_roles
from app.settings import Settings

CALLBACK_PATH = "/console/sign-in/oidc/callback"
_REQUIRED_SETTINGS = ("oidc_issuer", "oidc_client_id", "oidc_client_secret", "oidc_roles")
_SECURE_URL = re.compile(r"(https://[^/?#\s]+|http://(localhost|127\.0\.0\.1|\[::1\])(:\d+)?)(/[^?#\s]*)?")


@dataclass(frozen=True)
class OidcSettings:
    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    roles_by_group: dict[str, str]
    groups_claim: str
    scopes: str
    redirect_uri: str | None

    def resolve_role(self, groups: Iterable[str]) -> str:
        """Return the combined role of `groups`, or "" if none is mapped."""
        return combine_roles({self.roles_by_group[group] for group in groups if group in self.roles_by_group})


def _build_error(*details: tuple[str, str]) -> InvalidInput:
    return InvalidInput.from_field_errors(
        *(FieldError(f"LENDSCORE_{name.upper()}", detail) for name, detail in details)
    )


def _parse_roles(text: str) -> dict[str, str]:
    try:
        roles_by_group = msgspec.json.decode(text, type=dict[str, str])
    except msgspec.DecodeError:
        roles_by_group = {}
    if not roles_by_group:
        detail = 'must be a JSON object from group names to roles, such as {"credit-officers": "officer"}'
        raise _build_error(("oidc_roles", detail))
    for group, role in roles_by_group.items():
        if role not in ROLES:
            detail = f"group '{group}' has role '{role}', which must be one of {', '.join(ROLES)}"
            raise _build_error(("oidc_roles", detail))
    return roles_by_group


def parse_oidc_settings(settings: Settings) -> OidcSettings | None:
    """Return None if no `LENDSCORE_OIDC_*` variable is set. Raise `InvalidInput` for a partial or invalid set."""
    if not any(name.startswith("oidc_") for name in settings.model_fields_set):
        return None
    if missing_names := [name for name in _REQUIRED_SETTINGS if not getattr(settings, name)]:
        detail = "is required when any other LENDSCORE_OIDC_ variable is set"
        raise _build_error(*((name, detail) for name in missing_names))
    if not _SECURE_URL.fullmatch(settings.oidc_issuer):
        raise _build_error(("oidc_issuer", "must be an https:// URL with no query, or http:// on loopback"))
    redirect_uri = settings.oidc_redirect_uri
    if redirect_uri and not re.fullmatch(rf"https?://[^/?#\s]+{CALLBACK_PATH}", redirect_uri):
        raise _build_error(("oidc_redirect_uri", f"must have the form https://HOST{CALLBACK_PATH}"))
    if "openid" not in settings.oidc_scopes.split():
        raise _build_error(("oidc_scopes", "must be separated by spaces and include openid"))
    return OidcSettings(
        settings.oidc_issuer,
        settings.oidc_client_id,
        settings.oidc_client_secret,
        _parse_roles(settings.oidc_roles),
        settings.oidc_groups_claim,
        settings.oidc_scopes,
        redirect_uri,
    )

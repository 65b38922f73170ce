"""Create, list, rotate and revoke API keys."""

import hashlib
import secrets
import unicodedata

from app.clock import format_timestamp, get_current_time
from app.errors import Conflict, FieldError, InvalidInput, NotFound
from app.services.approval_gate import Approval, enforce_approval
from app.services.auth.permissions import ROLES
from app.services.auth.schemas import ApiKeySummary
from app.services.context import Context
from app.services.identifiers import parse_key_name
from app.storage import api_keys, audit, registry
from app.storage.database import Connection


class LastAdminKey(Conflict):
    code = "last_admin_key"


def hash_key(key: bytes) -> str:
    # A key is 256 random bits, so a slow password hash would add nothing.
    return hashlib.sha256(key).hexdigest()


def _generate_key() -> str:
    return f"ls_{secrets.token_urlsafe(32)}"


def _compute_stored_hash(key: str, approval: Approval | None) -> str:
    """An approved key gets no secret until `issue_approved_key`, so its approver never sees one."""
    return api_keys.format_placeholder_hash(approval.change_id) if approval else hash_key(key.encode())


def _enforce_admin_key_approval(connection: Connection, approval: Approval | None) -> None:
    """An admin key opens every product, so it needs approval if any product requires approvals."""
    is_required = any(product.requires_approvals for product in registry.list_products(connection))
    enforce_approval(connection, approval, is_required=is_required)


def find_key(connection: Connection, name: str) -> api_keys.ApiKeyRow | None:
    """Find key `name`, as given or in Unicode form NFC."""
    name = parse_key_name(name)
    return api_keys.find_api_key(connection, name) or api_keys.find_api_key(
        connection, unicodedata.normalize("NFC", name)
    )


def create_key(context: Context, name: str, role: str, actor: str, approval: Approval | None = None) -> str:
    name, key = parse_key_name(unicodedata.normalize("NFC", name)), _generate_key()
    if role not in ROLES:
        raise InvalidInput.from_field_errors(FieldError("role", f"must be one of {', '.join(ROLES)}"))
    with context.database.write() as connection:
        api_keys.lock_active_keys(connection, "admin")  # serialize with requiring approvals
        if role == "admin" and not api_keys.find_api_key(connection, name):
            _enforce_admin_key_approval(connection, approval)
        if not api_keys.add_api_key(connection, name, role, _compute_stored_hash(key, approval)):
            raise Conflict(f"Key name '{name}' has been used. Rotate that key, or choose another name.")
        audit.record_event(connection, actor, "key.create", name=name, role=role)
    return key


def rotate_key(context: Context, name: str, actor: str, approval: Approval | None = None) -> str:
    """Replace the secret of key `name` and return the new one. The principal is unchanged."""
    key = _generate_key()
    with context.database.write() as connection:
        api_keys.lock_active_keys(connection, "admin")
        row = _get_active_key(connection, name)
        if row.role == "admin" and row.name != actor:
            _enforce_admin_key_approval(connection, approval)
        _update_key(
            connection, row.name, sha256=_compute_stored_hash(key, approval), rotated_at=get_current_time()
        )
        audit.record_event(connection, actor, "key.rotate", name=row.name)
    return key


def issue_approved_key(connection: Connection, change_id: int) -> tuple[str, str]:
    """Return the name and the new secret of the key that change `change_id` created or rotated."""
    key = _generate_key()
    if name := api_keys.replace_placeholder_hash(connection, change_id, hash_key(key.encode())):
        return name, key
    raise Conflict(
        f"Change {change_id} has no key to collect: it is not an approved admin key, or the key has since "
        "been collected, rotated or revoked.",
        code="nothing_to_collect",
    )


def revoke_key(context: Context, name: str, actor: str, *, allow_last_admin: bool = False) -> None:
    """Revoke key `name`. Raise `LastAdminKey` if no admin key would remain, unless `allow_last_admin`."""
    with context.database.write() as connection:
        admin_names = api_keys.lock_active_keys(connection, "admin")
        name = _get_active_key(connection, name).name
        _update_key(connection, name, revoked_at=get_current_time())
        if admin_names == [name] and not allow_last_admin:
            raise LastAdminKey(
                f"'{name}' is the last admin key. Create another first, or confirm with --yes."
            )
        audit.record_event(connection, actor, "key.revoke", name=name)


def _get_active_key(connection: Connection, name: str) -> api_keys.ApiKeyRow:
    if (row := find_key(connection, name)) is None or row.revoked_at:
        raise NotFound(f"No active key is named '{parse_key_name(name)}'.")
    return row


def _update_key(connection: Connection, name: str, **changes: object) -> None:
    if not api_keys.update_active_key(connection, name, **changes):
        raise NotFound(f"Key '{name}' was revoked during this request.")


def list_api_keys(context: Context) -> list[ApiKeySummary]:
    with context.database.read() as connection:
        rows = api_keys.list_api_keys(connection)
    return [
        ApiKeySummary(
            name=row.name,
            role=row.role,
            created_at=format_timestamp(row.created_at),
            rotated_at=format_timestamp(row.rotated_at) if row.rotated_at else None,
            revoked_at=format_timestamp(row.revoked_at) if row.revoked_at else None,
        )
        for row in rows
    ]

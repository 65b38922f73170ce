"""Carry a new secret across a redirect, to be shown once.

It is encrypted under the session's token, of which the database holds only a hash.
"""

import base64
import hmac
import json
from typing import NamedTuple

lazy from cryptography.fernet import Fernet

from app.services.auth.api_keys import hash_key
from app.services.context import Context
from app.storage import sessions


class FlashedSecret(NamedTuple):
    name: str
    secret: str


def _create_cipher(session_token: str) -> Fernet:
    return Fernet(base64.urlsafe_b64encode(hmac.digest(session_token.encode(), b"flash", "sha256")))


def flash_secret(context: Context, session_token: str, secret: FlashedSecret) -> None:
    ciphertext = _create_cipher(session_token).encrypt(json.dumps(secret).encode()).decode()
    with context.database.write() as connection:
        sessions.update_session(connection, hash_key(session_token.encode()), encrypted_flash=ciphertext)


def pop_flashed_secret(context: Context, session_token: str) -> FlashedSecret | None:
    with context.database.write() as connection:
        ciphertext = sessions.pop_encrypted_flash(connection, hash_key(session_token.encode()))
    return (
        FlashedSecret(*json.loads(_create_cipher(session_token).decrypt(ciphertext))) if ciphertext else None
    )

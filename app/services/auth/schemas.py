"""Result types of the auth services."""

from typing import TypedDict


class ApiKeySummary(TypedDict):
    name: str
    role: str
    created_at: str
    rotated_at: str | None
    revoked_at: str | None


class PersonSummary(TypedDict):
    identity: str
    name: str
    issuer: str
    subject: str
    groups: list[str]
    signed_in_at: str
    session_count: int

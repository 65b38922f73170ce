"""A server process's in-memory cache of active API keys."""

import math
import threading
import time

from app.errors import NotAuthenticated
from app.services.auth.api_keys import hash_key
from app.services.auth.principal import Principal
from app.services.auth.rate_limiter import FailureRateLimiter
from app.services.context import Context
from app.storage import api_keys
from app.storage.database import DATABASE_TIMEOUT_SECONDS, build_timeout_error

CACHE_TTL_SECONDS = 2  # also the upper bound on how long a revoked key keeps working


class ApiKeyCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._principals_by_hash: dict[str, Principal] = {}
        self._expires_at = 0.0
        self._refresh_deadline = math.inf  # when the refresh in progress times out
        self._refresh_lock = threading.Lock()
        self._rate_limiter = FailureRateLimiter("invalid keys")

    def refresh(self) -> None:
        """Reload the keys. Raise `Unavailable` instead of waiting for another refresh that has timed out."""
        while not self._refresh_lock.acquire(timeout=0.01):
            if time.monotonic() > self._refresh_deadline:
                raise build_timeout_error()
        try:
            started_at = time.monotonic()
            self._refresh_deadline = started_at + DATABASE_TIMEOUT_SECONDS
            with self._context.database.read() as connection:
                rows = api_keys.list_api_keys(connection)
            self._principals_by_hash = {
                row.sha256: Principal(identity=row.name, name=row.name, role=row.role)
                for row in rows
                if row.revoked_at is None
            }
            self._expires_at = started_at + CACHE_TTL_SECONDS
        finally:
            self._refresh_deadline = math.inf
            self._refresh_lock.release()

    def get_cached_principal(self, key_sha256: str) -> Principal | None:
        """Look up `key_sha256` without blocking. On None (a miss or an expired cache), use `find_principal`."""
        return self._principals_by_hash.get(key_sha256) if time.monotonic() < self._expires_at else None

    def find_principal(self, key_sha256: str) -> Principal | None:
        """Look up `key_sha256`, with a blocking refresh on a miss, since the key may be newly created."""
        if principal := self.get_cached_principal(key_sha256):
            return principal
        self.refresh()
        return self._principals_by_hash.get(key_sha256)

    def authenticate(self, key: bytes, client_address: str) -> Principal:
        """Return the principal of `key`; may block.

        Cached keys bypass the rate limit, so one client cannot lock out others behind the same proxy.
        """
        key_sha256 = hash_key(key)
        self._rate_limiter.expire_window()
        if key_sha256 not in self._principals_by_hash:
            self._rate_limiter.check_limit(client_address)
        if principal := self.find_principal(key_sha256):
            return principal
        self._rate_limiter.record_failure(client_address)
        raise NotAuthenticated("The API key is unknown or has been revoked.")

"""The authorization code flow. Its state is in the database, so any replica can complete a sign-in."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta

from app.clock import get_current_time
from app.errors import NotAuthenticated
from app.services.auth.api_keys import hash_key
from app.services.auth.oidc_settings import OidcSettings
from app.services.auth.people import sign_in_person
from app.services.auth.rate_limiter import FailureRateLimiter
from app.services.context import Context
from app.storage import sign_in_attempts
from app.storage.sign_in_attempts import SignInAttemptRow
lazy from app.services.auth.oidc_provider import OidcProvider

ATTEMPT_LIFETIME = timedelta(minutes=10)


def _hash_state(browser_id: str, state: str) -> str:
    """Bind `state` to the browser, so that a callback URL is useless in any other."""
    return hash_key(f"{hash_key(browser_id.encode())}{state}".encode())


class OidcSignIn:
    def __init__(self, context: Context, settings: OidcSettings) -> None:
        self.settings = settings
        self._context = context
        self._provider = OidcProvider(settings)
        # Starting an attempt needs no credential, but writes to the database.
        self._rate_limiter = FailureRateLimiter("unfinished sign-ins")

    async def start_attempt(
        self, browser_id: str, redirect_uri: str, next_url: str, client_address: str
    ) -> str:
        """Store an attempt and return the provider's authorization URL."""
        self._rate_limiter.expire_window()
        self._rate_limiter.check_limit(client_address)
        self._rate_limiter.record_failure(client_address)
        request = await self._provider.create_authorization_request(redirect_uri)
        attempt = SignInAttemptRow(
            _hash_state(browser_id, request.state),
            request.nonce,
            request.code_verifier,
            redirect_uri,
            next_url,
            get_current_time() + ATTEMPT_LIFETIME,
        )
        await asyncio.to_thread(self._save_attempt, attempt)
        return request.url

    async def complete_attempt(
        self, browser_id: str, parameters: Mapping[str, str], client_address: str
    ) -> tuple[str, str]:
        """Verify the callback's `parameters`. Return a session token and the attempt's `next_url`."""
        attempt = await asyncio.to_thread(
            self._pop_attempt, _hash_state(browser_id, parameters.get("state", ""))
        )
        if attempt is None:
            raise NotAuthenticated(
                "This sign-in has expired, was already used, or was started in another browser. Sign in again.",
                code="invalid_state",
            )
        if not (code := parameters.get("code")):
            cause = parameters.get("error", "no authorization code")[:80]
            raise NotAuthenticated(
                f"The identity provider did not sign you in ({cause}).", code="sign_in_denied"
            )
        claims = await self._provider.fetch_claims(code, attempt)
        token = await asyncio.to_thread(sign_in_person, self._context, self.settings, claims)
        self._rate_limiter.cancel_failure(client_address)
        return token, attempt.next_url

    def _save_attempt(self, attempt: SignInAttemptRow) -> None:
        with self._context.database.write() as connection:
            sign_in_attempts.delete_expired_attempts(connection)
            sign_in_attempts.add_attempt(connection, attempt)

    def _pop_attempt(self, sha256: str) -> SignInAttemptRow | None:
        with self._context.database.read() as connection:  # an unknown state must not take the write lock
            if not sign_in_attempts.has_attempt(connection, sha256):
                return None
        with self._context.database.write() as connection:
            return sign_in_attempts.pop_attempt(connection, sha256)

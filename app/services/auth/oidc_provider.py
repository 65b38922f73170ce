"""Requests to the OpenID Connect provider, through Authlib. Import this module lazily."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import httpx2
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration
from authlib.integrations.base_client.async_app import AsyncOAuth2Mixin
from authlib.integrations.base_client.async_openid import AsyncOpenIDMixin
from authlib.integrations.base_client.errors import MismatchingIssuerError
from authlib.integrations.httpx_client import AsyncOAuth2Client

from app.errors import NotAuthenticated, Unavailable
from app.schema.validation import sanitise_name
from app.services.auth.oidc_settings import OidcSettings
from app.storage.sign_in_attempts import SignInAttemptRow

PROVIDER_TIMEOUT_SECONDS = 10
_CLOCK_SKEW_SECONDS = 30


class AuthorizationRequest(NamedTuple):
    url: str
    state: str
    nonce: str
    code_verifier: str


class _Client(AsyncOAuth2Mixin, AsyncOpenIDMixin, BaseApp):
    client_cls = AsyncOAuth2Client


class OidcProvider:
    """Asynchronous, so that an unresponsive provider occupies no thread that scoring needs."""

    def __init__(self, settings: OidcSettings) -> None:
        self._settings = settings
        self._ssl_context = httpx2.create_ssl_context()  # slow, so keep it off the event loop

    def _build_unavailable_error(self, cause: str) -> Unavailable:
        return Unavailable(
            f"The identity provider at {self._settings.issuer} {cause}. Signing in with a key still works.",
            code="identity_provider_unavailable",
        )

    @asynccontextmanager
    async def _open_client(self) -> AsyncIterator[_Client]:
        """Yield a client, and translate its errors. It caches nothing, so a withdrawn signing key is refused."""
        settings = self._settings
        client = _Client(
            FrameworkIntegration("oidc"),
            client_id=settings.client_id,
            client_secret=settings.client_secret,
            issuer=settings.issuer,
            server_metadata_url=f"{settings.issuer.rstrip('/')}/.well-known/openid-configuration",
            client_kwargs={
                "scope": settings.scopes,
                "code_challenge_method": "S256",
                "verify": self._ssl_context,
                "timeout": None,
            },
        )
        try:
            async with asyncio.timeout(PROVIDER_TIMEOUT_SECONDS):
                yield client
        except TimeoutError:
            cause = f"did not respond within {PROVIDER_TIMEOUT_SECONDS} seconds"
            raise self._build_unavailable_error(cause) from None
        except httpx2.HTTPStatusError as error:
            cause = f"returned HTTP {error.response.status_code} for {error.request.url.path}"
            raise self._build_unavailable_error(cause) from None
        except httpx2.HTTPError as error:
            cause = f"could not be reached ({type(error).__name__}: {error})"
            raise self._build_unavailable_error(cause) from None
        except MismatchingIssuerError as error:
            cause = f"does not match LENDSCORE_OIDC_ISSUER: {str(error.description).partition('. If ')[0]}"
            raise self._build_unavailable_error(cause) from None
        except AuthlibBaseError as error:  # a description from the provider could quote the code
            cause = str(error.description if error.__cause__ and error.description else error.error)
            raise NotAuthenticated(
                f"The sign-in could not be verified ({sanitise_name(cause)}).", code="invalid_token"
            ) from None
        except (
            ValueError,
            KeyError,
            TypeError,
            AttributeError,
            RuntimeError,
        ):  # Authlib assumes valid documents
            raise self._build_unavailable_error(
                "returned a response that is not valid OpenID Connect"
            ) from None

    async def create_authorization_request(self, redirect_uri: str) -> AuthorizationRequest:
        async with self._open_client() as client:
            return AuthorizationRequest(**await client.create_authorization_url(redirect_uri))

    async def fetch_claims(self, code: str, attempt: SignInAttemptRow) -> dict[str, Any]:
        """Exchange `code` and return the verified claims. UserInfo is read if the ID token has no groups."""
        async with self._open_client() as client:
            token = await client.fetch_access_token(
                attempt.redirect_uri, code=code, code_verifier=attempt.code_verifier
            )
            claims = await client.parse_id_token(token, attempt.nonce, leeway=_CLOCK_SKEW_SECONDS)
            if claims is None:
                raise NotAuthenticated("The identity provider returned no ID token.", code="invalid_token")
            if self._settings.groups_claim in claims or "userinfo_endpoint" not in client.server_metadata:
                return claims
            token["userinfo"] = claims  # Authlib compares the two subjects
            return {**await client.userinfo(token=token), **claims}

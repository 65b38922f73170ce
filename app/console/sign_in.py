"""Console sign-in, with an API key or through OpenID Connect, and sign-out."""

import re
import secrets

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from starlette.concurrency import run_in_threadpool

from app.console import cookies
from app.console.cookies import BROWSER_COOKIE, SESSION_COOKIE
from app.console.guards import AnyCaller, create_console_router
from app.console.rendering import render_template
from app.errors import LendscoreError, NotFound
from app.http.guards import PUBLIC, ServerStateDependency, get_client_address
from app.http.problems import get_http_status
from app.logs import log_failure
from app.services.auth.oidc_settings import CALLBACK_PATH
from app.services.auth.oidc_sign_in import OidcSignIn
from app.services.auth.sessions import close_session, open_key_session
from app.services.server_state import ServerState

router = create_console_router()
_CONSOLE_URL = re.compile(r"/console(/[\w-]+)*(\.csv)?(\?[!-~]*)?")
_MAX_NEXT_URL_LENGTH = 4000


def _get_next_url(request: Request) -> str:
    """Return the `next` parameter if it is a console page, so that it cannot redirect to another site."""
    next_url = request.query_params.get("next", "")
    return (
        next_url if len(next_url) <= _MAX_NEXT_URL_LENGTH and _CONSOLE_URL.fullmatch(next_url) else "/console"
    )


def _get_browser_id(request: Request) -> str:
    return request.cookies.get(BROWSER_COOKIE) or secrets.token_urlsafe(32)


def _save_browser_id(request: Request, response: Response, browser_id: str) -> Response:
    if browser_id != request.cookies.get(BROWSER_COOKIE):
        cookies.set_cookie(request, response, BROWSER_COOKIE, browser_id)
        cookies.clear_session_cookie(response)  # stale: the browser was closed
    return response


def _render_form(
    request: Request, server_state: ServerState, error: LendscoreError | None = None
) -> Response:
    browser_id = _get_browser_id(request)
    response = render_template(
        "sign_in",
        get_http_status(error) if error else 200,
        request_context=None,
        error=error,
        csrf_token=cookies.compute_csrf_token(browser_id),
        has_oidc=server_state.oidc_sign_in is not None,
        next_url=_get_next_url(request),
    )
    return _save_browser_id(request, response, browser_id)


def _redirect_with_session(request: Request, token: str, next_url: str) -> Response:
    response = RedirectResponse(next_url, 303)
    cookies.set_cookie(request, response, SESSION_COOKIE, token)
    return response


@router.get("/sign-in", dependencies=[PUBLIC])
def show_sign_in_form(request: Request, server_state: ServerStateDependency) -> Response:
    return _render_form(request, server_state)


@router.post("/sign-in", dependencies=[PUBLIC])
async def sign_in(request: Request, server_state: ServerStateDependency) -> Response:
    form = await request.form(max_files=0)
    try:
        cookies.check_csrf_token(request, form.get("csrf"))
        key, client_address = str(form.get("key", "")), get_client_address(request.scope)
        token = await run_in_threadpool(
            open_key_session, server_state.context, server_state.key_cache, key, client_address
        )
    except LendscoreError as error:
        return _render_form(request, server_state, error)
    return _redirect_with_session(request, token, _get_next_url(request))


def _get_oidc_sign_in(server_state: ServerState) -> OidcSignIn:
    if server_state.oidc_sign_in is None:
        raise NotFound("Single sign-on is not configured. Sign in with a key.")
    return server_state.oidc_sign_in


# A GET, because browsers apply the `form-action 'self'` policy to the redirects that follow a form.
@router.get("/sign-in/oidc", dependencies=[PUBLIC])
async def start_oidc_sign_in(request: Request, server_state: ServerStateDependency) -> Response:
    oidc_sign_in, browser_id = _get_oidc_sign_in(server_state), _get_browser_id(request)
    # A forged Host header gains nothing: the provider accepts only registered redirect URIs.
    origin = f"{'https' if cookies.is_https(request) else 'http'}://{request.url.netloc}"
    redirect_uri = oidc_sign_in.settings.redirect_uri or f"{origin}{CALLBACK_PATH}"
    try:
        authorization_url = await oidc_sign_in.start_attempt(
            browser_id, redirect_uri, _get_next_url(request), get_client_address(request.scope)
        )
    except LendscoreError as error:
        log_failure("sign_in_failed", error)
        return _render_form(request, server_state, error)
    return _save_browser_id(request, RedirectResponse(authorization_url, 303), browser_id)


@router.get(CALLBACK_PATH.removeprefix(router.prefix), dependencies=[PUBLIC])
async def complete_oidc_sign_in(request: Request, server_state: ServerStateDependency) -> Response:
    oidc_sign_in = _get_oidc_sign_in(server_state)
    try:
        token, next_url = await oidc_sign_in.complete_attempt(
            _get_browser_id(request), request.query_params, get_client_address(request.scope)
        )
    except LendscoreError as error:
        log_failure("sign_in_failed", error)
        return _render_form(request, server_state, error)
    return _redirect_with_session(request, token, next_url)


@router.post("/sign-out")
def sign_out(request_context: AnyCaller) -> Response:
    close_session(request_context.context, request_context.session_token)
    response = RedirectResponse("/console/sign-in", 303)
    cookies.clear_session_cookie(response)
    return response

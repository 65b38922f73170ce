"""Console route guards: session, permission and CSRF checks. Errors are rendered as HTML pages."""

from collections.abc import AsyncIterator, Callable, Coroutine
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from app.console.cookies import BROWSER_COOKIE, SESSION_COOKIE, check_csrf_token, compute_csrf_token
from app.console.rendering import render_template
from app.console.request_context import ConsoleRequestContext
from app.errors import InvalidInput, LendscoreError, NotAuthenticated, NotFound
from app.http.body_limits import MAX_BODY_BYTES, MAX_UPLOAD_BYTES
from app.http.guards import Guard, GuardedRoute, get_server_state
from app.http.problems import build_internal_error, convert_validation_error, get_http_status
from app.logs import log_failure
from app.services.approvals.records import get_approval_overview
from app.services.auth.permissions import Permission
from app.services.auth.sessions import authenticate_session
from app.services.registry.products import list_product_names
from app.services.server_state import ServerState, run_in_thread_with_timeout

_MAX_FORM_FIELDS = 20_000  # several for each column of the widest file
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class SessionGuard(Guard):
    permission: Permission

    def __init__(self, permission: Permission, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.permission, self.max_body_bytes = permission, max_body_bytes

    async def authorize(self, request: Request) -> None:
        await run_in_thread_with_timeout(
            partial(self._authorize_session, request, await get_server_state(request))
        )

    def _authorize_session(self, request: Request, server_state: ServerState) -> None:
        # Closing the browser deletes this cookie, which signs the user out.
        browser_id = request.cookies.get(BROWSER_COOKIE, "")
        session = authenticate_session(
            server_state.context,
            server_state.key_cache,
            server_state.oidc_settings,
            browser_id and request.cookies.get(SESSION_COOKIE),
        )
        products = list_product_names(server_state.context)
        live_products = server_state.live_products
        default_product = live_products.default_name or next(iter(live_products.products or products), None)
        csrf_token = compute_csrf_token(browser_id, session.csrf_secret)
        request.state.csrf_secret = session.csrf_secret
        request.state.request_context = request_context = ConsoleRequestContext(
            request, server_state, session.principal, csrf_token, products, default_product, FormData()
        )
        session.principal.require_permission(self.permission)
        if session.principal.has_permission(Permission.ANALYSE):
            request_context.approvals = get_approval_overview(server_state.context)
        if requested_product := request.query_params.get("product"):
            if requested_product not in products:
                raise NotFound("There is no such product.", code="unknown_product")
            request_context.selected_product = requested_product

    async def __call__(self, request: Request) -> AsyncIterator[ConsoleRequestContext]:  # type: ignore[override]
        request_context: ConsoleRequestContext = request.state.request_context
        async with request.form(max_files=2, max_fields=_MAX_FORM_FIELDS) as request_context.form:
            if request.method == "POST":
                check_csrf_token(request, request_context.get_form_value("csrf"), request.state.csrf_secret)
            yield request_context


def _render_error_page(request: Request, error: LendscoreError) -> Response:
    is_post = request.method == "POST"
    request_context = getattr(request.state, "request_context", None)
    if isinstance(error, NotAuthenticated) and not is_post:
        next_url = f"{request.url.path}?{request.url.query}".removesuffix("?")
        return RedirectResponse(f"/console/sign-in?{urlencode({'next': next_url})}", 303)
    if error.code in ("no_products", "no_live_model") and not is_post:
        return render_template("nothing_yet", request_context=request_context, error=None)
    status = HTTPStatus(get_http_status(error))
    return render_template(
        "error",
        status,
        request_context=request_context,
        error=None,
        failure=error,
        status=status,
        is_post=is_post,
    )


class ConsoleRoute(GuardedRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_page_request(request: Request) -> Response:
            try:
                response = await handle_request(request)
            except LendscoreError as error:
                response = _render_error_page(request, error)
            except RequestValidationError as error:
                response = _render_error_page(request, convert_validation_error(error))
            except HTTPException:
                response = _render_error_page(request, InvalidInput("The form could not be read."))
            except ClientDisconnect:
                raise
            except Exception as error:
                log_failure("page_failed", error)
                response = _render_error_page(request, build_internal_error())
            for name, value in _SECURITY_HEADERS.items():
                response.headers.setdefault(name, value)
            return response

        return handle_page_request


def create_console_router(prefix: str = "") -> APIRouter:
    return APIRouter(prefix=f"/console{prefix}", route_class=ConsoleRoute, include_in_schema=False)


AnyCaller = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.READ_PRODUCTS))]
Scorer = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.SCORE))]
DecisionOwner = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.READ_OWN_DECISIONS))]
DecisionReader = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.READ_DECISIONS))]
Officer = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.REVIEW))]
Analyst = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.ANALYSE))]
UploadingAnalyst = Annotated[
    ConsoleRequestContext, Depends(SessionGuard(Permission.ANALYSE, MAX_UPLOAD_BYTES))
]
Admin = Annotated[ConsoleRequestContext, Depends(SessionGuard(Permission.ADMINISTER))]

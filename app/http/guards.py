"""Route guards: authentication, authorization and the body size limit, applied before the body is read."""

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response, Security
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.types import Scope

from app.errors import LendscoreError, NotAuthenticated
from app.http.body_limits import MAX_BATCH_BODY_BYTES, MAX_BODY_BYTES, MAX_UPLOAD_BYTES, limit_body_size
from app.http.forms import BoundedFormRequest, is_multipart
from app.http.problems import PROBLEM_RESPONSES
from app.services.auth.api_keys import hash_key
from app.services.auth.permissions import Permission
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.server_state import ServerState, run_in_thread_with_timeout


def get_client_address(scope: Scope) -> str:
    return str((scope.get("client") or ("",))[0])


def parse_bearer_key(authorization: bytes) -> bytes:
    """Return the key in an `Authorization: Bearer` header value, or `b""` for any other scheme."""
    scheme, _, key = authorization.partition(b" ")
    return key.strip() if scheme.lower() == b"bearer" else b""


async def authenticate_bearer(server_state: ServerState, authorization: bytes, scope: Scope) -> Principal:
    if not (key := parse_bearer_key(authorization)):
        raise NotAuthenticated("Send your key as 'Authorization: Bearer KEY'.")
    key_cache = server_state.key_cache
    return key_cache.get_cached_principal(hash_key(key)) or await run_in_thread_with_timeout(
        partial(key_cache.authenticate, key, get_client_address(scope))
    )


async def get_server_state(request: Request) -> ServerState:
    server_state: ServerState = request.app.state.server_state
    return server_state


async def get_context(request: Request) -> Context:
    return (await get_server_state(request)).context


class Guard:
    """The guard of a public route. Subclasses override `authorize` to restrict access."""

    permission: Permission | None = None
    max_body_bytes = MAX_BODY_BYTES

    async def authorize(self, request: Request) -> None:
        """Raise a `LendscoreError` to deny `request`."""

    async def __call__(self) -> Any:
        return None


class ApiKeyGuard(Guard):
    permission: Permission

    def __init__(self, permission: Permission, max_body_bytes: int = MAX_BODY_BYTES) -> None:
        self.permission, self.max_body_bytes = permission, max_body_bytes

    async def authorize(self, request: Request) -> None:
        authorization = request.headers.get("authorization", "").encode("latin-1")
        principal = await authenticate_bearer(await get_server_state(request), authorization, request.scope)
        principal.require_permission(self.permission)
        request.state.principal = principal

    async def __call__(  # type: ignore[override]  # FastAPI injects the arguments
        self,
        request: Request,
        _: Annotated[object, Security(HTTPBearer(scheme_name="key", auto_error=False))],
    ) -> Principal:
        principal: Principal = request.state.principal
        return principal


class GuardedRoute(APIRoute):
    """A route that runs its guard first, since FastAPI parses the body before it resolves dependencies.

    Declaring a route without exactly one guard fails at start-up.
    """

    @property
    def guard(self) -> Guard:
        dependencies = (dependency.call for dependency in self.dependant.dependencies)
        (guard,) = (dependency for dependency in dependencies if isinstance(dependency, Guard))
        return guard

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request, guard = super().get_route_handler(), self.guard

        async def handle_guarded_request(request: Request) -> Response:
            await guard.authorize(request)
            content_length = request.headers.get("content-length")
            max_body_bytes = guard.max_body_bytes
            if not is_multipart(request):  # any other body is held in memory
                max_body_bytes = min(max_body_bytes, MAX_BATCH_BODY_BYTES)
            receive = limit_body_size(request.receive, max_body_bytes, content_length)
            try:
                return await handle_request(BoundedFormRequest(request.scope, receive))
            except HTTPException as error:  # FastAPI wraps any exception raised while reading the body
                raise error.__cause__ if isinstance(error.__cause__, LendscoreError) else error from None

        return handle_guarded_request


def create_guarded_router(tag: str, prefix: str = "") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=PROBLEM_RESPONSES)


PUBLIC = Depends(Guard())
ServerStateDependency = Annotated[ServerState, Depends(get_server_state)]
ContextDependency = Annotated[Context, Depends(get_context)]
AnyCaller = Annotated[Principal, Depends(ApiKeyGuard(Permission.READ_PRODUCTS))]
Scorer = Annotated[Principal, Depends(ApiKeyGuard(Permission.SCORE))]
BatchScorer = Annotated[Principal, Depends(ApiKeyGuard(Permission.SCORE, MAX_BATCH_BODY_BYTES))]
DecisionOwner = Annotated[Principal, Depends(ApiKeyGuard(Permission.READ_OWN_DECISIONS))]
DecisionReader = Annotated[Principal, Depends(ApiKeyGuard(Permission.READ_DECISIONS))]
Officer = Annotated[Principal, Depends(ApiKeyGuard(Permission.REVIEW))]
Analyst = Annotated[Principal, Depends(ApiKeyGuard(Permission.ANALYSE))]
UploadingAnalyst = Annotated[Principal, Depends(ApiKeyGuard(Permission.ANALYSE, MAX_UPLOAD_BYTES))]
Admin = Annotated[Principal, Depends(ApiKeyGuard(Permission.ADMINISTER))]

"""The ASGI application of one server process."""

import gc
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from app.api import (
    applications,
    challenger,
    changes,
    decisions,
    events,
    fairness,
    health,
    monitoring,
    openapi,
    outcomes,
    policies,
    portability,
    products,
    registry,
    scoring,
    training,
)
from app.console import routes as console
from app.http.problems import register_error_handlers
from app.logs import log_failure
from app.services.context import open_context
from app.services.server_state import ServerState

ROUTERS = (
    scoring,
    products,
    decisions,
    applications,
    events,
    outcomes,
    training,
    registry,
    portability,
    policies,
    challenger,
    changes,
    monitoring,
    fairness,
    health,
    openapi,
)


def build_api(server_state: ServerState) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, ServerState]]:
        await server_state.start()
        gc.freeze()  # start-up objects are permanent, so exclude them from garbage collection
        gc.set_threshold(20_000)
        yield {"server_state": server_state}
        await server_state.stop()

    api = FastAPIOffline(
        title="Lendscore",
        version=version("lendscore"),
        summary="Credit decisions with scores and reasons, each committed before it is answered.",
        lifespan=lifespan,
        openapi_url=openapi.OPENAPI_PATH,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
        # FastAPI's own telemetry would record exception messages, which can quote an application.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    api.state.server_state = server_state
    # `openapi.router` replaces FastAPI's own route, which serves one document to every caller.
    api.router.routes[:] = [route for route in api.routes if getattr(route, "path", None) != api.openapi_url]
    for module in ROUTERS:
        api.include_router(module.router)
    for router in console.ROUTERS:
        api.include_router(router)
    register_error_handlers(api, server_state.metrics)
    return api


class Application:
    def __init__(self) -> None:
        sys.setswitchinterval(0.0002)  # so that an export thread soon yields the GIL to scoring
        self._server_state = ServerState(open_context())
        self._api = build_api(self._server_state)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope.get("path") == "/score" and scope.get("method") == "POST":
                await scoring.handle_score_request(self._server_state, scope, receive, send)
            else:
                await self._api(scope, receive, send)
        except ClientDisconnect:
            pass
        except Exception as error:  # uvicorn would log its message, which can quote an application
            log_failure("request_failed", error)

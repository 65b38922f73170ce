"""The console's home redirects, static files and router list."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from app.console import (
    applications,
    audit,
    backtests,
    binning,
    challenger,
    changes,
    decisions,
    fairness,
    keys,
    models,
    monitoring,
    policies,
    sign_in,
    training,
    webhooks,
)
from app.console.assets import ASSETS, load_asset
from app.console.guards import AnyCaller, ConsoleRoute, create_console_router
from app.errors import NotFound
from app.http.guards import PUBLIC
from app.services.auth.permissions import Permission

_root_router = APIRouter(route_class=ConsoleRoute, include_in_schema=False)
_fallback_router = create_console_router()


@_root_router.get("/", dependencies=[PUBLIC])
@_root_router.get("/console/", dependencies=[PUBLIC])
async def redirect_to_console() -> Response:
    return RedirectResponse("/console", 303)


@_fallback_router.get("")
def redirect_to_home_page(request_context: AnyCaller) -> Response:
    can_analyse = request_context.caller.has_permission(Permission.ANALYSE)
    return request_context.redirect("/overview" if can_analyse else "/apply")


@_fallback_router.get("/static/{name}", dependencies=[PUBLIC])
def get_static_file(name: str) -> Response:
    if name not in ASSETS:
        raise NotFound("There is no such file.")
    content, media_type = load_asset(name)
    return Response(content, media_type=media_type, headers={"Cache-Control": "max-age=31536000, immutable"})


@_fallback_router.get("/{path:path}")
def raise_page_not_found(_: AnyCaller) -> Response:
    raise NotFound("There is no such page.")


_PAGE_MODULES = (
    sign_in,
    applications,
    decisions,
    monitoring,
    fairness,
    training,
    binning,
    models,
    policies,
    backtests,
    challenger,
    changes,
    keys,
    audit,
    webhooks,
)
# The fallback router matches every path, so it must be last.
ROUTERS = (_root_router, *(module.router for module in _PAGE_MODULES), _fallback_router)

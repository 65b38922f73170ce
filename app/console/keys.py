"""The page of API keys and of people who use single sign-on."""

from fastapi import Response

from app.console.changes import redirect_to_change
from app.console.guards import Admin, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.errors import Conflict, InvalidInput, LendscoreError
from app.services.approvals.kinds import KeyChange
from app.services.approvals.proposals import collect_key, submit_change
from app.services.approvals.schemas import PendingChange
from app.services.auth import api_keys, people
from app.services.auth.flash import FlashedSecret, flash_secret, pop_flashed_secret
from app.services.auth.permissions import ROLES
from app.services.auth.sessions import rebind_session

router = create_console_router()


def _render_keys_page(
    request_context: ConsoleRequestContext,
    error: LendscoreError | None = None,
    issued_key: FlashedSecret | None = None,
) -> Response:
    context = request_context.context
    return request_context.render_page(
        "keys",
        error,
        keys=api_keys.list_api_keys(context),
        people=people.list_people(context),
        roles=ROLES,
        issued_key=issued_key,
    )


def _redirect_to_issued_key(request_context: ConsoleRequestContext, name: str, key: str) -> Response:
    flash_secret(request_context.context, request_context.session_token, FlashedSecret(name, key))
    request_context.server_state.refresh()
    return request_context.redirect("/keys", issued="true")


@router.get("/keys")
def show_keys(request_context: Admin, issued: bool = False) -> Response:
    issued_key = (
        pop_flashed_secret(request_context.context, request_context.session_token) if issued else None
    )
    return _render_keys_page(request_context, issued_key=issued_key)


@router.post("/keys")
def create_key(request_context: Admin) -> Response:
    name, role = request_context.get_form_value("name"), request_context.get_form_value("role")
    try:
        key = submit_change(
            request_context.context, KeyChange(name=name, role=role), request_context.caller.name
        )
    except (InvalidInput, Conflict) as error:
        return _render_keys_page(request_context, error)
    if isinstance(key, PendingChange):
        return redirect_to_change(request_context, key)
    return _redirect_to_issued_key(request_context, name, key)


@router.post("/keys/rotate")
def rotate_key(request_context: Admin) -> Response:
    name = request_context.get_form_value("name")
    key = submit_change(request_context.context, KeyChange(name=name), request_context.caller.name)
    if isinstance(key, PendingChange):
        return redirect_to_change(request_context, key)
    if name == request_context.caller.identity:
        rebind_session(request_context.context, request_context.session_token, key)
    return _redirect_to_issued_key(request_context, name, key)


@router.post("/changes/{change_id}/collect")
def collect_approved_key(request_context: Admin, change_id: int) -> Response:
    collected_key = collect_key(request_context.context, change_id, request_context.caller.name)
    return _redirect_to_issued_key(request_context, collected_key["name"], collected_key["key"])


@router.post("/keys/revoke")
def revoke_key(request_context: Admin) -> Response:
    name, is_confirmed = request_context.get_form_value("name"), request_context.get_form_value("confirm")
    try:
        api_keys.revoke_key(
            request_context.context,
            name,
            request_context.caller.name,
            allow_last_admin=is_confirmed == "true",
        )
    except api_keys.LastAdminKey:
        return request_context.render_page("revoke_last_admin_key", name=name)
    request_context.server_state.refresh()
    return request_context.redirect("/keys", done="revoked")


@router.post("/people/sign-out")
def revoke_person_sessions(request_context: Admin) -> Response:
    people.revoke_sessions(
        request_context.context, request_context.get_form_value("identity"), request_context.caller.name
    )
    return request_context.redirect("/keys", done="signed-out")

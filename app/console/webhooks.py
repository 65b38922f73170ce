"""The webhooks page."""

from fastapi import Response

from app.console.guards import Admin, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.errors import InvalidInput
from app.services.auth.flash import FlashedSecret, flash_secret, pop_flashed_secret
from app.services.events import webhooks

router = create_console_router("/webhooks")


def _render_webhooks_page(
    request_context: ConsoleRequestContext,
    error: InvalidInput | None = None,
    created_webhook: FlashedSecret | None = None,
) -> Response:
    return request_context.render_page(
        "webhooks",
        error,
        webhooks=webhooks.list_webhooks(request_context.context)["webhooks"],
        created_webhook=created_webhook,
    )


@router.get("")
def show_webhooks(request_context: Admin, issued: bool = False) -> Response:
    secret = pop_flashed_secret(request_context.context, request_context.session_token) if issued else None
    return _render_webhooks_page(request_context, created_webhook=secret)


@router.post("")
def add_webhook(request_context: Admin) -> Response:
    url = request_context.get_form_value("url")
    try:
        created_webhook = webhooks.add_webhook(request_context.context, url, request_context.caller.name)
    except InvalidInput as error:
        return _render_webhooks_page(request_context, error)
    secret = FlashedSecret(created_webhook["id"], created_webhook["secret"])
    flash_secret(request_context.context, request_context.session_token, secret)
    return request_context.redirect("/webhooks", issued="true")


@router.post("/remove")
def remove_webhook(request_context: Admin) -> Response:
    webhook_id = request_context.get_form_value("id")
    webhooks.remove_webhook(request_context.context, webhook_id, request_context.caller.name)
    return request_context.redirect("/webhooks", done="webhook-removed")

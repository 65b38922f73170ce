"""The event feed and its webhooks."""

from typing import Annotated

from fastapi import Query

from app.http.guards import Admin, ContextDependency, DecisionOwner, create_guarded_router
from app.schema.validation import StrictModel
from app.services.events import webhooks
from app.services.events.feed import list_events
from app.services.events.schemas import CreatedWebhook, EventPage, RemovedWebhook, WebhookList

router = create_guarded_router("Events")


class WebhookRequest(StrictModel):
    url: str


@router.get("/events", name="events")
def read_events(
    principal: DecisionOwner,
    context: ContextDependency,
    cursor: str | None = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
) -> EventPage:
    """Return the events after `cursor`, oldest first. A scorer gets only those on its own decisions."""
    return list_events(context, principal, cursor, limit)


@router.get("/admin/webhooks", name="webhooks")
def list_webhooks(_: Admin, context: ContextDependency) -> WebhookList:
    """List the webhooks with their delivery state."""
    return webhooks.list_webhooks(context)


@router.post("/admin/webhooks", name="add_webhook", status_code=201)
def add_webhook(principal: Admin, context: ContextDependency, request: WebhookRequest) -> CreatedWebhook:
    """Deliver every later event to `url`. Only this response contains the signing secret."""
    return webhooks.add_webhook(context, request.url, principal.name)


@router.delete("/admin/webhooks/{webhook_id}", name="remove_webhook")
def remove_webhook(principal: Admin, context: ContextDependency, webhook_id: str) -> RemovedWebhook:
    """Stop delivering to a webhook."""
    return webhooks.remove_webhook(context, webhook_id, principal.name)

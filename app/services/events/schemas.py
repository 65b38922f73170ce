"""The requests and results of the event feed and of webhooks."""

from typing import Literal, TypedDict

from pydantic import JsonValue

from app.storage.events import EventType


class Event(TypedDict):
    id: str
    type: EventType
    at: str
    product: str
    data: dict[str, JsonValue]


class EventPage(TypedDict):
    events: list[Event]
    next_cursor: str


class Webhook(TypedDict):
    id: str
    url: str  # without credentials or query
    status: Literal["active", "failing"]
    pending_events: int
    failure_count: int
    last_error: str | None
    next_attempt_at: str | None
    last_delivered_at: str | None
    created_by: str
    created_at: str


class CreatedWebhook(Webhook):
    secret: str


class WebhookList(TypedDict):
    webhooks: list[Webhook]


class RemovedWebhook(TypedDict):
    removed: str

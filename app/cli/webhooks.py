"""Add, list and remove the URLs that receive events."""

from collections.abc import Callable
from typing import Annotated

import typer

from app.cli.common import JsonOption, get_actor, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.services.events.webhooks import add_webhook, list_webhooks, remove_webhook

_COLUMNS = {
    "id": "Id",
    "url": "URL",
    "status": "Status",
    "pending_events": "Pending",
    "failure_count": "Failures",
    "next_attempt_at": "Next attempt",
    "last_error": "Last error",
}


def add_webhook_command(
    url: Annotated[str, typer.Argument(help="The receiver's http or https URL.")], as_json: JsonOption = False
) -> None:
    """Deliver every later event to URL, and print the signing secret. It is not shown again."""
    webhook = add_webhook(open_cli_context(), url, get_actor())
    if as_json:
        print_json(webhook)
    else:
        print(webhook["secret"])


def list_webhooks_command(as_json: JsonOption = False) -> None:
    """List the webhooks with their delivery state."""
    result = list_webhooks(open_cli_context())
    if as_json:
        print_json(result)
    else:
        rows = ([webhook.get(key) for key in _COLUMNS] for webhook in result["webhooks"])
        print_table(list(_COLUMNS.values()), rows)


def remove_webhook_command(
    webhook_id: Annotated[str, typer.Argument(metavar="ID", help="An id from `webhooks list`.")],
    as_json: JsonOption = False,
) -> None:
    """Stop delivering to a webhook."""
    result = remove_webhook(open_cli_context(), webhook_id, get_actor())
    if as_json:
        print_json(result)
    else:
        print_note(f"Removed webhook {webhook_id}.")


COMMANDS: dict[str, Callable[..., None]] = {
    "add": add_webhook_command,
    "list": list_webhooks_command,
    "remove": remove_webhook_command,
}

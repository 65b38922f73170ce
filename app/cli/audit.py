"""Print the audit trail."""

import json
from typing import Annotated

import typer

from app.cli.common import JsonOption, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.schema.validation import validate_model
lazy from app.services.audit import AuditFilters, list_audit_entries


def list_audit_command(
    actor: Annotated[
        str | None, typer.Option(metavar="NAME", help="A key's name, cli:USER or person:ID.")
    ] = None,
    action: Annotated[str | None, typer.Option(metavar="NAME", help="Such as model.promote.")] = None,
    product: Annotated[str | None, typer.Option(metavar="NAME", help="The loan product.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DATE", help="The first day, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last day, in UTC.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1_000_000, help="The maximum number of entries.")] = 100,
    cursor: Annotated[
        int | None, typer.Option(min=0, max=2**31 - 1, help="The next_cursor of the previous page.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List who changed what, newest first."""
    options = {"actor": actor, "action": action, "product": product, "since": since, "until": until}
    page = list_audit_entries(
        open_cli_context(), validate_model(AuditFilters, options, "options"), cursor, limit
    )
    if as_json:
        print_json(page)
        return
    rows = (
        (
            entry["at"],
            entry["actor"],
            entry["action"],
            entry["product"],
            json.dumps(entry["detail"], ensure_ascii=False),
        )
        for entry in page["entries"]
    )
    print_table(("When", "Who", "Action", "Product", "Detail"), rows)
    if page["next_cursor"]:
        print_note(f"For older entries, add --cursor {page['next_cursor']}.")

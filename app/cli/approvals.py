"""Require a second admin's approval of changes, and follow proposals. Approve in the console or over HTTP."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Annotated

import typer

from app.cli.common import JsonOption, ProductOption, get_actor, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.services.approvals import proposals, records
lazy from app.services.approvals.kinds import Change, RequirementChange
lazy from app.services.approvals.schemas import PendingChange
lazy from app.services.context import Context

ChangeIdArgument = Annotated[int, typer.Argument(metavar="ID", help="The change's id.")]


def submit_cli_change[ResultT](context: Context, change: Change[ResultT], as_json: bool) -> ResultT:
    """Return the result of `change`. If it waits for approval, print its id and exit with status 0."""
    result = proposals.submit_change(context, change, get_actor())
    if not isinstance(result, PendingChange):
        return result
    if as_json:
        print_json(asdict(result))
    print_note(
        f"Nothing has changed yet: change {result.change_id} waits for an admin's approval in the console."
    )
    if change.kind == "admin_key":
        print_note(f"Once it is approved, get the key with: lendscore approvals collect {result.change_id}")
    raise typer.Exit


def require_approvals(
    product: ProductOption,
    off: Annotated[bool, typer.Option("--off", help="Propose to stop requiring approvals.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Make the product's promotions and policy changes, and new admin keys, wait for a second admin."""
    result = submit_cli_change(
        open_cli_context(), RequirementChange(product=product, required=not off), as_json
    )
    if as_json:
        print_json(result)
    else:
        print(f"'{result['product']}' {'requires' if result['required'] else 'does not require'} approvals.")


def list_changes(
    pending: Annotated[
        bool, typer.Option("--pending", help="Only those that can still be approved.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=100_000)] = 50,
    as_json: JsonOption = False,
) -> None:
    """List the proposed changes, newest first."""
    page = records.list_changes(open_cli_context(), pending_only=pending, limit=limit)
    if as_json:
        print_json(page)
        return
    print_note(
        f"Products that require approvals: {', '.join(page['products_requiring_approvals']) or 'none'}."
    )
    rows = (
        (
            change["change_id"],
            change["status"],
            change["product"],
            change["summary"],
            change["proposed_by"],
            change["proposed_at"],
            change["closed_by"],
        )
        for change in page["changes"]
    )
    print_table(("Id", "Status", "Product", "Change", "Proposed by", "Proposed", "Closed by"), rows)


def withdraw_change(change_id: ChangeIdArgument, as_json: JsonOption = False) -> None:
    """Withdraw a change that you proposed from the command line."""
    change = proposals.withdraw_change(open_cli_context(), change_id, get_actor())
    if as_json:
        print_json(change)
    else:
        print_note(f"Change {change_id} is withdrawn.")


def collect_key(change_id: ChangeIdArgument, as_json: JsonOption = False) -> None:
    """Print the approved admin key that you proposed. This works once."""
    collected_key = proposals.collect_key(open_cli_context(), change_id, get_actor())
    if as_json:
        print_json(collected_key)
    else:
        print(collected_key["key"])


COMMANDS: dict[str, Callable[..., None]] = {
    "require": require_approvals,
    "list": list_changes,
    "withdraw": withdraw_change,
    "collect": collect_key,
}

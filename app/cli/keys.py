"""Create, list, rotate and revoke API keys."""

from collections.abc import Callable
from typing import Annotated

import typer

from app.cli.approvals import submit_cli_change
from app.cli.common import JsonOption, get_actor, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.services.approvals.kinds import KeyChange
lazy from app.services.auth.api_keys import list_api_keys, revoke_key

KeyNameArgument = Annotated[str, typer.Argument(help="The key's name.")]


def _print_key(key: str, as_json: bool) -> None:
    if as_json:
        print_json({"key": key})
    else:
        print(key)


def create_key_command(
    role: Annotated[str, typer.Option(help="scorer, officer, analyst or admin.")],
    name: Annotated[
        str, typer.Option(help="Who or what will use it; decisions and the audit trail show it.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Create a key and print it. Only its hash is stored, so it cannot be shown again."""
    _print_key(
        submit_cli_change(open_cli_context(), KeyChange(name=name, role=role.lower()), as_json), as_json
    )


def list_keys_command(as_json: JsonOption = False) -> None:
    """List the keys' names and roles."""
    keys = list_api_keys(open_cli_context())
    if as_json:
        print_json({"keys": keys})
    else:
        print_table(("Name", "Role", "Created", "Rotated", "Revoked"), (list(key.values()) for key in keys))


def rotate_key_command(name: KeyNameArgument, as_json: JsonOption = False) -> None:
    """Print a new key for the same name. The old one stops working."""
    _print_key(submit_cli_change(open_cli_context(), KeyChange(name=name), as_json), as_json)


def revoke_key_command(
    name: KeyNameArgument,
    yes: Annotated[bool, typer.Option("--yes", help="Confirm revoking the last admin key.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Revoke a key permanently."""
    revoke_key(open_cli_context(), name, get_actor(), allow_last_admin=yes)
    if as_json:
        print_json({"revoked": name})
    else:
        print_note(f"Revoked '{name}'.")


COMMANDS: dict[str, Callable[..., None]] = {
    "create": create_key_command,
    "list": list_keys_command,
    "rotate": rotate_key_command,
    "revoke": revoke_key_command,
}

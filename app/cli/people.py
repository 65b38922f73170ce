"""List the people who use single sign-on, and end their sessions."""

from collections.abc import Callable
from typing import Annotated

import typer

from app.cli.common import JsonOption, get_actor, open_cli_context
from app.cli.output import print_json, print_note, print_table
lazy from app.services.auth.people import list_people, revoke_sessions


def list_people_command(as_json: JsonOption = False) -> None:
    """List everyone who has signed in through the identity provider."""
    people = list_people(open_cli_context())
    if as_json:
        print_json({"people": people})
        return
    rows = (
        (
            person["identity"],
            person["name"],
            person["subject"],
            ", ".join(person["groups"]),
            person["signed_in_at"],
            person["session_count"],
        )
        for person in people
    )
    print_table(("Identity", "Name", "Subject", "Groups", "Last sign-in", "Sessions"), rows)


def sign_out_person_command(
    identity: Annotated[str, typer.Argument(help="The person's identity, such as person:1.")],
    as_json: JsonOption = False,
) -> None:
    """End a person's sessions. To keep them out, remove them at the identity provider first."""
    session_count = revoke_sessions(open_cli_context(), identity, get_actor())
    if as_json:
        print_json({"revoked_sessions": session_count})
    else:
        print_note(f"Sessions ended: {session_count}.")


COMMANDS: dict[str, Callable[..., None]] = {"list": list_people_command, "sign-out": sign_out_person_command}

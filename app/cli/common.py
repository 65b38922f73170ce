"""Options and helpers that many commands share. Heavy imports are lazy, for fast start-up."""

import atexit
import gc
import getpass
from pathlib import Path
from typing import Annotated

import typer

from app.errors import InvalidInput
lazy from app.services.context import Context, open_context

ProductOption = Annotated[str, typer.Option("--product", metavar="NAME", help="The loan product.")]
VersionOption = Annotated[int | None, typer.Option("--version", metavar="N", help="A model version.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def open_cli_context() -> Context:
    context = open_context()
    # Freezing skips the garbage collection at exit, which traverses every imported module. It also skips
    # finalizers, so close the database explicitly: SQLite checkpoints its write-ahead log then.
    atexit.register(gc.freeze)
    atexit.register(context.database.close)
    return context


def get_actor() -> str:
    """Return the audit trail's actor for this user. Key names cannot contain a colon, so they never collide."""
    try:
        return f"cli:{getpass.getuser()}"
    except KeyError, OSError:  # a container's user may have no name
        return "cli:unknown"


def read_toml(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InvalidInput(f"{path} must be saved as UTF-8 text.") from None

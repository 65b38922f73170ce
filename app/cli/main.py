"""The `lendscore` command."""

import os
import signal
import sys
from collections.abc import Callable

import typer

from app.cli import (
    approvals,
    audit,
    challenger,
    compare,
    fairness,
    inspect,
    keys,
    models,
    monitor,
    people,
    policy,
    records,
    score,
    serve,
    study,
    train,
    webhooks,
)
from app.cli.output import print_note
from app.errors import LendscoreError, Unavailable

_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": serve.run_demo_command,
    "inspect": inspect.inspect_file,
    "train": train.train_command,
    "study": study.run_study_command,
    "score": score.score_file_command,
    "outcomes": monitor.import_outcomes,
    "monitor": monitor.monitor_product,
    "vintages": monitor.show_vintages,
    "fairness": fairness.show_fairness,
    "retrain": train.retrain_command,
    "compare": compare.compare_candidate,
    "shadow": compare.shadow_candidate,
    "audit": audit.list_audit_command,
    "serve": serve.serve_command,
    "worker": serve.run_worker_command,
}


def build_cli() -> typer.Typer:
    cli = typer.Typer(
        help="Train credit models on a file of past loans, and serve logged, explained decisions.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name, command in _COMMANDS.items():
        cli.command(name)(command)
    for name, module in (
        ("keys", keys),
        ("people", people),
        ("models", models),
        ("policy", policy),
        ("challenger", challenger),
        ("approvals", approvals),
        ("records", records),
        ("webhooks", webhooks),
    ):
        command_group = typer.Typer(help=module.__doc__, no_args_is_help=True, rich_markup_mode=None)
        for command_name, command in module.COMMANDS.items():
            command_group.command(command_name)(command)
        cli.add_typer(command_group, name=name)
    return cli


def main() -> None:
    # Tasks already run in parallel, so additional BLAS threads would only oversubscribe the cores.
    for variable in ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.umask(0o077)  # every file and directory that a command or its children create is owner-only
    # Unwind the stack on SIGTERM, so that partial files are deleted.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    try:
        build_cli()(prog_name="lendscore")
    except Unavailable as error:
        print_note(f"Error: {error.message} {error.__cause__ or ''}".strip())
        sys.exit(2)
    except LendscoreError as error:
        print_note(f"Error: {error.message}")
        sys.exit(2)
    except OSError as error:
        print_note(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
        sys.exit(2)

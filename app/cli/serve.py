"""The long-running commands: serve, worker and demo."""

import signal
import threading
from typing import Annotated

import typer

from app.cli.common import get_actor, open_cli_context
from app.cli.output import print_note, show_progress_bar
lazy from app.server import run
lazy from app.services.demo.provisioning import (
    create_demo_keys,
    format_curl_command,
    is_demo_ready,
    train_demo,
)
lazy from app.worker.loop import run_worker

HostOption = Annotated[str, typer.Option(help="The address to listen on.")]
PortOption = Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")]
LOOPBACK = "127.0.0.1"


def serve_command(
    host: HostOption = LOOPBACK,
    port: PortOption = 8000,
    workers: Annotated[
        int, typer.Option(min=1, help="Server processes; more than one needs PostgreSQL.")
    ] = 1,
    no_worker: Annotated[bool, typer.Option("--no-worker", help="Leave jobs to `lendscore worker`.")] = False,
) -> None:
    """Run the API, the console and one job worker."""
    run.run_server(open_cli_context(), host, port, workers=workers, with_worker=not no_worker)


def run_worker_command() -> None:
    """Run a job worker without the server."""
    context, stop_event = open_cli_context(), threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    run_worker(context, stop_event)


def run_demo_command(
    port: PortOption = 8000,
    no_serve: Annotated[
        bool, typer.Option("--no-serve", help="Only train the product; create no keys.")
    ] = False,
) -> None:
    """Train product `demo` on simulated loans if it is absent, and serve it."""
    context = open_cli_context()
    if not no_serve:
        run.check_address(LOOPBACK, port)
    if not is_demo_ready(context):
        print_note("Training product 'demo' on simulated loans.")
        with show_progress_bar() as progress:
            train_demo(context, get_actor(), progress)
    if no_serve:
        print_note("The demo product is ready.")
        return
    keys, base_url = create_demo_keys(context, get_actor()), f"http://{LOOPBACK}:{port}"
    lines = ["", "Keys, shown only this once:", *(f"  {role:<7} {key}" for role, key in keys.items())]
    if "admin" not in keys:
        lines.append("For a new admin key: lendscore keys rotate demo-admin")
    lines += [
        "",
        f"Console:  {base_url}/console",
        f"API docs: {base_url}/docs",
        "",
        "Score an application:",
        "",
    ]
    run.run_server(
        context,
        LOOPBACK,
        port,
        banner="\n".join([*lines, format_curl_command(context, base_url, keys["scorer"]), ""]),
    )

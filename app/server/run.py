"""Start the server: the uvicorn processes and a job worker thread."""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress

lazy import uvicorn

from app.errors import FieldError, InvalidInput
from app.services.auth.oidc_settings import parse_oidc_settings
from app.services.context import Context
from app.worker.loop import run_worker_thread
lazy from app.server.application import Application


def check_address(host: str, port: int) -> None:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise InvalidInput(f"Cannot listen on {host} port {port}: {cause}. Try another --port.") from None


def _print_banner_when_listening(host: str, port: int, banner: str) -> None:
    while True:
        with suppress(OSError), socket.create_connection((host, port)):
            print(banner, flush=True)
            return
        time.sleep(0.05)


def _stop_with_parent() -> None:
    """Terminate this process when its parent exits: an orphan would keep the port bound."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def create_application() -> object:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    return Application()


def run_server(
    context: Context, host: str, port: int, *, workers: int = 1, with_worker: bool = True, banner: str = ""
) -> None:
    """Serve until SIGINT or SIGTERM. Print `banner` once the port accepts connections."""
    if workers > 1 and context.database.is_sqlite:
        raise InvalidInput.from_field_errors(
            FieldError("--workers", "more than one needs PostgreSQL; set LENDSCORE_DATABASE_URL")
        )
    parse_oidc_settings(context.settings)  # fail here, with one message, and not in each server process
    check_address(host, port)

    # uvicorn re-raises the signal after shutdown; exit cleanly, so that the worker releases its job.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if banner:
        threading.Thread(target=_print_banner_when_listening, args=(host, port, banner), daemon=True).start()
    with ExitStack() as stack:
        if workers > 1:  # a shared directory lets any process aggregate the metrics of all
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = stack.enter_context(tempfile.TemporaryDirectory())
        if with_worker:
            stack.enter_context(run_worker_thread(context))
        uvicorn.run(
            "app.server.run:create_application",
            factory=True,
            host=host,
            port=port,
            workers=workers,
            lifespan="on",
            http="app.server.fast_path:FastPathProtocol",
            ws="none",
            access_log=False,  # a query string can contain a borrower id
            server_header=False,
            timeout_keep_alive=75,  # longer than a typical proxy's, so that the proxy closes first
            timeout_graceful_shutdown=20,
        )

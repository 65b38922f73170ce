"""A Lendscore installation in a temporary directory, driven through its CLI and over HTTP."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

import httpx
from sqlalchemy import text

from app.services.context import open_context
from app.settings import Settings
from tests.support.postgres import find_free_port

LENDSCORE = Path(sys.executable).with_name("lendscore")


def wait_until(condition, timeout_seconds=60):
    """Poll `condition` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"condition is still false after {timeout_seconds} s")
        time.sleep(0.03)
    return value


class Server:
    def __init__(self, process, port, log_path, keys):
        self.process, self.port, self.log_path, self._keys = process, port, log_path, keys
        self.url = f"http://127.0.0.1:{port}"
        self._clients = {}

    def get_client(self, role="admin"):
        """Return an HTTP client with the key of `role`; None sends no key."""
        if role not in self._clients:
            headers = {"Authorization": f"Bearer {self._keys[role]}"} if role else {}
            self._clients[role] = httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False)
        return self._clients[role]

    def is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"server exited:\n{self.log_path.read_text()}")
        try:
            return self.get_client(None).get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def score(self, application, key=None, role="scorer", **envelope):
        headers = {"Idempotency-Key": key} if key else {}
        return self.get_client(role).post(
            "/score", json={"application": application, **envelope}, headers=headers
        )

    def score_batch(self, requests):
        response = self.get_client("scorer").post("/score/batch", json={"requests": requests})
        return response.raise_for_status().json()["results"]

    def wait_for_job(self, job_id, timeout_seconds=200):
        def get_finished_job():
            job = self.get_client().get(f"/admin/jobs/{job_id}").raise_for_status().json()
            return job if job["status"] not in ("queued", "running") else None

        return wait_until(get_finished_job, timeout_seconds)

    def close_clients(self):
        for client in self._clients.values():
            client.close()


class Installation:
    def __init__(self, directory, database_url=None, keys=None, command=(LENDSCORE,)):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.database_url = database_url or f"sqlite:///{self.directory / 'lendscore.db'}"
        self.keys = dict(keys or {})  # by role
        self.command = list(command)
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("LENDSCORE_")
        }
        self.environment["LENDSCORE_DATABASE_URL"] = self.database_url
        self._cleanup = ExitStack()

    @cached_property
    def context(self):
        """A service context in this process, which avoids the start-up time of a command."""
        context = open_context(Settings(database_url=self.database_url, models_dir=self.directory / "models"))
        self._cleanup.callback(context.database.close)
        return context

    def execute_sql(self, statement, **parameters):
        with self.context.database.write() as connection:
            result = connection.execute(text(statement), parameters)
            return result.all() if result.returns_rows else None

    def count_rows(self, table):
        return self.execute_sql(f"SELECT count(*) FROM {table}")[0][0]

    def run_cli(self, *arguments, expected_status=0):
        command = [*self.command, *map(str, arguments)]
        completed = subprocess.run(
            command, cwd=self.directory, env=self.environment, capture_output=True, text=True
        )
        if completed.returncode != expected_status:
            raise AssertionError(
                f"{arguments} exited {completed.returncode}, not {expected_status}:\n{completed.stderr}"
            )
        return completed

    def run_cli_json(self, *arguments):
        return json.loads(self.run_cli(*arguments, "--json").stdout)

    def start_cli(self, *arguments):
        """Start a command and return its process and log path. It is terminated when the installation closes."""
        log_path = self.directory / f"{arguments[0]}-{time.monotonic_ns()}.log"
        with log_path.open("wb") as output:
            command = [*self.command, *map(str, arguments)]
            process = subprocess.Popen(
                command, cwd=self.directory, env=self.environment, stdout=output, stderr=output
            )
        self._cleanup.callback(terminate_process, process)
        return process, log_path

    def start_server(self, *options, port=None):
        port = port or find_free_port()
        process, log_path = self.start_cli("serve", "--port", port, *options)
        server = Server(process, port, log_path, self.keys)
        self._cleanup.callback(server.close_clients)
        wait_until(server.is_ready)
        return server

    @contextmanager
    def run_server(self, *options, port=None):
        server = self.start_server(*options, port=port)
        try:
            yield server
        finally:
            terminate_process(server.process)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()


def terminate_process(process):
    process.terminate()
    try:
        process.wait(30)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()

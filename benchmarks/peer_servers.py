"""The servers that Lendscore is measured against, each in an environment of its own."""

import json
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx

from benchmarks.load import SERVER_CORE, run_load, write_bodies
from benchmarks.peer_environments import build_peer_environment, ensure_peer_python
from tests.support.deployment import terminate_process, wait_until
from tests.support.postgres import find_free_port

SOURCE_DIRECTORY = Path(__file__).parent / "peers"
PACKAGES = ("fastapi", "uvicorn[standard]", "onnxruntime", "pandas", "sqlalchemy")
CONVERTER = ("skl2onnx", "scikit-learn<1.10")  # it imports a class that 1.10 removed
UVICORN_APPS = {
    "FastAPI + onnxruntime, logit": ("with_onnx:app", {"ONNX_MODEL": "logit.onnx"}),
    "FastAPI + onnxruntime, 300 trees": ("with_onnx:app", {"ONNX_MODEL": "trees.onnx"}),
    "FastAPI + scikit-learn + a commit each": ("with_sklearn:app", {}),
    "FastAPI route that only validates": ("limits:validating", {}),
    "ASGI echo": ("limits:echo", {}),
}
MLSERVER = {
    "MLServer, plain arrays": {},
    "MLServer, plain arrays, batched": {"max_batch_size": 32, "max_batch_time": 0.002},
}
UPPER_BOUND_SERVERS = ("FastAPI route that only validates", "ASGI echo")  # not peers: they score nothing


class PeerServers:
    def __init__(self, directory, loans, bodies, applications):
        self.directory, self.bodies = directory, bodies
        self.python = ensure_peer_python("onnx", (*PACKAGES, *CONVERTER))
        self.environment = build_peer_environment() | {"PYTHONPATH": str(SOURCE_DIRECTORY)}
        (directory / "loans.csv").write_bytes(loans)
        subprocess.run(
            [self.python, SOURCE_DIRECTORY / "fit.py"], cwd=directory, env=self.environment, check=True
        )
        fields = json.loads((directory / "fields.json").read_text())
        rows = (  # MLServer is sent a ready-made tensor, which spares it the look-ups too
            [application[name] or 0 for name in fields["numbers"]]
            + [rates.get(application[name], 0) for name, rates in fields["levels"].items()]
            for application in applications
        )
        tensors = (
            {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, len(row)], "data": row}]}
            for row in rows
        )
        self.tensors = write_bodies(directory / "tensors.jsonl", tensors)

    def _build_uvicorn_command(self, name, port):
        app, variables = UVICORN_APPS[name]
        fastest_options = [
            "--no-access-log",
            "--no-proxy-headers",
            "--no-server-header",
            "--loop",
            "uvloop",
            "--http",
            "httptools",
        ]
        return [self.python, "-m", "uvicorn", app, "--port", str(port), *fastest_options], variables

    def _build_mlserver_command(self, name, port):
        settings = {
            "host": "127.0.0.1",
            "http_port": port,
            "grpc_port": find_free_port(),
            "parallel_workers": 0,
        }
        (self.directory / "settings.json").write_text(
            json.dumps(settings | {"debug": False, "metrics_endpoint": None})
        )
        model = {"name": "linear", "implementation": "with_mlserver.Linear"} | MLSERVER[name]
        (self.directory / "model-settings.json").write_text(json.dumps(model))
        python = ensure_peer_python("mlserver", ("mlserver",), "python3.12")
        return [python.with_name("mlserver"), "start", os.curdir], {}

    @contextmanager
    def run_server(self, name):
        """Run the server `name`, and yield a function of (connections, seconds) that loads it."""
        port = find_free_port()
        command, variables = (
            self._build_mlserver_command(name, port)
            if name in MLSERVER
            else self._build_uvicorn_command(name, port)
        )
        path, bodies = (
            ("/v2/models/linear/infer", self.tensors) if name in MLSERVER else ("/score", self.bodies)
        )
        url, first_body = f"http://127.0.0.1:{port}{path}", json.loads(bodies.read_text().partition("\n")[0])

        def is_ready():
            try:
                return httpx.post(url, json=first_body).is_success
            except httpx.TransportError:
                return False

        with (self.directory / "peer.log").open("w") as log:
            process = subprocess.Popen(
                [*SERVER_CORE, *command],
                cwd=self.directory,
                env=self.environment | variables,
                stdout=log,
                stderr=log,
            )
        try:
            wait_until(is_ready)
            yield lambda connections, seconds: run_load(url, bodies, connections, seconds)
        finally:
            terminate_process(process)

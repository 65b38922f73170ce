"""The TLS proxy exactly as the operations page gives it, but on loopback and in a temporary directory."""

import os
import re
import shutil
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from app.services.auth.rate_limiter import MAX_FAILURES
from tests.support.deployment import Installation, wait_until
from tests.support.docker import PROJECT_ROOT
from tests.support.postgres import find_free_port

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
MARKER = "Zq7marker4Xv"


def write_configuration(directory, port, api_port):
    server_block = re.search(
        r"```nginx\n(.*?)```", (PROJECT_ROOT / "docs/operations.md").read_text(), re.DOTALL
    )[1]
    server_block = server_block.replace("listen 443", f"listen 127.0.0.1:{port}").replace(
        ":8000", f":{api_port}"
    )
    server_block = re.sub("/etc/ssl/lendscore|/var/log/nginx", str(directory), server_block)
    buffer_kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temp_paths = "".join(f"{kind}_temp_path {directory}/{kind};\n" for kind in buffer_kinds)
    main = f"daemon off;\nmaster_process off;\npid {directory}/pid;\nerror_log stderr;\nevents {{}}\n"
    (directory / "nginx.conf").write_text(f"{main}http {{\n{temp_paths}{server_block}}}\n")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 1 -subj /CN=test"
    )
    files = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(f"{command} {files}".split(), cwd=directory, check=True, capture_output=True)


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
def test_documented_proxy_serves_api_and_console_over_tls(sqlite_deployment, applicants, tmp_path):
    def is_ready():
        with suppress(httpx.ConnectError):
            return client.get("/readyz").is_success

    server, port = sqlite_deployment.start_server("--no-worker"), find_free_port()
    write_configuration(tmp_path, port, server.port)
    tls_context = ssl.create_default_context(cafile=tmp_path / "certificate.pem")
    headers = {"Authorization": f"Bearer {sqlite_deployment.keys['admin']}"}
    with (
        Installation(tmp_path, command=[NGINX, "-c", tmp_path / "nginx.conf", "-e"]) as proxy,
        httpx.Client(
            base_url=f"https://127.0.0.1:{port}", verify=tls_context, headers=headers, timeout=60
        ) as client,
    ):
        proxy.start_cli("stderr")
        wait_until(is_ready)
        request = {"application": applicants[0], "borrower_id": MARKER}
        assert client.post("/score", json=request).status_code == 200
        assert len(client.get("/decisions", params={"borrower_id": MARKER}).json()["decisions"]) == 1
        padded = b'{"requests": []}' + b" " * 3_000_000  # past nginx's own default limit
        assert client.post("/score/batch", content=padded).status_code == 200
        assert "secure" in client.get("/console/sign-in").headers["set-cookie"].lower()
        for attempt in range(MAX_FAILURES + 1):  # a forged X-Forwarded-For must not reset the limit
            invalid_headers = {"Authorization": "Bearer wrong", "X-Forwarded-For": f"127.0.1.{attempt}"}
            last_response = client.get("/products", headers=invalid_headers)
        assert last_response.status_code == 429
    logs = "".join(path.read_text() for path in tmp_path.glob("*.log"))
    assert "/decisions" in logs
    assert MARKER not in logs

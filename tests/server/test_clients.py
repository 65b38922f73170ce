"""Real HTTP clients get the same responses. The JDK and `curl --http2` send `Upgrade: h2c` with each request."""

import json
import os
import shutil
import subprocess
from base64 import b64encode
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import pytest

from tests.support.fixtures import PRODUCT

CLIENT_DIRECTORY = Path(__file__).parent


class Request(NamedTuple):
    method: str
    url: str
    content_type: str
    framing: str
    body: bytes


def run_client(command, **options):
    """Return the (status, JSON body) of each response, which `command` prints as a line."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    output = subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True, timeout=120, **options
    ).stdout
    lines = (line.rpartition("\t") for line in output.splitlines())
    return [(int(status), json.loads(body)) for body, _, status in lines]


def send_with_script(command, requests, authorization, _):
    lines = ("\t".join([*request[:-1], b64encode(request.body).decode()]) for request in requests)
    return run_client(command, input="\n".join(lines), env=os.environ | {"AUTHORIZATION": authorization})


def send_with_curl(requests, authorization, body_directory):
    arguments = []
    for index, request in enumerate(requests):
        arguments += ["--next", "--http2", "--silent", "--write-out", r"\t%{http_code}\n", request.url]
        arguments += ["--request", request.method, "--header", f"Authorization: {authorization}"]
        if request.body:
            (body_path := body_directory / str(index)).write_bytes(request.body)
            arguments += [
                "--data-binary",
                f"@{body_path}",
                "--header",
                f"Content-Type: {request.content_type}",
            ]
            arguments += ["--header", "Transfer-Encoding: chunked"] * (request.framing == "chunked")
    return run_client(["curl", *arguments[1:]])


def send_with_httpx(requests, authorization, _):
    with httpx.Client(headers={"Authorization": authorization}, timeout=60, verify=False) as client:
        responses = [
            client.request(
                request.method,
                request.url,
                content=iter([request.body]) if request.framing == "chunked" else request.body,
                headers={"Content-Type": request.content_type},
            )
            for request in requests
        ]
    return [(response.status_code, response.json()) for response in responses]


SENDERS = {
    "jdk": partial(send_with_script, ["java", CLIENT_DIRECTORY / "Client.java"]),
    "node": partial(send_with_script, ["node", CLIENT_DIRECTORY / "client.mjs"]),
    "curl": send_with_curl,
    "httpx": send_with_httpx,
}


@pytest.fixture(scope="module")
def module_deployment(create_deployment):
    with create_deployment("sqlite") as deployment:
        yield deployment


@pytest.fixture(scope="module")
def module_server(module_deployment):
    return module_deployment.start_server("--no-worker")


@pytest.mark.parametrize("client_name", SENDERS)
def test_client_is_served_on_every_body_type(
    module_deployment, module_server, applicants, client_name, tmp_path
):
    admin_path = f"/admin/products/{PRODUCT}"
    policy = module_server.get_client().get(f"{admin_path}/policy").json()["toml"]
    requests, expected_responses = [], []

    def add_request(method, path, expected_fields, expected_status=200, **content):
        request = httpx.Request(method, module_server.url + path, **content)
        content_type = request.headers.get("content-type", "text/plain")
        requests.append(Request(method, str(request.url), content_type, framing, request.read()))
        expected_responses.append((expected_status, expected_fields))

    for framing in ("length", "chunked"):
        application_id = f"{client_name}-{framing}"
        body = {"application": applicants[0], "application_id": application_id}
        outcomes = [{"application_id": application_id, "bad": True}]
        for version in (2, 3):
            promotion = {"force": True, "reason": "test"}
            add_request("POST", f"{admin_path}/models/{version}/promote", {}, json=promotion)
        add_request("POST", f"{admin_path}/rollback", {}, json={"version": 1})  # the default would be 2
        add_request("POST", "/score", {"model": {"version": 1, "family": "logit"}}, json=body)
        add_request("POST", "/score", {"code": "invalid_input"}, 422, json={"application": {}})
        add_request("POST", "/score/batch", {}, json={"requests": [{"application": applicants[1]}] * 300})
        add_request("POST", "/outcomes", {"recorded": 1}, json={"outcomes": outcomes})
        file_content = f"application_id,bad\n{application_id},1\n"
        add_request("POST", "/outcomes", {"unchanged": 1}, files={"file": ("outcomes.csv", file_content)})
        add_request("PUT", f"{admin_path}/policy", {}, content=f"{policy}\n# {application_id}\n")
        add_request("GET", "/healthz", {"status": "ok"})

    responses = SENDERS[client_name](requests, f"Bearer {module_deployment.keys['admin']}", tmp_path)
    assert [
        (status, {name: body.get(name) for name in expected_fields})
        for (status, body), (_, expected_fields) in zip(responses, expected_responses, strict=True)
    ] == expected_responses

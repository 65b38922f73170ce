"""/score responds identically regardless of framing and TCP segmentation."""

import json
import random
import resource
import socket
import time
from contextlib import ExitStack
from http.client import HTTPResponse

import pytest

from tests.support.deployment import Server, wait_until
from tests.support.raw_http import build_score_request, encode_chunked


def open_connection(server):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_response(connection):
    response = HTTPResponse(connection)
    response.begin()
    return response.status, dict(response.getheaders()), json.loads(response.read())


@pytest.mark.parametrize(
    "rewrite_request",
    [
        encode_chunked,
        lambda request: request.replace(b"Authorization: Bearer", b"AUTHORIZATION:bearer"),
        lambda request: request.replace(b"\r\n\r\n", b" \t\r\n\r\n"),
        lambda request: request.replace(b"/score", b"/score?", 1),
    ],
    ids=["chunked", "letter case", "spaces after the idempotency key", "empty query"],
)
def test_equivalent_request_gets_same_response(shared_deployment, server, applicants, rewrite_request):
    request = build_score_request(
        shared_deployment.keys["scorer"], applicants[0], f"Idempotency-Key: {time.time_ns()}"
    )
    responses = []
    with open_connection(server) as connection:
        for variant in (request, rewrite_request(request), request):
            connection.sendall(variant)
            responses.append(read_response(connection))
    assert all(status == 200 and headers.pop("date").endswith("GMT") for status, headers, _ in responses)
    assert responses[0] == responses[1] == responses[2]


@pytest.mark.parametrize("host_headers", [b"", b"Host: x\r\nHost: y\r\n"], ids=["none", "two"])
def test_missing_or_duplicate_host_is_rejected(shared_deployment, server, applicants, host_headers):
    request = build_score_request(shared_deployment.keys["scorer"], applicants[0])
    initial_count = shared_deployment.count_rows("decisions")
    with open_connection(server) as connection:
        connection.sendall(request.replace(b"Host: x\r\n", host_headers))
        assert connection.recv(100).startswith(b"HTTP/1.1 400 ")
    assert shared_deployment.count_rows("decisions") == initial_count


@pytest.mark.parametrize("seed", range(4))
def test_randomly_segmented_pipeline_keeps_order(shared_deployment, server, applicants, seed):
    rng = random.Random(seed)
    key = shared_deployment.keys["scorer"]
    initial_count = shared_deployment.count_rows("decisions")
    request_cases = [  # (builder from an application id, expected status, whether it is decided)
        (lambda id_: build_score_request(key, applicants[0], application_id=id_), 200, True),
        (lambda id_: build_score_request(key, applicants[1], application_id=id_), 200, True),
        (lambda id_: encode_chunked(build_score_request(key, applicants[2], application_id=id_)), 200, True),
        (lambda id_: build_score_request(key, {}, application_id=id_), 422, False),
        (lambda id_: build_score_request(key, applicants[0], unknown=id_), 422, False),
        (lambda id_: build_score_request("wrong", applicants[0], application_id=id_), 401, False),
        (lambda _: b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n", 200, False),
    ]
    requests, expected = [], []
    for index in range(60):
        build_request, status, is_decided = rng.choice(request_cases)
        requests.append(build_request(f"R-{index}"))
        expected.append((status, f"R-{index}" if is_decided else None))
    requests.append(build_score_request(key, applicants[0], "Connection: close", application_id="last"))
    expected.append((200, "last"))
    with open_connection(server) as connection:
        unsent_bytes = b""
        for request in requests:
            split_offset = rng.choice(
                [0, len(request), len(request), request.index(b"\r\n\r\n") + 4, rng.randrange(len(request))]
            )
            connection.sendall(unsent_bytes + request[:split_offset])
            time.sleep(rng.choice([0, 0.0003, 0.005]))
            connection.sendall(request[split_offset:] if (send_immediately := rng.random() < 0.7) else b"")
            unsent_bytes = b"" if send_immediately else request[split_offset:]
        connection.sendall(unsent_bytes)
        responses = connection.makefile("rb").read().split(b"HTTP/1.1 ")[1:]
    bodies = [json.loads(response.partition(b"\r\n\r\n")[2]) for response in responses]
    assert [
        (int(response[:3]), body.get("application_id"))
        for response, body in zip(responses, bodies, strict=True)
    ] == expected
    assert shared_deployment.count_rows("decisions") == initial_count + sum(
        application_id is not None for _, application_id in expected
    )


def test_score_sends_100_continue(shared_deployment, server, applicants):
    request = build_score_request(shared_deployment.keys["scorer"], applicants[0], "Expect: 100-continue")
    head, separator, body = request.partition(b"\r\n\r\n")
    with open_connection(server) as connection:
        connection.sendall(head + separator)
        assert connection.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(body)
        assert read_response(connection)[0] == 200


def test_shutdown_completes_partial_request(sqlite_deployment, applicants):
    server = sqlite_deployment.start_server("--no-worker")
    request = build_score_request(sqlite_deployment.keys["scorer"], applicants[0])
    with open_connection(server) as busy, open_connection(server) as idle:
        busy.sendall(request[:-20])
        idle.sendall(request)
        assert read_response(idle)[0] == 200
        server.process.terminate()
        assert idle.recv(1) == b""
        wait_until(lambda: "Shutting down" in server.log_path.read_text())
        busy.sendall(request[-20:])
        assert read_response(busy)[0] == 200
    assert (server.process.wait(30), sqlite_deployment.count_rows("decisions")) == (0, 2)


def test_connection_survives_errors_until_close(shared_deployment, server, applicants):
    key = shared_deployment.keys["scorer"]
    with open_connection(server) as connection:
        for request, status in (
            (build_score_request(key, {}), 422),
            (build_score_request("wrong", applicants[0]), 401),
            (build_score_request(shared_deployment.keys["analyst"], applicants[0]), 403),
            (build_score_request(key, applicants[0], "Connection: close"), 200),
        ):
            connection.sendall(request)
            assert read_response(connection)[0] == status
        assert connection.recv(1) == b""


def test_silent_connections_do_not_exhaust_file_descriptors(sqlite_deployment):
    server = sqlite_deployment.start_server("--no-worker")
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
    with ExitStack() as stack:
        first_connection, *_ = [stack.enter_context(open_connection(server)) for _ in range(300)]
        assert first_connection.recv(1) == b""
        server.close_clients()
        wait_until(Server(server.process, server.port, server.log_path, {}).is_ready)

"""`FastPathProtocol` in this process, on a loopback socket, in front of the real API."""

import asyncio
import json
import re
from itertools import batched
from typing import NamedTuple
from unittest.mock import patch

import pytest
import uvicorn

from app.server import protocol
from app.server.application import build_api
from app.server.fast_path import FastPathProtocol
from app.server.protocol import MAX_HEADER_BYTES
from app.services.server_state import ServerState
from tests.support.event_loop import RUN_ON_UVLOOP, wait_until_async
from tests.support.outages import lock_sqlite
from tests.support.raw_http import build_score_request, encode_chunked

pytestmark = RUN_ON_UVLOOP

HEALTH_REQUEST = b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"


class HttpResponse(NamedTuple):
    status: int
    head: bytes
    body: bytes

    @property
    def application_id(self):
        return json.loads(self.body).get("application_id")


class ProtocolHarness:
    """One client connection to a `FastPathProtocol`, with a record of the requests that reach ASGI."""

    def __init__(self, server_state):
        self.asgi_paths = []
        self._server_state, self._api = server_state, build_api(server_state)

    async def __call__(self, scope, receive, send):
        self.asgi_paths.append(scope["path"])
        await self._api(scope, receive, send)

    async def connect(self):
        config = uvicorn.Config(self, ws="none", log_config=None, access_log=False, timeout_keep_alive=75)
        app_state = {"server_state": self._server_state}
        self.protocol = FastPathProtocol(config, uvicorn.server.ServerState(), app_state)
        self._listener = await asyncio.get_running_loop().create_server(lambda: self.protocol, "127.0.0.1", 0)
        self.reader, self.writer = await asyncio.open_connection(*self._listener.sockets[0].getsockname())
        await wait_until_async(lambda: self.protocol.transport)

    async def send_separately(self, *segments):
        """Send each segment after the server has had time to read the previous one."""
        for segment in segments:
            self.writer.write(segment)
            await asyncio.sleep(0.02)

    async def read_response(self):
        async with asyncio.timeout(30):
            head = await self.reader.readuntil(b"\r\n\r\n")
            content_length = re.search(rb"content-length: (\d+)", head)
            body = await self.reader.readexactly(int(content_length[1])) if content_length else b""
        return HttpResponse(int(head.split()[1]), head, body)

    async def exchange(self, request):
        self.writer.write(request)
        return await self.read_response()

    async def read_until_closed(self):
        return await asyncio.wait_for(self.reader.read(), 30)

    def advance_time(self, seconds):
        """Run the timeout checks of the next `seconds`, as if each took one second."""
        with patch.object(protocol, "TIMEOUT_CHECK_INTERVAL_SECONDS", 1):
            for _ in range(seconds):
                self.protocol._check_read_timeout()
                self.protocol._check_write_timeout()

    def close(self):
        self.writer.close()
        self.protocol.transport.close()
        self._listener.close()


@pytest.fixture
async def harness(sqlite_deployment, monkeypatch):
    monkeypatch.setattr(protocol, "TIMEOUT_CHECK_INTERVAL_SECONDS", 3600)  # tests call `advance_time`
    # On a busy machine an expired key cache would send a valid request to ASGI.
    monkeypatch.setattr("app.services.auth.key_cache.CACHE_TTL_SECONDS", 300)
    server_state = ServerState(sqlite_deployment.context)
    await server_state.start()
    harness = ProtocolHarness(server_state)
    await harness.connect()
    yield harness
    harness.close()
    await server_state.stop()


@pytest.fixture
def build_request(sqlite_deployment, applicants):
    def build(application_id, *headers, **envelope):
        key = sqlite_deployment.keys["scorer"]
        return build_score_request(key, applicants[0], *headers, application_id=application_id, **envelope)

    return build


async def test_keep_alive_requests_bypass_asgi(harness, build_request):
    responses = [await harness.exchange(build_request(f"A-{index}")) for index in range(3)]
    assert [response.application_id for response in responses] == ["A-0", "A-1", "A-2"]
    assert harness.asgi_paths == []


async def test_split_body_bypasses_asgi(harness, build_request):
    request = build_request("A")
    await harness.send_separately(request[:-40], request[-40:-1], request[-1:])
    assert ((await harness.read_response()).application_id, harness.asgi_paths) == ("A", [])


@pytest.mark.parametrize(
    "split_request",
    [
        lambda request: [encode_chunked(request)],
        lambda request: [request[:30], request[30:]],
        lambda request: [request.replace(b"Host: x", b"Host: x\r\nAccept: a\r\nAccept: b")],
        lambda request: [request.replace(b"Host: x", b"Host: x\r\nPadding: " + b"a" * 65_200)],
    ],
    ids=["chunked", "split headers", "duplicate header", "large"],
)
async def test_unusual_request_falls_back_to_asgi(harness, build_request, split_request):
    request = build_request("A", "Idempotency-Key: K")
    await harness.send_separately(*split_request(request))
    asgi_response = await harness.read_response()
    assert asgi_response.status == 200
    assert (await harness.exchange(request)).body == asgi_response.body
    assert harness.asgi_paths == ["/score"]  # the second request took the fast path again


@pytest.mark.parametrize(
    ("role", "envelope", "expected_status"),
    [(None, {}, 401), ("analyst", {}, 403), ("scorer", {"unknown": 1}, 422)],
)
async def test_rejected_request_falls_back_to_asgi(
    harness, sqlite_deployment, applicants, role, envelope, expected_status
):
    request = build_score_request(sqlite_deployment.keys.get(role, "wrong"), applicants[0], **envelope)
    assert ((await harness.exchange(request)).status, harness.asgi_paths) == (expected_status, ["/score"])


async def test_batcher_error_matches_asgi_response(harness, build_request):
    request = build_request("A", product="absent")
    fast_response = await harness.exchange(request)
    asgi_response = await harness.exchange(encode_chunked(request))
    assert (fast_response.status, harness.asgi_paths) == (404, ["/score"])
    assert fast_response == asgi_response


async def test_expect_header_gets_100_continue(harness, build_request):
    head, separator, body = build_request("A", "Expect: 100-continue").partition(b"\r\n\r\n")
    assert (await harness.exchange(head + separator)).status == 100
    assert ((await harness.exchange(body)).application_id, harness.asgi_paths) == ("A", ["/score"])


async def test_pipelined_requests_in_one_segment_keep_order(harness, build_request):
    harness.writer.write(build_request("A") + HEALTH_REQUEST + build_request("B"))
    assert [(await harness.read_response()).application_id for _ in range(3)] == ["A", None, "B"]


async def test_requests_pipelined_during_commit_keep_order(harness, build_request, sqlite_deployment):
    with lock_sqlite(sqlite_deployment):
        await harness.send_separately(build_request("A"), HEALTH_REQUEST, build_request("B"))
        assert harness.asgi_paths == []
    assert [(await harness.read_response()).application_id for _ in range(3)] == ["A", None, "B"]
    assert harness.asgi_paths[0] == "/healthz"
    assert sqlite_deployment.count_rows("decisions") == 2


async def test_connection_close_header_closes(harness, build_request):
    response = await harness.exchange(build_request("A", "Connection: close"))
    assert b"connection: close\r\n" in response.head
    assert (await harness.read_until_closed(), harness.asgi_paths) == (b"", [])


async def test_keep_alive_timeout_closes_idle_connection(harness, build_request):
    harness.protocol.timeout_keep_alive = 0.02
    assert (await harness.exchange(build_request("A"))).status == 200
    assert await harness.read_until_closed() == b""


async def test_keep_alive_timeout_spares_pending_decision(harness, build_request, sqlite_deployment):
    await harness.exchange(build_request("A"))
    with lock_sqlite(sqlite_deployment):
        await harness.send_separately(build_request("B"))
        for _ in range(3):  # the timer expires repeatedly during the commit
            harness.protocol.timeout_keep_alive_handler()
    assert (await harness.read_response()).application_id == "B"


async def test_shutdown_sends_pending_response_then_closes(harness, build_request, sqlite_deployment):
    with lock_sqlite(sqlite_deployment):
        await harness.send_separately(build_request("A"))
        harness.protocol.shutdown()
    response = await harness.read_response()
    assert (response.application_id, await harness.read_until_closed()) == ("A", b"")
    assert b"connection: close\r\n" in response.head


async def test_oversized_headers_get_400(harness):
    await harness.send_separately(b"POST /score HTTP/1.1\r\nPadding: ", b"a" * MAX_HEADER_BYTES)
    assert ((await harness.read_response()).status, harness.asgi_paths) == (400, [])


@pytest.mark.parametrize("header_bytes", [MAX_HEADER_BYTES, 100_000])
async def test_oversized_headers_in_one_read_get_400(harness, build_request, header_bytes):
    harness.protocol.data_received(build_request("A", "Padding: " + "a" * header_bytes))
    response = await harness.read_response()
    assert (response.status, harness.asgi_paths) == (400, [])
    assert "64 KiB" in json.loads(response.body)["detail"]


@pytest.mark.parametrize("protocol_name", ["h2c", "websocket"])
@pytest.mark.parametrize("segment_size", [10_000, 211])
async def test_pipeline_continues_after_upgrade_request(harness, build_request, protocol_name, segment_size):
    upgrade = f"Upgrade: {protocol_name}"
    stream = (
        build_request("A", upgrade, "Connection: Upgrade")
        + encode_chunked(build_request("B", upgrade, "Connection: Upgrade"))
        + HEALTH_REQUEST.replace(b"Host: x", f"Host: x\r\n{upgrade}\r\nConnection: Upgrade".encode())
        + build_request("C")
        + build_request("D", upgrade, "Connection: Upgrade, close")
    )
    await harness.send_separately(*map(bytes, batched(stream, segment_size, strict=False)))
    assert [(await harness.read_response()).application_id for _ in range(5)] == ["A", "B", None, "C", "D"]
    assert await harness.read_until_closed() == b""


async def test_body_of_upgrade_request_is_never_parsed_as_request(harness):
    head = b"GET /readyz HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: h2c\r\nContent-Length: %d\r\n\r\n"
    await harness.exchange(head % len(HEALTH_REQUEST) + HEALTH_REQUEST)
    await harness.exchange(head % 0)
    assert harness.asgi_paths == ["/readyz", "/readyz"]


async def test_connect_gets_400(harness):
    assert (await harness.exchange(b"CONNECT /score HTTP/1.1\r\nHost: x\r\n\r\n")).status == 400


async def test_silent_connection_is_closed(harness):
    harness.advance_time(protocol.HEADER_TIMEOUT_SECONDS - 1)
    assert not harness.protocol.transport.is_closing()
    harness.advance_time(1)
    assert await harness.read_until_closed() == b""


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize(
    ("offset", "timeout_seconds"),
    [(30, protocol.HEADER_TIMEOUT_SECONDS), (-100, protocol.BODY_TIMEOUT_SECONDS)],
    ids=["headers", "body"],
)
async def test_trickled_request_gets_408(harness, build_request, is_reused, offset, timeout_seconds):
    request = build_request("A")
    if is_reused:
        await harness.exchange(request)
    harness.protocol.data_received(request[:offset])
    for byte in request[offset:][:timeout_seconds]:
        assert not harness.protocol.transport.is_closing()
        harness.protocol.data_received(bytes([byte]))
        harness.advance_time(1)
    harness.advance_time(1)
    response = await harness.read_response()
    assert (response.status, json.loads(response.body)["code"]) == (408, "request_timeout")
    assert await harness.read_until_closed() == b""


async def test_slow_body_above_minimum_rate_is_served(harness, build_request):
    head, _, body = encode_chunked(build_request("A")).partition(b"\r\n\r\n")
    padding = b" " * protocol.MIN_BODY_BYTES_PER_SECOND
    harness.protocol.data_received(head + b"\r\n\r\n")
    for _ in range(2 * protocol.BODY_TIMEOUT_SECONDS):
        harness.advance_time(1)
        harness.protocol.data_received(b"%x\r\n%b\r\n" % (len(padding), padding))
    assert (await harness.exchange(body)).application_id == "A"


async def test_body_of_rejected_request_times_out(harness):
    head = b"POST /outcomes HTTP/1.1\r\nHost: x\r\nContent-Length: 100000000\r\n\r\n"
    assert (await harness.exchange(head)).status == 401
    for _ in range(protocol.BODY_TIMEOUT_SECONDS):
        harness.protocol.data_received(bytes(10_000))
        harness.advance_time(1)
    assert await harness.read_until_closed() == b""


async def test_blank_lines_do_not_extend_keep_alive(harness):
    await harness.exchange(HEALTH_REQUEST)
    for _ in range(harness.protocol.timeout_keep_alive):
        harness.protocol.data_received(b"\r\n")
        harness.advance_time(1)
    assert await harness.read_until_closed() == b""


@pytest.mark.parametrize("encode_request", [bytes, encode_chunked], ids=["fast path", "asgi"])
async def test_timeouts_spare_pending_and_idle_connection(
    harness, build_request, sqlite_deployment, encode_request
):
    for application_id in ("A", "B"):
        with lock_sqlite(sqlite_deployment):
            harness.protocol.data_received(encode_request(build_request(application_id)))
            harness.advance_time(70)
        assert (await harness.read_response()).application_id == application_id
        harness.advance_time(70)


async def test_unread_response_times_out(harness):
    harness.writer.transport.pause_reading()
    await harness.send_separately(HEALTH_REQUEST)
    harness.protocol.transport.write(bytes(32 << 20))  # more than the socket buffers hold
    harness.advance_time(protocol.WRITE_TIMEOUT_SECONDS + 1)
    await wait_until_async(lambda: harness.protocol not in harness.protocol.connections)

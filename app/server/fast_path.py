"""A uvicorn protocol that bypasses ASGI for a valid POST /score of at most `_MAX_REQUEST_BYTES`.

It skips the scope, the task and the ASGI messages, which cost more than scoring does. The bytes of any other
request are passed to uvicorn unchanged, so the fast path never rejects a request itself.
"""

import asyncio

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from app.api.scoring import get_cached_scorer, parse_submission
from app.errors import LendscoreError, Unavailable
from app.http.problems import build_problem_response
from app.server.protocol import Http11Protocol, format_headers
from app.services.online_scoring.batcher import BatchResult
from app.services.server_state import ServerState

_REQUEST_LINE = b"POST /score HTTP/1.1\r\n"
_MAX_REQUEST_BYTES = 64 << 10
_OK_RESPONSE_TEMPLATE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n%b\r\n%b"


class _RequestParser:
    """Parser state for the bytes received since the last response."""

    def __init__(self) -> None:
        self.parser = HttpRequestParser(self)
        self.keep_alive = True
        self.reset()

    def reset(self) -> None:
        self.received_bytes = self.body = b""
        self.headers: dict[bytes, bytes] = {}
        self.message_count = self.header_count = 0
        self.has_headers = self.is_complete = False

    def on_message_begin(self) -> None:
        self.message_count += 1

    def on_header(self, name: bytes, value: bytes) -> None:
        self.header_count += 1
        self.headers[name.lower()] = value.rstrip(b" \t")

    def on_headers_complete(self) -> None:
        self.has_headers, self.keep_alive = True, self.parser.should_keep_alive()

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        self.is_complete = True

    def feed(self, data: bytes) -> bool:
        """Parse `data`, and return whether the request is still eligible for the fast path.

        That requires a single request with complete headers, and a body that is either complete or under
        10,000 bytes and not waiting for 100 Continue.
        """
        self.received_bytes += data
        try:
            self.parser.feed_data(data)
        except HttpParserError, HttpParserUpgrade:
            return False
        content_length = self.headers.get(b"content-length")
        if (
            self.message_count != 1
            or not self.has_headers
            or content_length is None
            or len(self.received_bytes) > _MAX_REQUEST_BYTES
        ):
            return False
        # uvicorn validates duplicate headers and a missing Host.
        if self.header_count != len(self.headers) or b"host" not in self.headers:
            return False
        return self.is_complete or (b"expect" not in self.headers and len(content_length) < 5)


class FastPathProtocol(Http11Protocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._server_state: ServerState = self.app_state["server_state"]
        self._request = _RequestParser()
        self._is_deciding = False
        self._pipelined_bytes = b""  # received while a decision is pending
        self._was_active = False  # since the keep-alive timer was set

    def data_received(self, data: bytes) -> None:  # type: ignore[override]  # transports pass only bytes
        if self._is_deciding:
            self._pipelined_bytes += data
            self.flow.pause_reading()
        elif self._request.received_bytes or (
            data.startswith(_REQUEST_LINE)
            and not (self._is_reading_headers or self._is_reading_body or self.flow.write_paused)
            and (self.cycle is None or self.cycle.response_complete)
        ):
            self._was_active = True
            if not self._try_fast_path(data):
                self._delegate_to_uvicorn()
        else:
            super().data_received(data)

    def _try_fast_path(self, data: bytes) -> bool:
        request, server_state = self._request, self._server_state
        if not request.feed(data) or (principal := get_cached_scorer(server_state, request.headers)) is None:
            return False
        if request.is_complete:
            try:
                submission = parse_submission(principal, request.headers, request.body)
            except LendscoreError:
                return False
            if not server_state.batcher.try_enqueue((submission,), self._send_response):
                return False
            self._is_deciding = True
            request.reset()
        return True

    def _delegate_to_uvicorn(self) -> None:
        received_bytes, self._request = self._request.received_bytes, _RequestParser()
        super().data_received(received_bytes)

    def _send_response(self, result: BatchResult) -> None:
        self._is_deciding = False
        if self.transport.is_closing():
            return
        response = result if isinstance(result, Unavailable) else result[0]
        headers = format_headers(self.server_state.default_headers)
        if not self._request.keep_alive:
            headers += b"connection: close\r\n"
        if isinstance(response, bytes):
            self.transport.write(_OK_RESPONSE_TEMPLATE % (len(response), headers, response))
        else:
            error_response = build_problem_response(response, self._server_state.metrics)
            head = (
                STATUS_LINE[error_response.status_code] + format_headers(error_response.raw_headers) + headers
            )
            self.transport.write(b"%b\r\n%b" % (head, bytes(error_response.body)))
        if not self._request.keep_alive:
            self.transport.close()
        elif self.timeout_keep_alive_task is None or self._pipelined_bytes:
            self.on_response_complete()  # resumes reading and sets the keep-alive timer
            if pipelined_bytes := self._pipelined_bytes:
                self._pipelined_bytes = b""
                self.data_received(pipelined_bytes)

    def _is_processing(self) -> bool:
        return self._is_deciding or super()._is_processing()

    def _check_read_timeout(self) -> None:
        if self._request.received_bytes:  # only the base class times a partial request
            self._delegate_to_uvicorn()
        super()._check_read_timeout()

    def timeout_keep_alive_handler(self) -> None:
        """Restart the timer if the connection was active, which is cheaper than resetting it per request."""
        if self._was_active or self._is_deciding:
            self._was_active = False
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        else:
            super().timeout_keep_alive_handler()

    def shutdown(self) -> None:
        if self._is_deciding:
            self._request.keep_alive = False
            return
        if self._request.received_bytes:
            self._delegate_to_uvicorn()
        super().shutdown()

"""uvicorn's httptools protocol, with what it lacks: a header size limit, timeouts, and declining `Upgrade`."""

import asyncio
from http import HTTPStatus

import msgspec
from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.errors import LendscoreError
from app.http.problems import MEDIA_TYPE, build_problem

MAX_HEADER_BYTES = 64 << 10
HEADER_TIMEOUT_SECONDS = 10
BODY_TIMEOUT_SECONDS = 20  # how far a body may lag behind `MIN_BODY_BYTES_PER_SECOND`
MIN_BODY_BYTES_PER_SECOND = 1 << 10
WRITE_TIMEOUT_SECONDS = 60
TIMEOUT_CHECK_INTERVAL_SECONDS = 2


def format_headers(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%b: %b\r\n" % header for header in headers])


class Http11Protocol(HttpToolsProtocol):
    """Bounds the memory and time that a client can hold, and serves every request as HTTP/1.1.

    Timeouts are checked periodically, so that no request pays for a timer.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._header_byte_count = 0  # received since the last complete header block or body chunk
        self._is_reading_headers = self._is_reading_body = False
        self._read_wait_seconds = self._write_wait_seconds = 0.0
        self._unsent_byte_count = 0  # at the last timeout check
        self._timeout_check = self.loop.call_later(TIMEOUT_CHECK_INTERVAL_SECONDS, self._check_timeouts)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timeout_check.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._unset_keepalive_if_required()
        self._header_byte_count += len(data)
        while data and not self.transport.is_closing():
            try:
                self.parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except HttpParserError:
                self._reject(HTTPStatus.BAD_REQUEST, "The request is not valid HTTP/1.1.")
        if self._header_byte_count > MAX_HEADER_BYTES:
            self._reject_large_headers()

    def _decline_upgrade(self) -> bytes:
        """Reset the parser, and return the current request's head without `Upgrade`, to be parsed again.

        httptools skips the body of an upgrade request. RFC 9110, section 7.8, lets a server ignore the header.
        """
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        headers = format_headers([header for header in self.headers if header[0] != b"upgrade"])
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, headers)

    def on_message_begin(self) -> None:
        if self.cycle is not None:  # the first request's timeout runs from the connection's start
            self._read_wait_seconds = 0
        self._is_reading_headers = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        if len(self.url) + len(format_headers(self.headers)) > MAX_HEADER_BYTES:
            self._reject_large_headers()
            raise HttpParserError  # stops the parser
        if self.parser.get_method() == b"CONNECT":  # an upgrade even without the header
            raise HttpParserError
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._is_reading_headers, self._is_reading_body = False, True
            self._header_byte_count = self._read_wait_seconds = 0

    def on_body(self, body: bytes) -> None:
        self._header_byte_count = 0
        if not self.cycle.response_complete:  # the body of a rejected request does not extend the timeout
            self._read_wait_seconds = max(0, self._read_wait_seconds - len(body) / MIN_BODY_BYTES_PER_SECOND)
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self._is_reading_body:  # an upgrade request, which is parsed again
            return
        self._is_reading_body, self._read_wait_seconds = False, 0
        super().on_message_complete()

    def resume_writing(self) -> None:
        self._write_wait_seconds = 0
        super().resume_writing()

    def _check_timeouts(self) -> None:
        self._timeout_check = self.loop.call_later(TIMEOUT_CHECK_INTERVAL_SECONDS, self._check_timeouts)
        self._check_read_timeout()
        self._check_write_timeout()

    def _is_processing(self) -> bool:
        """Return whether a request has been received and its response is not yet complete."""
        return self.cycle is not None and not self.cycle.response_complete

    def _check_read_timeout(self) -> None:
        if self.flow.read_paused:
            return
        if self._is_reading_body:
            if not self.cycle.waiting_for_100_continue:
                self._read_wait_seconds += TIMEOUT_CHECK_INTERVAL_SECONDS
            if self._read_wait_seconds >= BODY_TIMEOUT_SECONDS:
                detail = f"The request's body arrived at under {MIN_BODY_BYTES_PER_SECOND:,} bytes a second."
                self._reject(HTTPStatus.REQUEST_TIMEOUT, detail)
        elif self._is_processing() or self.timeout_keep_alive_task is not None:
            self._read_wait_seconds = 0
        elif self.cycle is not None and not self._is_reading_headers:
            # Bytes that follow a response and start no request have cancelled uvicorn's keep-alive timer.
            self._read_wait_seconds += TIMEOUT_CHECK_INTERVAL_SECONDS
            if self._read_wait_seconds >= self.timeout_keep_alive:
                self.transport.close()
        else:
            self._read_wait_seconds += TIMEOUT_CHECK_INTERVAL_SECONDS
            if self._read_wait_seconds >= HEADER_TIMEOUT_SECONDS:
                detail = f"The request's headers did not arrive within {HEADER_TIMEOUT_SECONDS} seconds."
                self._reject(HTTPStatus.REQUEST_TIMEOUT, detail)

    def _check_write_timeout(self) -> None:
        previous_byte_count, self._unsent_byte_count = (
            self._unsent_byte_count,
            self.transport.get_write_buffer_size(),
        )
        if 0 < previous_byte_count <= self._unsent_byte_count:
            self._write_wait_seconds += TIMEOUT_CHECK_INTERVAL_SECONDS
            if self._write_wait_seconds >= WRITE_TIMEOUT_SECONDS:
                self.transport.abort()  # `close` would wait for the buffer to drain
        else:
            self._write_wait_seconds = 0

    def _reject_large_headers(self) -> None:
        detail = f"The request's headers are larger than {MAX_HEADER_BYTES >> 10} KiB."
        self._reject(HTTPStatus.BAD_REQUEST, detail)

    def _reject(self, status: HTTPStatus, detail: str) -> None:
        """Close the connection, with a problem document if a partial request has no response yet."""
        if self.transport.is_closing():
            return
        if self._is_reading_body:
            needs_response = not self.cycle.response_started
        else:
            needs_response = self._is_reading_headers or status == HTTPStatus.BAD_REQUEST
        if needs_response:
            body = msgspec.json.encode(
                build_problem(LendscoreError(detail, code=status.name.lower()), status)
            )
            headers = [
                *self.server_state.default_headers,
                (b"content-type", MEDIA_TYPE.encode()),
                (b"content-length", b"%d" % len(body)),
                (b"connection", b"close"),
            ]
            self.transport.write(b"%b%b\r\n%b" % (STATUS_LINE[status], format_headers(headers), body))
        self.transport.close()

"""Request body size limits, enforced on both `Content-Length` and the bytes received."""

from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from app.errors import TooLarge

MAX_BODY_BYTES = 1 << 20
MAX_BATCH_BODY_BYTES = 32 << 20
MAX_UPLOAD_BYTES = 512 << 20


def _check_body_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise TooLarge(f"The request's body is larger than {max_bytes >> 20} MiB.")


def limit_body_size(receive: Receive, max_bytes: int, content_length: bytes | str | None = None) -> Receive:
    """Wrap `receive` to raise `TooLarge` after `max_bytes`. Raise at once if `content_length` exceeds it."""
    _check_body_size(int(content_length or 0), max_bytes)
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        _check_body_size(received_bytes, max_bytes)
        return message

    return receive_within_limit


async def read_body(receive: Receive, max_bytes: int, content_length: bytes | str | None = None) -> bytearray:
    """Read the whole request body. Raise `TooLarge` if it or `content_length` exceeds `max_bytes`."""
    receive = limit_body_size(receive, max_bytes, content_length)
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if not message.get("more_body", False):
            return body

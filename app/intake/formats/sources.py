"""Reading a file as decompressed bytes or as decoded text."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import webencodings

from app.errors import InvalidInput, TooLarge
from app.intake.formats.limits import MAX_LINE_CHARACTERS, check_compression_ratio, check_size

Source = Path | bytes

_BLOCK_BYTES = 1 << 21
UNKNOWN_ENCODING_MESSAGE = "--encoding must be a name such as utf-8, windows-1252 or shift_jis."


def build_unreadable_file_error(message: str) -> InvalidInput:
    return InvalidInput(message, code="unreadable_file")


def _open_source(source: Source) -> IO[bytes]:
    return io.BytesIO(source) if isinstance(source, bytes) else source.open("rb")


def make_rereadable(source: Source) -> Source:
    """Buffer `source` if it is a pipe, since format detection reads the start of a file several times."""
    if isinstance(source, bytes) or source.is_file():
        return source
    try:
        return source.read_bytes()
    except OSError as error:
        raise build_unreadable_file_error(f"Cannot read {source}: {error.strerror}.") from None


def iter_byte_blocks(source: Source) -> Iterator[bytes]:
    try:
        with _open_source(source) as file:
            is_gzip = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            content = gzip.GzipFile(fileobj=file) if is_gzip else file
            while block := content.read(_BLOCK_BYTES):
                check_compression_ratio(file.tell(), content.tell())
                yield block
    except gzip.BadGzipFile, EOFError, zlib.error:
        raise build_unreadable_file_error("The gzip file is damaged or cut short.") from None
    except OSError as error:
        raise build_unreadable_file_error(f"Cannot read the file: {error.strerror}.") from None


def read_all_bytes(source: Source) -> bytes:
    content = io.BytesIO()
    for block in iter_byte_blocks(source):
        content.write(block)
        check_size(content.tell())
    return content.getvalue()


def _decode_blocks(source: Source, encoding: str | None) -> Iterator[str]:
    try:
        yield from webencodings.iter_decode(iter_byte_blocks(source), encoding or "utf-8", errors="strict")[0]
    except LookupError:
        raise build_unreadable_file_error(UNKNOWN_ENCODING_MESSAGE) from None
    except UnicodeError:
        raise build_unreadable_file_error(
            f"The file is not {encoding or 'UTF-8'} text. Name its encoding with --encoding, "
            "such as --encoding windows-1252, or save it as UTF-8."
        ) from None


def iter_text_blocks(source: Source, encoding: str | None) -> Iterator[str]:
    """Yield the text in blocks of complete lines, each terminated by a line feed."""
    remainder = ""
    for decoded_block in _decode_blocks(source, encoding):
        text = remainder + decoded_block
        if "\0" in text:
            if text.count("\0", 0, 200) > 60:
                raise build_unreadable_file_error(
                    "The file is not a table in text. If it is UTF-16, pass --encoding utf-16."
                )
            text = text.replace("\0", "")  # the padding of a fixed-width export
        pending_return = "\r" if text.endswith("\r") else ""  # its line feed may start the next block
        if "\r" in text:
            text = text.removesuffix(pending_return).replace("\r\n", "\n").replace("\r", "\n")
        end = text.rfind("\n") + 1
        remainder = text[end:] + pending_return
        if len(remainder) > MAX_LINE_CHARACTERS:
            raise TooLarge(f"The file has a line of more than {MAX_LINE_CHARACTERS:,} characters.")
        if end:
            yield text[:end]
    if remainder := remainder.rstrip("\r\x1a"):
        yield remainder + "\n"

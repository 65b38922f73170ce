"""Parsing a multipart form with bounded memory. Its files are spooled to the temporary directory."""

from contextlib import aclosing
from typing import Any, override

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from app.errors import TooLarge, Unavailable
from app.logs import log_failure

_MAX_FILES = 3  # loans, a spec and rejects; up to 1 MiB of each stays in memory
_MAX_TEXT_CHARACTERS = 8 << 20


class _BoundedMultiPartParser(MultiPartParser):
    _text_length = 0

    @override
    def on_part_end(self) -> None:
        super().on_part_end()
        name, value = self.items[-1]
        self._text_length += len(name) + (len(value) if isinstance(value, str) else 0)
        if self._text_length > _MAX_TEXT_CHARACTERS:
            raise TooLarge(f"The form's text fields hold more than {_MAX_TEXT_CHARACTERS:,} characters.")


def is_multipart(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


class BoundedFormRequest(Request):
    @override
    async def _get_form(self, **limits: Any) -> FormData:
        if self._form is None and is_multipart(self):
            limits["max_files"] = min(limits.get("max_files", _MAX_FILES), _MAX_FILES)
            try:
                async with aclosing(self.stream()) as stream:
                    self._form = await _BoundedMultiPartParser(self.headers, stream, **limits).parse()
            except MultiPartException as error:
                raise HTTPException(400, error.message) from None
            except OSError as error:
                failure = Unavailable(
                    f"The upload could not be written to the server's temporary directory: {error.strerror}. "
                    "Free space there, or set TMPDIR to another directory.",
                    code="temporary_directory_full",
                )
                log_failure("upload_failed", failure)
                raise failure from None
        return await super()._get_form(**limits)

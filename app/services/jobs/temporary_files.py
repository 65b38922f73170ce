"""Content that outlives a request. Like an upload, it is deleted after a day, and by any erasure."""

from typing import IO

from app.errors import NotFound
from app.services.context import Context
from app.services.identifiers import is_uuid
from app.storage import files

_NAME_PREFIX = "\t"  # an upload's name is sanitised, so no upload can pass for one of these files


def save_temporary_file(context: Context, scope: str, content: bytes | IO[bytes]) -> str:
    return files.save_file(context.database, _NAME_PREFIX + scope, content)


def load_temporary_file(context: Context, scope: str, file_id: str) -> bytes:
    """Raise `NotFound` unless `file_id` exists and was saved under `scope`."""
    try:
        with context.database.read() as connection:
            if is_uuid(file_id) and files.get_file_metadata(connection, file_id).name == _NAME_PREFIX + scope:
                return files.load_file(connection, file_id)
    except NotFound:
        pass
    raise NotFound("This draft or result is no longer stored: each is kept for a day. Open its page again.")

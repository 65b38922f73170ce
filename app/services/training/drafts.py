"""An analyst's unfinished choices for an upload. They are stored, and deleted, with the upload."""

from collections.abc import Callable

from pydantic import BaseModel

from app.errors import NotFound
from app.schema.spec import FieldSpec
from app.services.context import Context
from app.services.identifiers import is_uuid
from app.storage import upload_attachments
from app.storage.database import Connection

_ATTACHMENT_NAME = "draft"


class TrainingDraft(BaseModel):
    form: dict[str, list[str]] = {}  # as last submitted, valid or not
    rejects_id: str | None = None  # another upload
    manual_bins: dict[str, FieldSpec] = {}  # by field; only the keys that are set apply


def find_upload_name(context: Context, upload_id: str | None) -> str | None:
    """Return the file name of an upload, or None if it is not stored."""
    if upload_id is None or not is_uuid(upload_id):
        return None
    with context.database.read() as connection:
        return upload_attachments.find_upload_name(connection, upload_id)


def get_upload_name(context: Context, upload_id: str) -> str:
    if (name := find_upload_name(context, upload_id)) is None:
        raise NotFound("That file is no longer stored.")
    return name


def _read_draft(connection: Connection, upload_id: str) -> TrainingDraft:
    content = upload_attachments.find_attachment(connection, upload_id, _ATTACHMENT_NAME)
    return TrainingDraft.model_validate_json(content) if content else TrainingDraft()


def load_draft(context: Context, upload_id: str) -> TrainingDraft:
    get_upload_name(context, upload_id)
    with context.database.read() as connection:
        return _read_draft(connection, upload_id)


def update_draft(context: Context, upload_id: str, modify: Callable[[TrainingDraft], None]) -> TrainingDraft:
    """Call `modify` on the stored draft and save the result, in one transaction."""
    get_upload_name(context, upload_id)
    with context.database.write() as connection:
        upload_attachments.lock_upload(connection, upload_id)
        draft = _read_draft(connection, upload_id)
        modify(draft)
        content = draft.model_dump_json(exclude_unset=True).encode()
        upload_attachments.save_attachment(connection, upload_id, _ATTACHMENT_NAME, content)
    return draft

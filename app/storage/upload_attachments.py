"""Data derived from an upload. The foreign key deletes it with the upload, so an erasure removes it too."""

from sqlalchemy import Column, ForeignKey, LargeBinary, Table, Text, select

from app.errors import NotFound
from app.storage.columns import metadata
from app.storage.database import Connection
from app.storage.files import files

upload_attachments = Table(
    "upload_attachments",
    metadata,
    Column("upload_id", Text, ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("name", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)
_columns = upload_attachments.c


def find_upload_name(connection: Connection, upload_id: str) -> str | None:
    """Return None for a permanent file, which belongs to a run and is not an upload."""
    name: str | None = connection.scalar(select(files.c.name).where(files.c.id == upload_id, ~files.c.kept))
    return name


def lock_upload(connection: Connection, upload_id: str) -> None:
    """Serialize changes to the upload's attachments, and block its deletion, until the transaction ends."""
    if connection.scalar(select(files.c.id).where(files.c.id == upload_id).with_for_update()) is None:
        raise NotFound("That file is no longer stored.")


def save_attachment(connection: Connection, upload_id: str, name: str, content: bytes) -> None:
    """Insert or replace an attachment. Call `lock_upload` first."""
    connection.execute(
        upload_attachments.delete().where(_columns.upload_id == upload_id, _columns.name == name)
    )
    connection.execute(upload_attachments.insert().values(upload_id=upload_id, name=name, content=content))


def find_attachment(connection: Connection, upload_id: str, name: str) -> bytes | None:
    content: bytes | None = connection.scalar(
        select(_columns.content).where(_columns.upload_id == upload_id, _columns.name == name)
    )
    return content


def delete_attachments(connection: Connection, upload_id: str, name_prefix: str) -> None:
    connection.execute(
        upload_attachments.delete().where(
            _columns.upload_id == upload_id, _columns.name.startswith(name_prefix)
        )
    )

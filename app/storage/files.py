"""Uploads, training data, artifacts and reports, stored in the database so that hosts share no disk.

A file is written in parts, each in its own transaction, so that a large one never blocks scoring.
It is temporary until the transaction that references it calls `mark_permanent`.
"""

import io
import math
import uuid
from collections.abc import Collection
from datetime import datetime
from typing import IO, NamedTuple

from sqlalchemy import Boolean, Column, ForeignKey, Integer, LargeBinary, Table, Text, select

from app.clock import get_current_time
from app.errors import Conflict, NotFound
from app.storage.bulk import build_in_condition
from app.storage.columns import UtcDateTime, metadata
from app.storage.database import Connection, Database

PART_BYTES = 1 << 20

files = Table(
    "files",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),  # for display only; never used as a path
    Column("parts", Integer, nullable=False),
    Column("kept", Boolean, nullable=False),
    Column("created_at", UtcDateTime, nullable=False),
)
file_parts = Table(
    "file_parts",
    metadata,
    Column("file_id", Text, ForeignKey("files.id", ondelete="CASCADE"), primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)


class FileRow(NamedTuple):
    id: str
    name: str
    parts: int
    kept: bool  # False while the file is temporary
    created_at: datetime


def save_file(database: Database, name: str, content: bytes | IO[bytes]) -> str:
    """Store `content` and return its id. An open file is read one part at a time."""
    file_id, file = str(uuid.uuid4()), io.BytesIO(content) if isinstance(content, bytes) else content
    part_count = math.ceil(file.seek(0, io.SEEK_END) / PART_BYTES)
    file.seek(0)
    with database.write() as connection:
        connection.execute(
            files.insert().values(
                id=file_id, name=name, parts=part_count, kept=False, created_at=get_current_time()
            )
        )
    for part_index in range(part_count):
        part = file.read(PART_BYTES)
        with database.write() as connection:
            connection.execute(file_parts.insert().values(file_id=file_id, part=part_index, content=part))
    return file_id


def mark_permanent(connection: Connection, file_ids: Collection[str]) -> None:
    result = connection.execute(
        files.update().where(build_in_condition(connection, files.c.id, file_ids)).values(kept=True)
    )
    if result.rowcount < len(set(file_ids)):
        raise Conflict("A concurrent erasure deleted this run's files. Train again.")


def get_file_metadata(connection: Connection, file_id: str) -> FileRow:
    row = connection.execute(select(files).where(files.c.id == file_id)).first()
    if row is None:
        raise NotFound("The file is no longer stored.")
    return FileRow(*row)


def load_file(connection: Connection, file_id: str) -> bytes:
    query = select(file_parts.c.content).where(file_parts.c.file_id == file_id).order_by(file_parts.c.part)
    parts = connection.scalars(query).all()
    if len(parts) != get_file_metadata(connection, file_id).parts:
        raise NotFound(f"The file is incomplete: only {len(parts)} of its parts are stored.")
    return b"".join(parts)


def delete_files(connection: Connection, file_ids: Collection[str]) -> None:
    connection.execute(files.delete().where(build_in_condition(connection, files.c.id, file_ids)))


def list_temporary_files(connection: Connection, created_before: datetime) -> list[str]:
    return list(
        connection.scalars(select(files.c.id).where(~files.c.kept, files.c.created_at < created_before))
    )

"""Storing the value counts of an upload's scored fields, so that the serving process can bin them."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from app.features.value_counts import ValueCounts
from app.schema.validation import StrictModel
from app.services.context import Context
from app.storage import upload_attachments
from app.storage.database import Connection
from app.storage.files import PART_BYTES

_INDEX_NAME = "counts"


class CountsIndex(StrictModel):
    """The fields' counts are concatenated, and stored in parts so that no write blocks scoring."""

    fingerprint: str  # of the spec that the upload was read with
    part_prefix: str
    byte_ranges: dict[str, tuple[int, int]]  # by field name


@dataclass(frozen=True)
class StoredCounts:
    field_names: list[str]
    counts: ValueCounts | None  # None if the requested field is not among `field_names`


def _find_index(connection: Connection, upload_id: str) -> CountsIndex | None:
    content = upload_attachments.find_attachment(connection, upload_id, _INDEX_NAME)
    return CountsIndex.model_validate_json(content) if content else None


def save_counts(context: Context, upload_id: str, fingerprint: str, fields: Iterable[ValueCounts]) -> None:
    """Replace the stored counts. `fields` is not iterated if they already have `fingerprint`."""
    with context.database.read() as connection:
        previous_index = _find_index(connection, upload_id)
    if previous_index and previous_index.fingerprint == fingerprint:
        return
    content, byte_ranges, part_prefix = bytearray(), {}, f"{uuid.uuid4()}:"
    for counts in fields:
        start = len(content)
        content += counts.to_bytes()
        byte_ranges[counts.cells.field.name] = (start, len(content))
    for part_index, start in enumerate(range(0, len(content), PART_BYTES)):
        with context.database.write() as connection:
            upload_attachments.lock_upload(connection, upload_id)
            part = bytes(content[start : start + PART_BYTES])
            upload_attachments.save_attachment(connection, upload_id, f"{part_prefix}{part_index}", part)
    index = CountsIndex(fingerprint=fingerprint, part_prefix=part_prefix, byte_ranges=byte_ranges)
    with context.database.write() as connection:
        upload_attachments.lock_upload(connection, upload_id)
        if previous_index := _find_index(connection, upload_id):
            upload_attachments.delete_attachments(connection, upload_id, previous_index.part_prefix)
        upload_attachments.save_attachment(
            connection, upload_id, _INDEX_NAME, index.model_dump_json().encode()
        )


def find_counts(context: Context, upload_id: str, fingerprint: str, field_name: str) -> StoredCounts | None:
    """Return None if no counts with `fingerprint` are stored."""
    with context.database.read() as connection:
        index = _find_index(connection, upload_id)
        if index is None or index.fingerprint != fingerprint:
            return None
        if field_name not in index.byte_ranges:
            return StoredCounts(list(index.byte_ranges), None)
        start, end = index.byte_ranges[field_name]
        parts = [
            upload_attachments.find_attachment(connection, upload_id, f"{index.part_prefix}{part_index}")
            for part_index in range(start // PART_BYTES, (end - 1) // PART_BYTES + 1)
        ]
    if None in parts:  # replaced since the index was read
        return None
    content = b"".join(filter(None, parts))[start % PART_BYTES :][: end - start]
    return StoredCounts(list(index.byte_ranges), ValueCounts.from_bytes(content))

"""Hashes of a loan's values, which identify it where no id does."""

import hashlib
from collections.abc import Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from app.schema.fields import Field
from app.schema.parsing import normalise_level, normalise_name

Fingerprints = NDArray[np.uint64]
_MIN_UNIQUE_SHARE = 0.95


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "little")


def _encode_cells(cells: pl.Series, field: Field) -> Fingerprints:
    if field.type == "number":  # single precision tolerates a spreadsheet's rounding
        numbers: NDArray[np.float32] = cells.cast(pl.Float64).fill_null(0).to_numpy().astype(np.float32)
        numbers += np.float32(0)  # so that -0 has the bits of 0
        return numbers.view(np.uint32).astype(np.uint64)
    hashes = {text: _hash_text(normalise_level(text) or "") for text in cells.drop_nulls().unique()}
    if not hashes:
        return np.zeros(len(cells), dtype=np.uint64)
    return cells.replace_strict(hashes, default=0, return_dtype=pl.UInt64).fill_null(0).to_numpy()


def compute_fingerprints(frame: pl.DataFrame, fields: Sequence[Field]) -> Fingerprints:
    """Hash each row of a canonical table as a sum over its non-null cells, so column order is irrelevant."""
    fingerprints = np.zeros(frame.height, dtype=np.uint64)
    for field in fields:
        cells = frame[field.name]
        mixed = _encode_cells(cells, field) ^ np.uint64(_hash_text(normalise_name(field.name)))
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # as in SplitMix64
            mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(multiplier)
        fingerprints += (mixed ^ (mixed >> np.uint64(31))) * cells.is_not_null().to_numpy()
    return fingerprints


def are_distinctive(fingerprints: Fingerprints) -> bool:
    """Return whether equal fingerprints imply one loan. With few, coarse fields, unrelated loans collide."""
    return len(np.unique(fingerprints)) >= _MIN_UNIQUE_SHARE * len(fingerprints)

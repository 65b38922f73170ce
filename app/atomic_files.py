"""Atomic file replacement."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replace_atomically(target: Path, *, mode: int = 0o600, fsync: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write to, and rename it to `target` unless the block raises.

    The path is in an owner-only directory beside `target`, so no other user can open the file before
    `mode` is applied. `fsync` flushes the file before the rename.
    """
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory) / "partial"
        yield temporary_path
        if fsync:
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
        temporary_path.chmod(mode)
        temporary_path.replace(target)

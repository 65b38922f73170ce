"""The output files of commands: written atomically, owner-only, and never over an input file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from app.atomic_files import replace_atomically
from app.errors import FieldError, InvalidInput


@contextmanager
def open_output_file(output_path: Path, option: str, *input_paths: Path | None) -> Iterator[IO[bytes]]:
    """Open `output_path` for writing. Errors name `option`, the command option that supplied the path."""
    if output_path.exists() and any(
        path and path.exists() and output_path.samefile(path) for path in input_paths
    ):
        raise InvalidInput.from_field_errors(FieldError(option, "must not be a file that is being read"))
    if not output_path.parent.is_dir() or output_path.is_dir():
        raise InvalidInput.from_field_errors(
            FieldError(option, "must name a file in a directory that exists")
        )
    if output_path.exists() and not output_path.is_file():  # a pipe or a device cannot be replaced
        with output_path.open("wb") as stream:
            yield stream
        return
    with replace_atomically(output_path.resolve()) as temporary_path, temporary_path.open("wb") as stream:
        yield stream

"""Results go to standard output; progress and notes to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn


def _replace_control_characters(text: str) -> str:
    """Replace control characters, so that user-supplied text cannot inject terminal escape sequences."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


def print_json(document: object) -> None:
    print(json.dumps(document, indent=2, default=str))


def print_note(text: str) -> None:
    print(_replace_control_characters(text), file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [
        ["" if cell is None else _replace_control_characters(str(cell)) for cell in row]
        for row in (header, *rows)
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in (cells[0], ["-" * width for width in widths], *cells[1:]):
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def format_percent(fraction: float | None) -> str:
    return "" if fraction is None else f"{fraction:.1%}"


@contextmanager
def show_progress_bar() -> Iterator[Callable[[float, str], None]]:
    """Yield a callback that takes the completed fraction and the description of the current step."""
    columns = (
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as progress:
        task_id = progress.add_task("", total=1)
        yield lambda fraction, step: progress.update(task_id, completed=fraction, description=step)

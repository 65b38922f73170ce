"""Converting typed values and JSON Lines to frames of text."""

import json
import re
from collections.abc import Collection, Iterator

import polars as pl

from app.intake.formats.delimited import strip_cells
from app.intake.formats.limits import check_shape
from app.intake.formats.sources import build_unreadable_file_error
from app.schema.nesting import SourcePath
from app.schema.parsing import ValueParseError

CELL_BATCH_SIZE = 2_000_000


def format_as_text(values: pl.Series) -> pl.Series:
    """Cast typed `values` to text, with integral floats as 36 instead of 36.0."""
    if values.dtype.is_nested() or values.dtype == pl.Binary:
        return values.is_not_null().replace_strict({True: "(not a single value)"}, default=None)
    if isinstance(values.dtype, pl.Duration):
        values = values.dt.total_days()
    if values.dtype.is_float():
        return values.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if values.dtype.is_decimal():
        return values.cast(pl.String).str.replace(r"\.0*$|(\.\d*[1-9])0+$", "${1}")
    return values.cast(pl.String).str.replace_all("\0", "", literal=True)


def is_json(first_block: str) -> bool:
    """Return whether one of the first three lines opens a JSON object. Parsing reports any invalid line."""
    return bool(re.match(r'\s*(?:.*\n){0,2}\s*(?:\[\s*)?\{\s*"[^"\n]+"\s*:', first_block[:2_000].lstrip()))


def _iter_objects(block: str, row_offset: int) -> Iterator[dict[str, object]]:
    # Integers stay text, so that a long id keeps every digit.
    decoder = json.JSONDecoder(parse_int=str, parse_float=lambda text: repr(float(text)), parse_constant=str)
    for row_number, line in enumerate(block.split("\n")[:-1], start=row_offset + 1):
        try:
            record = decoder.decode(line) if line.strip() else {}
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise build_unreadable_file_error(
                f"Row {row_number} is not a JSON object. JSON Lines has one on each line."
            )
        yield record


def _find_value(record: dict[str, object], name: str) -> object:
    """Return the value of the key `name`, or else of the dotted path `name` if it starts at a nested value."""
    if (
        name in record
        or "." not in name
        or not any(isinstance(item, dict | list) for item in record.values())
    ):
        return record.get(name)
    try:
        return SourcePath(name, tuple(name.split("."))).find_value(record)
    except ValueParseError:
        return record  # formatted as not a single value


def collect_json_keys(blocks: Iterator[str], expected_names: Collection[str]) -> list[str]:
    """Return every key in the file, since a line may omit the keys that it has no value for.

    One of `expected_names` that is a dotted path into a nested object counts as a key.
    """
    paths = [name for name in expected_names if "." in name]
    keys: dict[str, object] = {}
    row_offset = 0
    for block in blocks:
        for record in _iter_objects(block, row_offset):
            keys |= record
            keys |= {
                path: None for path in paths if path not in keys and _find_value(record, path) is not None
            }
            check_shape(0, len(keys))
        row_offset += block.count("\n")
    return list(keys)


def _format_cell(value: object) -> str | None:
    if isinstance(value, str):
        return value.replace("\0", "").encode(errors="replace").decode()
    return None if value is None else json.dumps(value) if isinstance(value, bool) else "(not a single value)"


def iter_json_frames(blocks: Iterator[str], names: list[str]) -> Iterator[pl.DataFrame]:
    for block in blocks:
        records = list(_iter_objects(block, 0))
        batch_size = CELL_BATCH_SIZE // len(names)
        for start in range(0, len(records), batch_size):
            batch = records[start : start + batch_size]
            columns = [
                pl.Series(
                    str(index), [_format_cell(_find_value(record, name)) for record in batch], dtype=pl.String
                )
                for index, name in enumerate(names)
            ]
            yield strip_cells(pl.DataFrame(columns))

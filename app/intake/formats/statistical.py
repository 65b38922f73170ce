"""SAS, SPSS and Stata data sets as frames of text, decoded by pyreadstat in a child process."""

import io
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Any

import polars as pl
import webencodings
lazy import pyreadstat

from app.intake.formats.child_process import decode_in_child
from app.intake.formats.delimited import strip_cells
from app.intake.formats.json_lines import format_as_text
from app.intake.formats.limits import MAX_ROWS, check_shape, check_size
from app.intake.formats.signatures import StatisticalFormat
from app.intake.formats.sources import UNKNOWN_ENCODING_MESSAGE, build_unreadable_file_error
from app.intake.formats.statistical_dates import format_dates
from app.schema.validation import sanitise_name

_FORMAT_NAMES = {"sas7bdat": "SAS", "xport": "SAS transport", "sav": "SPSS", "dta": "Stata"}
_CELLS_PER_PASS = 10_000_000  # pyreadstat builds a Python object for each cell
_XPORT_RECORD_BYTES = 80
_ZERO_PADDED_FORMAT_PATTERN = re.compile(r"(?:Z|N|%0)(\d{1,2})(?:\.0?f?)?")  # SAS Z5., SPSS N5, Stata %05.0f


@dataclass(frozen=True)
class StatisticalDataset:
    cells: pl.DataFrame
    names: list[str]
    column_labels: list[str]  # empty text for a column without a label
    notes: tuple[str, ...]


def _format_values(values: pl.Series, file_format: StatisticalFormat, display_format: str) -> pl.Series:
    if not values.dtype.is_numeric():
        return format_as_text(values)
    values = values.fill_nan(None) if values.dtype.is_float() else values
    if (dates := format_dates(values, file_format, display_format)) is not None:
        return dates
    text = format_as_text(values)
    if padding := _ZERO_PADDED_FORMAT_PATTERN.fullmatch(display_format):
        return text.str.zfill(int(padding[1])).zip_with(text.str.contains(r"^\d+$").fill_null(False), text)
    return text


def _select_value_labels(values: pl.Series, value_labels: Mapping[Any, str]) -> dict[Any, str]:
    """Return the labels of `values` if most distinct values have one. An amount labels only special codes."""
    if not value_labels:
        return {}
    distinct_values = [value for value in values.drop_nulls().unique() if value != ""]
    labels = {value: value_labels[value] for value in distinct_values if value_labels.get(value, "").strip()}
    return labels if 2 * len(labels) > len(distinct_values) else {}


def _decode_frames(content: bytes, file_format: StatisticalFormat, encoding: str) -> Iterator[pl.DataFrame]:
    """Yield a one-column frame of cells for each variable, then a frame that describes the variables."""
    reader = partial(
        getattr(pyreadstat, f"read_{file_format}"),
        output_format="dict",
        encoding=encoding or None,
        disable_datetime_conversion=True,
    )
    _, metadata = reader(io.BytesIO(content), metadataonly=True)
    names = metadata.column_names
    check_shape(max(0, metadata.number_rows or 0), len(names))
    # A transport file declares no row count.
    first_column, _ = reader(io.BytesIO(content), usecols=names[:1], row_limit=MAX_ROWS + 1)
    row_count = len(first_column.pop(names[0]))
    check_shape(row_count, len(names))
    byte_count = 0
    has_value_labels: list[bool] = []
    for batch_names in batched(names, max(1, _CELLS_PER_PASS // max(1, row_count)), strict=False):
        columns, _ = reader(io.BytesIO(content), usecols=list(batch_names))
        for name in batch_names:
            storage_type = metadata.readstat_variable_types[name]
            dtype = {"string": pl.String, "float": pl.Float32}.get(storage_type, pl.Float64)
            values = pl.Series(columns.pop(name), dtype=dtype)
            text = _format_values(values, file_format, metadata.original_variable_types.get(name) or "")
            if labels := _select_value_labels(values, metadata.variable_value_labels.get(name, {})):
                text = values.replace_strict(labels, default=text, return_dtype=pl.String)
            byte_count += int(text.str.len_bytes().cast(pl.Int64).sum())
            check_size(byte_count)
            yield strip_cells(text.to_frame(str(len(has_value_labels))))
            has_value_labels.append(bool(labels))
    column_labels = [" ".join((label or "").split()) for label in metadata.column_labels]
    yield pl.DataFrame({"name": names, "label": column_labels, "has_value_labels": has_value_labels})


def _check_transport_file(content: bytes) -> None:
    """Reject what pyreadstat would misread without an error."""
    if content.count(b"HEADER RECORD*******MEMB") > 1:
        raise build_unreadable_file_error("The SAS transport file has several data sets. Export only one.")
    if len(content) % _XPORT_RECORD_BYTES:
        raise build_unreadable_file_error("The SAS transport file is damaged or cut short.")


def read_dataset(content: bytes, file_format: StatisticalFormat, encoding: str | None) -> StatisticalDataset:
    """Decode `content`. `encoding` overrides the file's own. User-defined missing values become null."""
    if file_format == "xport":
        _check_transport_file(content)
    codec = webencodings.lookup(encoding) if encoding else None
    if encoding and codec is None:
        raise build_unreadable_file_error(UNKNOWN_ENCODING_MESSAGE)
    *columns, variables = decode_in_child(
        _decode_frames,
        content,
        file_format,
        codec.name if codec else "",
        failure_message=f"The {_FORMAT_NAMES[file_format]} file is damaged or cut short, "
        "or its text needs another --encoding.",
    )
    labelled_names = ", ".join(map(sanitise_name, variables.filter("has_value_labels")["name"]))
    return StatisticalDataset(
        pl.DataFrame([column.to_series() for column in columns]),
        variables["name"].to_list(),
        variables["label"].to_list(),
        (f"Read as value labels, not as codes: {labelled_names}.",) if labelled_names else (),
    )

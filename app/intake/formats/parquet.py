"""Parquet as frames of text, decoded in a child process: damaged pages can make polars abort."""

from collections.abc import Callable, Iterator

import polars as pl

from app.intake.formats.child_process import decode_in_child
from app.intake.formats.delimited import strip_cells
from app.intake.formats.json_lines import CELL_BATCH_SIZE, format_as_text
from app.intake.formats.limits import check_compression_ratio, check_shape, check_size
from app.intake.formats.sources import Source


def _scan_file(source: Source) -> pl.LazyFrame:
    return pl.scan_parquet(source, glob=False, hive_partitioning=False)


def _decode_frames(source: Source, is_read_whole: bool) -> Iterator[pl.DataFrame]:
    lazy_frame = _scan_file(source)
    names, row_count = lazy_frame.collect_schema().names(), lazy_frame.select(pl.len()).collect().item()
    file_bytes = len(source) if isinstance(source, bytes) else source.stat().st_size
    if is_read_whole:
        check_shape(row_count, len(names))
        check_compression_ratio(file_bytes, 2 * row_count * len(names))  # as CSV, with one-character cells
    batch_size, text_bytes = CELL_BATCH_SIZE // max(1, len(names)), 0
    for start in range(0, row_count, batch_size):
        batch = lazy_frame.slice(start, batch_size).collect()
        if batch.is_empty():
            raise ValueError("the file has fewer rows than it declares")
        cells = pl.DataFrame(
            [format_as_text(batch.to_series(index).alias(str(index))) for index in range(batch.width)]
        )
        batch_bytes = sum(int(column.str.len_bytes().cast(pl.Int64).sum()) for column in cells)
        text_bytes += batch_bytes
        check_size(batch_bytes)
        check_compression_ratio(file_bytes, text_bytes if is_read_whole else batch_bytes)
        yield strip_cells(cells)


def _decode[T](decode: Callable[..., Iterator[T]], source: Source, *arguments: object) -> Iterator[T]:
    source = source if isinstance(source, bytes) else source.resolve()
    return decode_in_child(
        decode, source, *arguments, failure_message="The Parquet file is damaged or cut short."
    )


def _decode_names(source: Source) -> Iterator[str]:
    names = _scan_file(source).collect_schema().names()
    check_shape(0, len(names))
    yield from names


def read_parquet_names(source: Source) -> list[str]:
    return list(_decode(_decode_names, source))


def iter_parquet_frames(source: Source, is_read_whole: bool) -> Iterator[pl.DataFrame]:
    """Yield frames of rows. With `is_read_whole`, first check the declared shape against the limits."""
    return _decode(_decode_frames, source, is_read_whole)

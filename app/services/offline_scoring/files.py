"""Scoring a file of applications into a file of decisions."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path

import polars as pl

from app.schema.spec import ReadOptions
from app.schema.spreadsheet import write_csv
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.offline_scoring.chunks import map_chunks
from app.services.offline_scoring.result_frames import score_chunk
from app.services.output_files import open_output_file
from app.services.registry.loading import load_decision_engine


@dataclass
class FileScoringSummary:
    decisions: Counter[str | None] = field(default_factory=Counter)  # None counts the rows with an error
    first_error: str | None = None
    notes: list[str] = field(default_factory=list)


def score_file(
    context: Context,
    product: str,
    version: int | None,
    source: Path,
    output_path: Path,
    options: ReadOptions,
    reason_codes: bool = False,
    today: date | None = None,
) -> FileScoringSummary:
    product = parse_product_name(product)
    engine = load_decision_engine(context, product, version)
    summary = FileScoringSummary()

    def generate_frames() -> Iterator[pl.DataFrame]:
        score = partial(score_chunk, engine, reason_codes=reason_codes)
        for frame in map_chunks(context, product, engine, source, options, score, summary.notes, today):
            summary.decisions.update(dict(frame["decision"].value_counts().iter_rows()))
            summary.first_error = summary.first_error or next(iter(frame["error"].drop_nulls()), None)
            yield frame

    with open_output_file(output_path, "--out", source) as stream:
        write_csv(generate_frames(), stream)
    return summary

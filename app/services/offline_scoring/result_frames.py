"""Scoring a chunk into a frame of results: `flatten_result`, vectorised over the rows."""

import numpy as np
import polars as pl

from app.policy.decoding import ValueDecoder
from app.schema.arrays import FloatArray
from app.scoring.decision_engine import DECISIONS, REJECT, DecisionBatch, DecisionEngine
from app.scoring.results import REASON_COLUMNS, RESULT_COLUMNS, add_column_prefix, format_warnings
from app.scoring.serialization import build_warnings
from app.services.offline_scoring.chunks import Chunk


def _build_sparse_column(row_count: int, texts_by_row: dict[int, str]) -> pl.Series:
    column = pl.repeat(None, row_count, dtype=pl.String, eager=True)
    rows = sorted(texts_by_row)
    return column.scatter(rows, [texts_by_row[row] for row in rows]) if rows else column


def _decode_column(decoder: ValueDecoder, numbers: FloatArray) -> pl.Series:
    """A column has the same type in every chunk, whatever its values."""
    if decoder.type in ("number", "boolean"):
        return pl.Series(numbers, nan_to_null=True).cast(
            pl.Float64 if decoder.type == "number" else pl.Boolean
        )
    return pl.Series(decoder.decode_values(numbers.tolist()), dtype=pl.String)


def _build_optional_columns(engine: DecisionEngine, batch: DecisionBatch) -> dict[str, pl.Series]:
    """Return `grade`, `terms.NAME` and `offer.FIELD`, each only if the policy defines it."""
    columns = {}
    if grade_names := engine.bindings.grade_names:
        columns["grade"] = pl.Series(grade_names).gather(engine.evaluator.compute_grades(batch.score))
    encoded_columns: list[tuple[dict[str, ValueDecoder], FloatArray]] = []
    if batch.policy is not None:
        terms = np.where(batch.decision == REJECT, np.nan, batch.policy.terms)
        encoded_columns.append((add_column_prefix("terms", engine.evaluator.term_decoders), terms))
    if batch.offers is not None and engine.offer_search is not None:
        fields = np.full((len(batch.offers.fields), len(batch.score)), np.nan)
        fields[:, batch.offers.rows] = batch.offers.fields
        encoded_columns.append((add_column_prefix("offer", engine.offer_search.field_decoders), fields))
    for decoders, matrix in encoded_columns:
        for (name, decoder), numbers in zip(decoders.items(), matrix, strict=True):
            columns[name] = _decode_column(decoder, numbers)
    return columns


def _build_result_frame(engine: DecisionEngine, batch: DecisionBatch, reason_codes: bool) -> pl.DataFrame:
    # NO_REASON is -1, so it selects the trailing null.
    reasons = pl.Series([*(reason.code if reason_codes else reason.text for reason in engine.reasons), None])
    warning_texts = {
        row: format_warnings(warnings) for row, warnings in build_warnings(engine, batch).items()
    }
    columns = {
        "decision": pl.Series(DECISIONS).gather(batch.decision),
        "score": batch.score,
        "pd": batch.pd,
        **{name: reasons.gather(batch.reasons[:, index]) for index, name in enumerate(REASON_COLUMNS)},
        "warnings": _build_sparse_column(len(batch.score), warning_texts),
    }
    return pl.DataFrame(
        {name: columns[name] for name in RESULT_COLUMNS} | _build_optional_columns(engine, batch)
    )


def score_chunk(engine: DecisionEngine, chunk: Chunk, *, reason_codes: bool = False) -> pl.DataFrame:
    """Return `application_id`, `RESULT_COLUMNS`, `error` and the optional columns. An invalid row has null results."""
    batch, is_valid, errors = chunk.decide(engine)
    results = _build_result_frame(engine, batch, reason_codes)
    if errors:
        batch_indices = pl.Series(np.cumsum(is_valid) - 1).set(pl.Series(~is_valid), None)
        results = results.select(pl.all().gather(batch_indices))
    error_texts = {row: "; ".join(map(str, row_errors)) for row, row_errors in errors.items()}
    columns = [chunk.ids, *results]
    columns.insert(1 + len(RESULT_COLUMNS), _build_sparse_column(len(is_valid), error_texts).alias("error"))
    return pl.DataFrame(columns)

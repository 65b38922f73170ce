"""Reading a file of applications in chunks, each of which can be decided in a worker process."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from datetime import date
from functools import partial

import polars as pl

from app.clock import get_current_time
from app.intake.datasets.applications import (
    build_reading_notes,
    list_field_names,
    read_application_ids,
    read_applications,
    read_borrower_ids,
)
from app.intake.formats.sources import Source
from app.intake.formats.tables import Table, read_chunks
from app.parallel import run_tasks
from app.schema.arrays import BoolArray, FloatArray
from app.schema.matrix import RowErrors
from app.schema.spec import ReadOptions
from app.scoring.decision_engine import DecisionBatch, DecisionEngine, build_empty_history
from app.services.context import Context
from app.services.event_loop_thread import EventLoopThread
from app.services.online_scoring.borrower_history import BorrowerHistoryCache
from app.storage.decision_writer.writer import DecisionWriter

CHUNK_ROWS = 50_000
_BORROWER_BATCH_SIZE = 2000


@dataclass(frozen=True)
class Chunk:
    table: Table
    options: ReadOptions
    ids: pl.Series
    history: FloatArray
    today: date

    def decide(
        self, engine: DecisionEngine, *, explain: bool = True
    ) -> tuple[DecisionBatch, BoolArray, RowErrors]:
        """Return the decisions of the valid rows, the mask of those rows, and the errors of the others."""
        matrix = read_applications(self.table, engine.normaliser, self.options, today=self.today.toordinal())
        values, history, is_valid = matrix.values, self.history, matrix.is_valid
        if matrix.errors:
            values, history = values[is_valid], history[is_valid]
        return engine.decide(values, history, explain=explain), is_valid, matrix.errors


def _load_history(
    loop: EventLoopThread,
    writer: DecisionWriter,
    product: str,
    engine: DecisionEngine,
    borrower_ids: pl.Series,
    ids: pl.Series,
) -> FloatArray:
    """Return the current history of each row's borrower from the decision log, ignoring the file's other rows."""
    history = build_empty_history(len(ids))
    history_cache = BorrowerHistoryCache(writer, get_current_time())
    borrower_rows = borrower_ids.is_not_null().arg_true()
    for start in range(0, len(borrower_rows), _BORROWER_BATCH_SIZE):
        rows = borrower_rows.slice(start, _BORROWER_BATCH_SIZE)
        batch_borrower_ids = borrower_ids.gather(rows).to_list()
        loop.run_coroutine(history_cache.load_histories(product, engine.policy, batch_borrower_ids))
        id_pairs = zip(batch_borrower_ids, ids.gather(rows), strict=True)
        history[rows.to_numpy()] = [
            history_cache.get_history_values(borrower_id, application_id, record_application=False)
            for borrower_id, application_id in id_pairs
        ]
    return history


def map_chunks[T](
    context: Context,
    product: str,
    engine: DecisionEngine,
    source: Source,
    options: ReadOptions,
    function: Callable[[Chunk], T],
    notes: list[str],
    today: date | None = None,
) -> Generator[T]:
    """Yield `function(chunk)` for each chunk in order, and append the reading notes to `notes`.

    The calls run in parallel, so `function` must be picklable. `today` defaults to the current UTC date.
    """
    schema, writer = engine.model.schema, DecisionWriter(context.database)
    scoring_date = today or get_current_time().date()
    expected_names = [*list_field_names(schema), *engine.policy.sources.values()]

    def generate_tasks() -> Iterator[Callable[[], T]]:
        for table in read_chunks(source, options, CHUNK_ROWS, expected_names):
            notes.extend(build_reading_notes(table, engine.normaliser))
            ids = read_application_ids(table, schema)
            history = _load_history(loop, writer, product, engine, read_borrower_ids(table, schema), ids)
            yield partial(function, Chunk(table, options, ids, history, scoring_date))

    with EventLoopThread(writer.close) as loop:
        yield from run_tasks(generate_tasks())

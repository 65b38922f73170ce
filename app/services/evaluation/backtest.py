"""Backtesting a proposed policy or model version on the log, on a file or on the hold-out loans."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from app.clock import get_current_time
from app.errors import FieldError, InvalidInput
from app.policy.schemas import parse_policy
from app.schema.spec import ReadOptions, Spec
from app.schema.spreadsheet import format_csv_rows
from app.schema.validation import validate_model
from app.scoring.decision_engine import DECISIONS, DecisionEngine, build_empty_history
from app.services.context import Context
from app.services.decision_log.schemas import DecisionFilters
from app.services.evaluation.backtest_summary import BacktestSummary, BatchComparison, Swap, compare_batches
from app.services.evaluation.holdout import load_run
from app.services.evaluation.policy_fit import check_proposed_policy
from app.services.evaluation.rescoring import (
    AdaptedEngine,
    LogRescorer,
    RescoredBatch,
    adapt_engine,
    group_by_policy_version,
)
from app.services.evaluation.schemas import BacktestRequest, BacktestResult
from app.services.identifiers import parse_product_name
from app.services.outcomes.recording import get_outcomes
from app.services.registry.loading import get_current_version, get_version_run, load_decision_engine
from app.services.subprocesses import MAX_IN_PROCESS_DECISIONS, run_decision_log_task, run_in_subprocess
from app.storage import decisions, registry
from app.storage.decisions import DecisionInputRow
lazy from app.intake.datasets.applications import list_absent_inputs, read_application_ids, read_applications
lazy from app.intake.formats.tables import Table
lazy from app.intake.inference.target import read_known_outcomes
lazy from app.services.offline_scoring.chunks import CHUNK_ROWS, Chunk, map_chunks  # loads polars

_DOWNLOAD_BLOCK_BYTES = 1 << 16


class _Backtest(NamedTuple):
    context: Context
    product: str
    proposal: BacktestRequest
    model_version: int  # of `proposed`
    live: DecisionEngine | None  # None if the baseline is the logged decisions
    proposed: DecisionEngine
    notes: list[str]

    @property
    def engines(self) -> tuple[DecisionEngine, DecisionEngine]:
        if self.live is None:
            raise InvalidInput.from_field_errors(FieldError("baseline", "may be 'logged' only for the log"))
        return self.live, self.proposed


def _prepare_backtest(context: Context, product: str, proposal: BacktestRequest) -> _Backtest:
    product, policy = parse_product_name(product), parse_policy(proposal.policy) if proposal.policy else None
    with context.database.read() as connection:
        row = registry.get_product(connection, product)
    version = get_current_version(row) if proposal.version is None else proposal.version
    proposed = load_decision_engine(context, product, version, policy or row.policy_version)
    if policy is not None:
        check_proposed_policy(policy, proposed.model.schema)
    live = None
    if proposal.baseline == "live":
        live = load_decision_engine(context, product, get_current_version(row), row.policy_version)
    return _Backtest(context, product, proposal, version, live, proposed, [])


def _iter_latest_decisions(backtest: _Backtest) -> Iterator[list[DecisionInputRow]]:
    """Yield pages with the last decision of each application, up to the proposal's limit."""
    proposal = backtest.proposal
    filters = {"product": backtest.product, "test": False, "since": proposal.since, "until": proposal.until}
    query = validate_model(DecisionFilters, filters, "options").to_query()
    seen_ids: set[str] = set()
    for page in decisions.iter_decisions(backtest.context.database, DecisionInputRow, query):
        rows = []
        for row in page:
            if row.application_id not in seen_ids and len(seen_ids) < proposal.limit:
                seen_ids.add(row.application_id)
                rows.append(row)
        yield rows
        if len(seen_ids) == proposal.limit:
            backtest.notes.append(f"Only the latest {proposal.limit:,} applications were used.")
            return


def _compare_on_log(backtest: _Backtest) -> Iterator[BatchComparison]:
    context, product = backtest.context, backtest.product
    live = backtest.live and LogRescorer(context, product, backtest.live)
    proposed = LogRescorer(context, product, backtest.proposed)
    logged_deployments: set[tuple[int, int]] = set()
    for page in _iter_latest_decisions(backtest):
        for rows in group_by_policy_version(page):
            application_ids = [row.application_id for row in rows]
            with context.database.read() as connection:
                outcomes = get_outcomes(connection, product, application_ids)
            labels = [outcomes[key]["bad"] if key in outcomes else None for key in application_ids]
            logged_deployments.update((row.model_version, row.policy_version) for row in rows)
            baseline = (
                live.rescore(rows) if live else np.array([DECISIONS.index(row.decision) for row in rows])
            )
            yield compare_batches(application_ids, labels, baseline, proposed.rescore(rows))
    if live is None and len(logged_deployments) > 1:
        backtest.notes.append(
            "These decisions came from more than one model or policy version; some swaps are due to that."
        )


def _adapt_to_table(engine: DecisionEngine, table: Table) -> AdaptedEngine:
    return adapt_engine(engine, list_absent_inputs(table, engine.normaliser))


def _compare_chunk(
    engines: tuple[DecisionEngine, DecisionEngine], spec: Spec, chunk: Chunk
) -> BatchComparison:
    read_matrix = partial(
        read_applications, chunk.table, options=chunk.options, today=chunk.today.toordinal()
    )
    live, proposed = (
        RescoredBatch(adapted, read_matrix(adapted.engine.normaliser), chunk.history)
        for adapted in (_adapt_to_table(engine, chunk.table) for engine in engines)
    )
    return compare_batches(chunk.ids.to_list(), read_known_outcomes(chunk.table, spec), live, proposed)


def _compare_on_file(
    backtest: _Backtest, source: Path | bytes, options: ReadOptions
) -> Iterator[BatchComparison]:
    """Outcomes come from the target column, if `source` has it."""
    context, product = backtest.context, backtest.product
    with context.database.read() as connection:
        spec = Spec.model_validate(get_version_run(connection, product, backtest.model_version).spec)
    compare_chunk = partial(_compare_chunk, backtest.engines, spec)
    notes, today = backtest.notes, backtest.proposal.today
    return map_chunks(context, product, backtest.proposed, source, options, compare_chunk, notes, today)


def _compare_on_holdout(backtest: _Backtest) -> Iterator[BatchComparison]:
    _, loans, predictions = load_run(backtest.context, backtest.product, backtest.model_version)
    if not len(predictions.test_rows):
        detail = f"model version {backtest.model_version} has no stored hold-out loans"
        raise InvalidInput.from_field_errors(FieldError("source", detail))
    backtest.notes.append(
        "These loans were all granted, and the stored model may have been refitted on them: "
        "approval rates and bad rates can look better than on new applications."
    )
    is_test = np.isin(np.arange(len(loans.row_numbers)), predictions.test_rows)
    table, labels = loans.canonical_table.take(is_test), loans.dataset.bad[is_test].tolist()
    application_ids = read_application_ids(table, backtest.proposed.model.schema).to_list()
    adapted_engines = [_adapt_to_table(engine, table) for engine in backtest.engines]
    today = get_current_time().toordinal() if loans.dataset.days is None else None  # None: the loan's date
    for start in range(0, len(table), CHUNK_ROWS):
        rows = slice(start, start + CHUNK_ROWS)
        chunk = table.take(np.arange(len(table)) // CHUNK_ROWS == start // CHUNK_ROWS)
        live, proposed = (
            RescoredBatch(
                adapted,
                read_applications(chunk, adapted.engine.normaliser, allow_missing=True, today=today),
                build_empty_history(len(chunk)),
            )
            for adapted in adapted_engines
        )
        yield compare_batches(application_ids[rows], labels[rows], live, proposed)


def compute_backtest(
    context: Context,
    product: str,
    proposal: BacktestRequest,
    file: Path | bytes | None = None,
    options: ReadOptions | None = None,
    swaps_output: IO[bytes] | None = None,
) -> BacktestResult:
    """Backtest in this process, on `file` or else on `proposal.source`. Write every swap to `swaps_output`."""
    backtest, summary = _prepare_backtest(context, product, proposal), BacktestSummary()
    if proposal.today and file is None:
        detail = "applies only to a file: logged applications and hold-out loans have their own dates"
        raise InvalidInput.from_field_errors(FieldError("today", detail))
    if proposal.source == "holdout":
        if file is not None:
            raise InvalidInput.from_field_errors(FieldError("source", "must not be 'holdout' with a file"))
        comparisons = _compare_on_holdout(backtest)
    elif file is not None:
        comparisons = _compare_on_file(backtest, file, options or ReadOptions())
    else:
        comparisons = _compare_on_log(backtest)
    if swaps_output:
        swaps_output.write(format_csv_rows([Swap._fields]).encode())
    for comparison in comparisons:
        summary.add_comparison(comparison)
        if swaps_output:
            swaps_output.write(format_csv_rows(comparison.swaps).encode())
    return summary.build_result(backtest.product, backtest.proposed, proposal.baseline, backtest.notes)


def _backtest_to_path(
    context: Context,
    product: str,
    proposal: BacktestRequest,
    file: bytes | None,
    options: ReadOptions,
    swaps_path: Path | None,
) -> BacktestResult:
    with ExitStack() as stack:
        swaps_output = stack.enter_context(swaps_path.open("wb")) if swaps_path else None
        return compute_backtest(context, product, proposal, file, options, swaps_output)


def run_backtest(
    context: Context,
    product: str,
    proposal: BacktestRequest,
    file: IO[bytes] | None,
    options: ReadOptions,
    swaps_path: Path | None = None,
) -> BacktestResult:
    """Backtest from a serving process. Anything but a small log goes to a child."""
    if file is not None or proposal.source == "holdout":
        return run_in_subprocess(context, _backtest_to_path, product, proposal, file, options, swaps_path)
    if proposal.limit <= MAX_IN_PROCESS_DECISIONS:
        return _backtest_to_path(context, product, proposal, None, options, swaps_path)
    return run_decision_log_task(context, _backtest_to_path, product, proposal, None, options, swaps_path)


def export_swaps(
    context: Context, product: str, proposal: BacktestRequest, file: IO[bytes] | None, options: ReadOptions
) -> Iterator[bytes]:
    """Run the back-test now, so that an error precedes the response, and return the blocks of its swaps' CSV."""
    with tempfile.TemporaryDirectory() as directory:
        swaps_path = Path(directory, "swaps.csv")
        run_backtest(context, product, proposal, file, options, swaps_path)
        return _read_blocks(swaps_path.open("rb"))  # an open file outlives its directory


def _read_blocks(stream: IO[bytes]) -> Iterator[bytes]:
    with stream:
        yield from iter(partial(stream.read, _DOWNLOAD_BLOCK_BYTES), b"")

"""Decide a batch of applications as one array, and commit it as one transaction."""

import asyncio
import os
from collections.abc import Sequence
from datetime import datetime
from itertools import compress
from operator import attrgetter

from app.clock import get_current_time
from app.errors import InvalidInput, LendscoreError, Unavailable
from app.services.context import Context
from app.services.online_scoring.arms import decide_arms
from app.services.online_scoring.borrower_history import BorrowerHistoryCache
from app.services.online_scoring.decision_rows import (
    build_decision_rows,
    generate_decision_ids,
    list_borrower_application_ids,
    load_histories,
)
from app.services.online_scoring.idempotency import (
    build_retry_response,
    find_retry_indices,
    load_stored_decisions,
)
from app.services.online_scoring.metrics import ServerMetrics
from app.services.online_scoring.rejected_applications import rebuild_skipped_rows
from app.services.online_scoring.schemas import DecisionResponse, Submission
from app.services.registry.live_products import LiveProduct, LiveProductCache
from app.storage.decision_writer.writer import DecisionRow, DecisionWriter

_get_application_id = attrgetter("request.application_id")


def _count_cores() -> int | None:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class DecisionExecutor:
    """Scores and commits batches. Use an instance on one event loop only."""

    def __init__(self, context: Context, live_products: LiveProductCache, metrics: ServerMetrics) -> None:
        self._database, self._live_products, self._metrics = context.database, live_products, metrics
        self._writer = DecisionWriter(context.database)
        # One batch is scored while another is committed, unless both would compete for a single core.
        self.max_concurrent_batches = 1 if context.database.is_sqlite and _count_cores() == 1 else 2
        self._in_flight_ids: dict[asyncio.Event, set[str]] = {}  # by the batch's completion event

    async def decide(
        self, submissions: Sequence[Submission], decided_at: datetime | None = None
    ) -> list[DecisionResponse]:
        """Return one response for each of at most `MAX_BATCH_SIZE` submissions, after the commit.

        `decided_at` backdates the decisions, for a simulated history.
        """
        borrower_ids = [borrower_id for request, _, _ in submissions if (borrower_id := request.borrower_id)]
        if not borrower_ids:
            return await self._decide_and_commit(submissions, set(), None, decided_at or get_current_time())
        unique_borrower_ids, completed = set(borrower_ids), asyncio.Event()
        history_ids = unique_borrower_ids.union(list_borrower_application_ids(submissions))
        overlapping_batches = [
            event
            for event, in_flight_ids in self._in_flight_ids.items()
            if not history_ids.isdisjoint(in_flight_ids)
        ]
        self._in_flight_ids[completed] = history_ids
        try:
            for event in overlapping_batches:  # a borrower's history must include what those batches commit
                await event.wait()
            has_repeated_borrower = len(unique_borrower_ids) < len(borrower_ids)
            retry_indices = (
                await find_retry_indices(self._database, submissions) if has_repeated_borrower else set()
            )
            decided_at = decided_at or get_current_time()
            histories = BorrowerHistoryCache(self._writer, decided_at)
            return await self._decide_and_commit(submissions, retry_indices, histories, decided_at)
        finally:
            del self._in_flight_ids[completed]
            completed.set()

    async def _decide_and_commit(
        self,
        submissions: Sequence[Submission],
        retry_indices: set[int],
        histories: BorrowerHistoryCache | None,
        decided_at: datetime,
    ) -> list[DecisionResponse]:
        responses: dict[int, DecisionResponse] = {}
        rows: dict[int, DecisionRow] = {}
        for product, indices in (await self._group_by_product(submissions, retry_indices, responses)).items():
            applications = [submissions[index].request.application for index in indices]
            matrix = product.engine.normaliser.normalise(applications, decided_at.toordinal())
            values = matrix.values
            if matrix.errors:
                responses.update(
                    (indices[row_index], InvalidInput.from_field_errors(*errors))
                    for row_index, errors in matrix.errors.items()
                )
                is_valid = matrix.is_valid
                indices, values = list(compress(indices, is_valid)), values[is_valid]
            if not indices:
                continue
            valid_submissions = [submissions[index] for index in indices]
            if product.challenge:
                results = await decide_arms(
                    product, product.challenge, valid_submissions, values, histories, decided_at
                )
                for index, result in zip(indices, results, strict=True):
                    if isinstance(result, InvalidInput):
                        responses[index] = result
                    else:
                        rows[index], responses[index] = result, result.response
                continue
            if histories:
                await load_histories(histories, product, valid_submissions)
            decision_ids = generate_decision_ids(len(indices), decided_at)
            product_rows = build_decision_rows(
                product, valid_submissions, values, histories, decided_at, decision_ids
            )
            rows.update(zip(indices, product_rows, strict=True))
            responses.update(zip(indices, [row.response for row in product_rows], strict=True))

        resubmissions = histories.resubmissions if histories else ()
        has_application_ids = any(map(_get_application_id, submissions))
        all_inserted = not rows or len(rows) == await self._writer.write_batch(
            list(rows.values()), resubmissions, skip_rejected=has_application_ids
        )
        if not all_inserted and has_application_ids:
            skipped_rows = await asyncio.to_thread(rebuild_skipped_rows, self._database, rows)
            if skipped_rows:
                await self._writer.write_batch(list(skipped_rows.values()), resubmissions)
                rows |= skipped_rows
                responses.update((index, row.response) for index, row in skipped_rows.items())
        if not all_inserted or len(rows) < len(submissions):
            await self._resolve_retries(submissions, responses, rows, all_inserted)
        self._metrics.count_decisions(rows.values())
        return [responses[index] for index in range(len(submissions))]

    async def _group_by_product(
        self,
        submissions: Sequence[Submission],
        retry_indices: set[int],
        responses: dict[int, DecisionResponse],
    ) -> dict[LiveProduct, list[int]]:
        """Return the indices to score for each product. Every other index gets an error in `responses`."""
        indices_by_name: dict[str | None, list[int]] = {}
        for index, submission in enumerate(submissions):
            if index in retry_indices:  # `_resolve_retries` replaces this error if the row still exists
                responses[index] = Unavailable("The first request with this idempotency key was not decided.")
            else:
                indices_by_name.setdefault(submission.request.product, []).append(index)
        indices_by_product: dict[LiveProduct, list[int]] = {}
        for name, indices in indices_by_name.items():
            try:
                product = self._live_products.find_product(name) or await asyncio.to_thread(
                    self._live_products.get_product, name
                )
                indices_by_product.setdefault(product, []).extend(indices)
            except LendscoreError as error:
                responses.update(dict.fromkeys(indices, error))
        return indices_by_product

    async def _resolve_retries(
        self,
        submissions: Sequence[Submission],
        responses: dict[int, DecisionResponse],
        rows: dict[int, DecisionRow],
        all_inserted: bool,
    ) -> None:
        """Give each retry its stored response, and remove from `rows` those that were not inserted.

        A retry gets its stored response even if the live model would now reject the same body as invalid.
        """
        unconfirmed_indices = [
            index for index in range(len(submissions)) if not (all_inserted and index in rows)
        ]
        stored_rows = await load_stored_decisions(self._database, submissions, unconfirmed_indices)
        for index in unconfirmed_indices:
            stored_row = stored_rows.get(index)
            if stored_row is None:
                if index in rows and submissions[index].idempotency_key:
                    # The row was erased between the insert and the look-up.
                    del rows[index]
                    responses[index] = Unavailable(
                        "The decision could not be stored. Send the request again."
                    )
            elif index not in rows or rows[index].id != stored_row.id:
                rows.pop(index, None)
                responses[index] = build_retry_response(submissions[index].request, stored_row)

    def close(self) -> None:
        self._writer.close()

"""A repeatable uniform sample of a period's decisions."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import func, select, text

from app.storage import bulk
from app.storage.daily_counts import compute_day_start_id
from app.storage.database import Connection, Database
from app.storage.decisions import FINAL_DECISION, decisions
from app.storage.standing_decisions import STANDING_ID

_ID_BATCH_SIZE = 200_000
_ID_DTYPE = np.dtype("S36")
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class SampledDecisionRow(NamedTuple):
    id: str
    applicant_id: str  # the borrower id, or else the application id
    model_version: int
    decision: str
    final_decision: str
    application: str  # JSON


def _hash_ids(ids: NDArray[np.bytes_]) -> NDArray[np.uint64]:
    """Hash the last 16 characters. The ids of one batch differ only in a counter, so they must be mixed."""
    hashes = np.zeros(len(ids), np.uint64)
    for word in ids.view("u1").reshape(-1, _ID_DTYPE.itemsize)[:, -16:].copy().view("<u8").T:
        hashes ^= word
        for _ in range(2):
            hashes = (hashes ^ hashes >> np.uint64(32)) * _HASH_MULTIPLIER
    return hashes


def _list_ids(connection: Connection, product: str, after_id: str, end_id: str) -> NDArray[np.bytes_]:
    """Return the first `_ID_BATCH_SIZE` ids of the range, with an index-only scan."""
    if not bulk.is_sqlite(connection):  # PostgreSQL could choose the primary key, and read the table
        connection.execute(text("SET LOCAL random_page_cost = 0"))
    ids = (
        select(decisions.c.id)
        .where(decisions.c.product == product, decisions.c.id > after_id, decisions.c.id < end_id)
        .order_by(decisions.c.id)
        .limit(_ID_BATCH_SIZE)
        .subquery()
    )
    joined_ids = connection.scalar(select(func.aggregate_strings(ids.c.id, ""))) or ""
    return np.sort(np.frombuffer(joined_ids.encode(), _ID_DTYPE), kind="stable")


def sample_decision_ids(
    database: Database, product: str, since: date, until: date, max_count: int
) -> tuple[list[str], int]:
    """Return the `max_count` ids of the period that have the smallest hashes, and the number of all its ids."""
    after_id, end_id = compute_day_start_id(since.toordinal()), compute_day_start_id(until.toordinal() + 1)
    sample, total_count = np.empty(0, _ID_DTYPE), 0
    while True:
        with database.read() as connection:
            batch = _list_ids(connection, product, after_id, end_id)
        sample, total_count = np.concatenate([sample, batch]), total_count + len(batch)
        if len(sample) > max_count:
            sample = sample[_hash_ids(sample).argpartition(max_count)[:max_count]]
        if len(batch) < _ID_BATCH_SIZE:
            return sorted(sample.astype(str).tolist()), total_count
        after_id = batch[-1].decode()


def list_standing_decisions(connection: Connection, decision_ids: Sequence[str]) -> list[SampledDecisionRow]:
    """Return those of `decision_ids` that stand, oldest first."""
    if not bulk.is_sqlite(connection):  # the plan's estimated cost would trigger a slow compilation
        connection.execute(text("SET LOCAL jit = off"))
    columns = decisions.c
    statement = select(
        columns.id,
        func.coalesce(columns.borrower_id, columns.application_id),
        columns.model_version,
        columns.decision,
        FINAL_DECISION,
        columns.application,
    ).where(bulk.build_in_condition(connection, columns.id, decision_ids), columns.id + "" == STANDING_ID)
    return sorted(map(SampledDecisionRow._make, connection.execute(statement).all()))

"""`DecisionWriter` on SQLite and PostgreSQL."""

import asyncio
import sqlite3
from datetime import UTC, datetime

import psycopg
import pytest

from app.clock import format_timestamp
from app.errors import Unavailable
from app.policy.namespace import MAX_HISTORY_COUNT
from app.storage.decision_writer import sqlite as sqlite_connection
from app.storage.decision_writer.history import (
    BorrowerHistory,
    HistoryLookup,
    Resubmission,
)
from app.storage.decision_writer.writer import (
    DECISION_COLUMNS,
    MAX_BATCH_SIZE,
    DecisionRow,
    DecisionWriter,
)
from app.storage.decisions import decisions
from tests.support.event_loop import RUN_ON_UVLOOP
from tests.support.fixtures import DATABASES
from tests.support.outages import lock_sqlite, make_read_only

pytestmark = RUN_ON_UVLOOP

DECIDED_AT = datetime(2026, 3, 4, 5, 6, 7, 8000, tzinfo=UTC)


def build_row(index, **overrides):
    row = DecisionRow(
        id=f"D-{index:04}",
        decided_at=format_timestamp(DECIDED_AT),
        product="consumer",
        application_id=f"A-{index}",
        borrower_id=None,
        caller="scorer",
        idempotency_key=None,
        is_test=False,
        model_version=3,
        policy_version=4,
        decision="approve",
        score=612,
        pd=0.1 + 0.2,
        earlier_defaults=None,
        recent_applications=None,
        bins=b"\x00\xff\\",
        application='{"city":"Łódź"}'.encode(),
        response=b'{"score":612}',
    )
    return row._replace(**overrides)


def list_stored_ids(installation):
    return [row.id for row in installation.execute_sql("SELECT id FROM decisions ORDER BY id")]


@pytest.fixture(params=DATABASES)
def installation(request, create_deployment):
    with create_deployment(request.param, trained=False) as installation:
        yield installation


@pytest.fixture
async def writer(installation):
    writer = DecisionWriter(installation.context.database)
    yield writer
    writer.close()


async def test_columns_match_table():
    assert tuple(decisions.columns.keys()) == (*DECISION_COLUMNS, "borrower_superseded")
    assert len(DecisionRow._fields) == len(DECISION_COLUMNS)


async def test_write_stores_each_value_in_its_column(installation, writer):
    row = build_row(
        1, borrower_id="O'Neil", idempotency_key="K", is_test=True, earlier_defaults=1, recent_applications=2
    )
    assert await writer.write_batch([row]) == 1
    with installation.context.database.read() as connection:
        stored_row = connection.execute(decisions.select()).one()
    assert stored_row._asdict() == {
        "id": "D-0001",
        "decided_at": DECIDED_AT,
        "product": "consumer",
        "application_id": "A-1",
        "borrower_id": "O'Neil",
        "caller": "scorer",
        "idempotency_key": "K",
        "test": True,
        "model_version": 3,
        "policy_version": 4,
        "decision": "approve",
        "score": 612,
        "pd": 0.1 + 0.2,
        "earlier_defaults": 1,
        "recent_applications": 2,
        "bins": b"\x00\xff\\",
        "application": '{"city":"Łódź"}',
        "reply": '{"score":612}',
        "metadata": None,
        "borrower_superseded": False,
    }


async def test_concurrent_batches_all_commit(installation, writer):
    # The large applications overflow the socket buffer, so PostgreSQL's write path must wait.
    rows = [build_row(index, application=b'"%b"' % (b"x" * 20_000)) for index in range(MAX_BATCH_SIZE + 34)]
    batches = rows[:1], rows[1:34], rows[34:]
    assert await asyncio.gather(*map(writer.write_batch, batches)) == [1, 33, MAX_BATCH_SIZE]
    assert list_stored_ids(installation) == [row.id for row in rows]


async def test_duplicate_key_keeps_first_row(installation, writer):
    await writer.write_batch([build_row(0, idempotency_key="stored")])
    rows = [
        build_row(1, idempotency_key="stored"),
        build_row(2, idempotency_key="new"),
        build_row(3),
        build_row(4, idempotency_key="new"),
        build_row(5, idempotency_key="stored", caller="other"),
        build_row(6),
    ]
    assert await writer.write_batch(rows) == 4
    assert list_stored_ids(installation) == ["D-0000", "D-0002", "D-0003", "D-0005", "D-0006"]


async def test_failed_batch_rolls_back_alone(installation, writer):
    invalid_batch = [*map(build_row, range(1, 70)), build_row(70, product=None)]
    batches = [build_row(0)], invalid_batch, [build_row(71)]
    await writer.fetch_histories(
        [], DECIDED_AT, "consumer", []
    )  # connect first, so that all batches share one pipeline
    first, error, last = await asyncio.gather(*map(writer.write_batch, batches), return_exceptions=True)
    assert isinstance(error, sqlite3.IntegrityError | psycopg.IntegrityError)
    assert (first, last, await writer.write_batch([build_row(72)])) == (1, 1, 1)
    assert list_stored_ids(installation) == ["D-0000", "D-0071", "D-0072"]


async def test_unwritable_database_raises_unavailable_then_recovers(
    installation, writer, request, monkeypatch
):
    await writer.write_batch([build_row(0)])
    if installation.context.database.is_sqlite:
        monkeypatch.setattr(sqlite_connection, "STATEMENT_TIMEOUT_MILLISECONDS", 20)
        outage = lock_sqlite(installation)
    else:
        outage = make_read_only(request.getfixturevalue("postgres"), installation.database_url)
    with outage, pytest.raises(Unavailable) as raised:
        await writer.write_batch([build_row(1)])
    assert raised.value.code == "database_unavailable"
    assert await writer.write_batch([build_row(2)]) == 1
    assert list_stored_ids(installation) == ["D-0000", "D-0002"]


@pytest.mark.parametrize("installation", ["postgresql"], indirect=True)
async def test_dropped_connection_is_retried_without_duplicates(installation, writer):
    await writer.write_batch([build_row(0)])
    assert installation.execute_sql(
        """SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity
        WHERE datname = current_database() AND query LIKE 'INSERT INTO decisions%'"""
    ) == [(True,)]
    # Row 0 stands for one whose commit succeeded just before the connection dropped.
    assert await writer.write_batch([build_row(0), build_row(1)]) == 1
    assert list_stored_ids(installation) == ["D-0000", "D-0001"]


async def test_history_lists_distinct_recent_applications(writer):
    borrower_id = 'B "1" é'
    await writer.write_batch(
        [
            build_row(0, borrower_id=borrower_id, decided_at="2026-03-04T05:06:07.007Z"),
            build_row(1, borrower_id=borrower_id),
            build_row(2, borrower_id=borrower_id, application_id="A-1"),
            build_row(3, borrower_id=borrower_id, is_test=True),
            build_row(4, borrower_id=borrower_id),
            *(build_row(index, borrower_id="frequent") for index in range(5, MAX_HISTORY_COUNT + 20)),
        ]
    )
    histories, decided_applications = await writer.fetch_histories(
        [borrower_id, "frequent", "unknown"], DECIDED_AT, "consumer", ["A-1", "A-3", "unknown"]
    )
    assert len(histories.pop("frequent").recent_applications) == MAX_HISTORY_COUNT + 1
    assert histories == {borrower_id: BorrowerHistory(set(), {("consumer", "A-1"), ("consumer", "A-4")})}
    assert list(decided_applications) == ["A-1"]
    assert await writer.fetch_histories(["unknown"], DECIDED_AT, "car", ["A-1"]) == HistoryLookup({}, {})


async def test_resubmission_counts_only_inserted_rows(installation, writer):
    rows = [build_row(index, application_id="A-1", borrower_id=f"B-{index}") for index in range(3)]
    assert await writer.write_batch(rows, [Resubmission("consumer", "A-1", has_outcome=True)]) == 3
    assert installation.execute_sql("SELECT id FROM decisions WHERE NOT borrower_superseded") == [("D-0002",)]

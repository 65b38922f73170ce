"""`RequestBatcher` with a real executor and SQLite database."""

import asyncio
import json

import pytest

from app.errors import InvalidInput, Unavailable
from app.services.online_scoring import batcher as batcher_module
from app.services.online_scoring.batcher import RequestBatcher
from app.services.online_scoring.executor import DecisionExecutor
from app.services.online_scoring.metrics import ServerMetrics
from app.services.online_scoring.schemas import build_single_submission
from app.services.registry.live_products import LiveProductCache
from app.storage.decision_writer import sqlite as sqlite_connection
from app.storage.decision_writer.writer import MAX_BATCH_SIZE
from tests.support.event_loop import RUN_ON_UVLOOP, wait_until_async
from tests.support.outages import lock_sqlite

pytestmark = RUN_ON_UVLOOP


class RecordingExecutor(DecisionExecutor):
    def __init__(self, context, max_concurrent_batches):
        super().__init__(context, LiveProductCache(context), ServerMetrics())
        self.max_concurrent_batches = max_concurrent_batches
        self.batch_sizes = []

    async def decide(self, submissions):
        self.batch_sizes.append(len(submissions))
        return await super().decide(submissions)


@pytest.fixture
async def create_batcher(sqlite_deployment):
    batchers = []

    def create(max_queue=4096, max_concurrent_batches=1):
        executor = RecordingExecutor(sqlite_deployment.context, max_concurrent_batches)
        batchers.append(RequestBatcher(executor, ServerMetrics(), max_queue))
        return batchers[-1], executor.batch_sizes

    yield create
    for batcher in batchers:
        await batcher.close()


@pytest.fixture
def submissions(applicants):
    return [
        build_single_submission({"application": application, "application_id": f"A-{index}"}, "scorer", None)
        for index, application in enumerate(applicants)
    ]


def start_requests(batcher, submissions):
    """Send each submission as a separate request. The future holds a response or an error for each."""
    return asyncio.gather(*map(batcher.decide_one, submissions), return_exceptions=True)


def get_application_ids(responses):
    return [json.loads(response)["application_id"] for response in responses]


async def test_concurrent_requests_form_one_batch(create_batcher, submissions):
    batcher, batch_sizes = create_batcher()
    first, empty, last = await asyncio.gather(
        batcher.decide(submissions[:2]), batcher.decide([]), batcher.decide(submissions[2:5])
    )
    assert batch_sizes == [5]
    assert get_application_ids(first) == ["A-0", "A-1"]
    assert empty == []
    assert get_application_ids(last) == ["A-2", "A-3", "A-4"]


async def test_requests_during_commit_form_next_batch(create_batcher, submissions, sqlite_deployment):
    batcher, batch_sizes = create_batcher()
    results = []
    with lock_sqlite(sqlite_deployment):
        for submission in submissions[:6]:
            assert batcher.try_enqueue([submission], results.extend)
            await asyncio.sleep(0.01)
        assert (batch_sizes, results) == ([1], [])  # no response precedes its commit
    await wait_until_async(lambda: len(results) == 6)
    assert batch_sizes == [1, 5]
    assert sqlite_deployment.count_rows("decisions") == 6


@pytest.mark.parametrize(
    ("max_concurrent_batches", "request_count", "expected_sizes"),
    [(1, MAX_BATCH_SIZE + 20, [MAX_BATCH_SIZE, 20]), (2, 100, [50, 50]), (2, 32, [32])],
    ids=["size limit", "even split", "too small to split"],
)
async def test_batch_sizes(
    create_batcher, submissions, max_concurrent_batches, request_count, expected_sizes
):
    batcher, batch_sizes = create_batcher(max_concurrent_batches=max_concurrent_batches)
    responses = await start_requests(batcher, submissions[:request_count])
    assert batch_sizes == expected_sizes
    assert get_application_ids(responses) == [f"A-{index}" for index in range(request_count)]


async def test_full_queue_rejects_until_drained(create_batcher, submissions, sqlite_deployment):
    batcher, _ = create_batcher(max_queue=3)
    responses = await start_requests(batcher, submissions[:5])
    assert get_application_ids(responses[:3]) == ["A-0", "A-1", "A-2"]
    assert [error.code for error in responses[3:]] == ["overloaded"] * 2
    assert get_application_ids([await batcher.decide_one(submissions[5])]) == ["A-5"]
    assert sqlite_deployment.count_rows("decisions") == 4


async def test_timeout_fails_requests_once_then_recovers(
    create_batcher, submissions, sqlite_deployment, monkeypatch
):
    batcher, batch_sizes = create_batcher()
    await batcher.decide_one(submissions[0])
    results = []
    with lock_sqlite(sqlite_deployment), monkeypatch.context() as patch:
        patch.setattr(batcher_module, "DATABASE_TIMEOUT_SECONDS", 0.05)
        batcher.try_enqueue(submissions[1:2], results.append)
        await asyncio.sleep(0)  # the batch starts, so the next request stays queued
        batcher.try_enqueue(submissions[2:3], results.append)
        await wait_until_async(lambda: results)
        assert [error.code for error in results] == ["database_unavailable"] * 2
        assert batcher.is_failing
        with pytest.raises(Unavailable) as raised:
            await batcher.decide_one(submissions[3])
        assert raised.value.code == "database_unavailable"
    await wait_until_async(lambda: not batcher.is_failing)
    assert get_application_ids([await batcher.decide_one(submissions[4])]) == ["A-4"]
    assert (len(results), batch_sizes) == (2, [1, 1, 1])


async def test_failed_commit_fails_queued_requests(
    create_batcher, submissions, sqlite_deployment, monkeypatch
):
    batcher, batch_sizes = create_batcher()
    with lock_sqlite(sqlite_deployment), monkeypatch.context() as patch:
        patch.setattr(sqlite_connection, "STATEMENT_TIMEOUT_MILLISECONDS", 20)
        errors = await start_requests(batcher, submissions[: MAX_BATCH_SIZE + 1])
    assert {error.code for error in errors} == {"database_unavailable"}
    assert (batch_sizes, batcher.is_failing) == ([MAX_BATCH_SIZE], True)
    assert sqlite_deployment.count_rows("decisions") == 0
    await batcher.decide_one(submissions[0])
    assert not batcher.is_failing


async def test_invalid_application_fails_alone(create_batcher, submissions):
    batcher, batch_sizes = create_batcher()
    invalid_submission = build_single_submission({"application": {}}, "scorer", None)
    first, error, last = await start_requests(batcher, [submissions[0], invalid_submission, submissions[1]])
    assert isinstance(error, InvalidInput)
    assert (get_application_ids([first, last]), batch_sizes) == (["A-0", "A-1"], [3])


async def test_unexpected_error_fails_only_its_request(
    create_batcher, submissions, sqlite_deployment, capsys
):
    sqlite_deployment.execute_sql(
        """CREATE TRIGGER reject_row BEFORE INSERT ON decisions WHEN NEW.application_id = 'A-1'
        BEGIN SELECT RAISE(ABORT, 'confidential value'); END"""
    )
    batcher, batch_sizes = create_batcher()
    first, error, last = await start_requests(batcher, submissions[:3])
    assert (error.code, get_application_ids([first, last])) == ("internal_error", ["A-0", "A-2"])
    assert (batch_sizes, batcher.is_failing) == ([3, 1, 1, 1], False)
    assert sqlite_deployment.count_rows("decisions") == 2
    log = capsys.readouterr().err
    assert "decision_failed" in log
    assert "confidential" not in log + error.message


async def test_cancelled_request_leaves_batch_intact(create_batcher, submissions):
    batcher, batch_sizes = create_batcher()
    cancelled, remaining = (asyncio.create_task(batcher.decide_one(item)) for item in submissions[:2])
    await asyncio.sleep(0)  # both requests are queued
    assert cancelled.cancel()
    assert (get_application_ids([await remaining]), batch_sizes) == (["A-1"], [2])


async def test_close_waits_for_running_batch(create_batcher, submissions, sqlite_deployment):
    batcher, _ = create_batcher()
    results = []
    batcher.try_enqueue(submissions[:3], results.extend)
    await batcher.close()
    assert len(results) == sqlite_deployment.count_rows("decisions") == 3

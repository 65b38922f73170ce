"""Borrower history follows each application's standing decision."""

from uuid import uuid4

import pytest
from sqlalchemy import select

from app.simulation.portfolio import SPEC, loans_csv
from app.storage.decisions import decisions
from app.storage.standing_decisions import STANDING_ID
from tests.support.fixtures import PRODUCT, train_on_csv


@pytest.fixture
def ids():
    """Borrower and application ids that no other test of the shared server uses."""
    return [uuid4().hex for _ in range(4)]


@pytest.fixture(params=["separate requests", "one batch"])
def decide(request, server, applicants):
    """Decide each envelope in order, check its replay, and return its (defaults, recent applications)."""

    def decide_envelopes(*envelopes):
        requests = [{"application": applicants[0], **envelope} for envelope in envelopes]
        batches = [requests] if request.param == "one batch" else [[item] for item in requests]
        return [get_history(server, result) for batch in batches for result in server.score_batch(batch)]

    return decide_envelopes


def get_history(server, result):
    analyst, path = server.get_client("analyst"), f"/decisions/{result['decision_id']}"
    assert analyst.post(f"{path}/replay").json()["matches"]
    history = analyst.get(path).json()["history"]
    return history and tuple(history.values())


def record_default(server, application_id):
    body = {"product": PRODUCT, "outcomes": [{"application_id": application_id, "bad": True}]}
    assert server.get_client("analyst").post("/outcomes", json=body).json()["recorded"] == 1


def test_corrected_borrower_takes_application_and_default(server, decide, ids):
    first, second, loan, _ = ids
    probes = [{"borrower_id": borrower_id, "test": True} for borrower_id in (first, second)]
    decide({"borrower_id": first, "application_id": loan})
    record_default(server, loan)
    assert decide(*probes) == [(1, 1), (0, 0)]
    assert decide({"borrower_id": second, "application_id": loan}, *probes) == [(0, 0), (0, 0), (1, 1)]
    assert decide(*probes) == [(0, 0), (1, 1)]


def test_correction_before_outcome_moves_application(server, decide, ids):
    first, second, loan, _ = ids
    decide(*({"borrower_id": borrower_id, "application_id": loan} for borrower_id in (first, second)))
    record_default(server, loan)
    assert decide({"borrower_id": first}, {"borrower_id": second}) == [(0, 0), (1, 1)]


def test_rescoring_omits_own_default_and_keeps_borrower(server, decide, ids):
    borrower, other, loan, _ = ids
    decide({"borrower_id": borrower, "application_id": loan})
    record_default(server, loan)
    assert decide(
        {"borrower_id": borrower, "application_id": loan},
        {"application_id": loan},
        {"borrower_id": other, "application_id": loan, "test": True},
    ) == [(0, 0), None, (0, 0)]
    assert decide({"borrower_id": borrower}, {"borrower_id": other}) == [(1, 1), (0, 0)]


def test_same_id_in_another_product_is_another_application(sqlite_deployment, applicants):
    train_on_csv(sqlite_deployment, loans_csv(1500, seed=1), product="car", spec=SPEC)
    server = sqlite_deployment.start_server("--no-worker")
    envelope = {"application": applicants[0], "borrower_id": "B-1"}
    keys = [(PRODUCT, "1001"), ("car", "1001"), (PRODUCT, "1002"), ("car", "1001")]
    results = [
        server.score(**envelope, product=product, application_id=application_id).json()
        for product, application_id in keys
    ]
    assert [get_history(server, result) for result in results] == [(0, 0), (0, 1), (0, 2), (0, 2)]


def test_latest_real_decision_stands(server, shared_deployment, applicants, ids):
    envelopes = [{"borrower_id": ids[1]}, {"borrower_id": ids[2]}, {}, {"test": True}]
    decision_ids = [
        server.score(applicants[0], application_id=ids[0], **envelope).json()["decision_id"]
        for envelope in envelopes
    ]
    with shared_deployment.context.database.read() as connection:
        query = select(decisions.c.id, STANDING_ID).where(decisions.c.application_id == ids[0])
        assert dict(connection.execute(query).all()) == dict.fromkeys(decision_ids, decision_ids[2])

"""The free `metadata` of a scoring request."""

import json
import uuid

import pytest

from app.services.online_scoring.schemas import MAX_METADATA_BYTES

METADATA = {"branch": "Łódź", "trace": {"ids": [1, 2**70, None], "path": "a\\b"}, "income": 0}


def get_logged_decision(server, response):
    return server.get_client("scorer").get(f"/decisions/{response['decision_id']}").json()


def test_metadata_is_stored_and_not_scored(server, applicants):
    envelopes = [{}, {"metadata": METADATA}, {"metadata": {}}, {"metadata": None}]
    responses = [server.score(applicants[0], **envelope).json() for envelope in envelopes]
    responses += server.score_batch([{"application": applicants[0], **envelope} for envelope in envelopes])
    assert len({response["pd"] for response in responses}) == 1
    stored = [get_logged_decision(server, response).get("metadata", "absent") for response in responses]
    assert stored == ["absent", METADATA, {}, "absent"] * 2


def test_retry_with_other_metadata_is_refused(server, applicants):
    key = uuid.uuid4().hex
    first = server.score(applicants[0], key, metadata=METADATA).json()
    assert server.score(applicants[0], key, metadata=dict(reversed(METADATA.items()))).json() == first
    for envelope in ({}, {"metadata": {}}, {"metadata": METADATA | {"branch": "Kraków"}}):
        assert server.score(applicants[0], key, **envelope).json()["code"] == "idempotency_key_reused"


def test_metadata_size_limit_is_exact(server, applicants):
    padding = "x" * (MAX_METADATA_BYTES - len('{"a":""}'))
    assert server.score(applicants[0], metadata={"a": padding}).status_code == 200
    assert server.score(applicants[0], metadata={"a": padding + "x"}).status_code == 422


@pytest.mark.parametrize(
    "text",
    [
        "[]",
        '"a"',
        '{"a": NaN}',
        '{"a": [1e999]}',
        r'{"a": "\u0000"}',
        r'{"\ud800": 1}',
        '{"a":' * 17 + "1" + "}" * 17,
    ],
)
def test_unstorable_metadata_is_refused(server, applicants, text):
    body = f'{{"application": {json.dumps(applicants[0])}, "metadata": {text}}}'
    response = server.get_client("scorer").post(
        "/score", content=body, headers={"Content-Type": "application/json"}
    )
    assert response.status_code == 422
    assert [error["field"] for error in response.json()["errors"]] == ["metadata"]

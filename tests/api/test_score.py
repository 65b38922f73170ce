import json
import math
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import TypeAdapter

from app.api.schemas import BatchScoreResponse
from app.services.auth.api_keys import create_key, rotate_key
from tests.support.fixtures import PRODUCT

RESULT_KEYS = ("decision", "score", "pd", "reasons", "warnings")


def get_result(response):
    return {name: response[name] for name in RESULT_KEYS}


def generate_unique_id():
    return uuid.uuid4().hex


def test_score_response_has_documented_fields_and_is_logged(server, applicants):
    response = (
        server.score(applicants[0], application_id="A-1", borrower_id=generate_unique_id())
        .raise_for_status()
        .json()
    )
    assert list(response) == [
        *("decision_id", "application_id", "product", "decision", "score", "pd", "cutoff"),
        *("reasons", "warnings", "model", "policy_version", "decided_at"),
    ]
    assert (response["product"], response["cutoff"], response["model"]) == (
        PRODUCT,
        534,
        {"version": 1, "family": "logit"},
    )
    logged = server.get_client("scorer").get(f"/decisions/{response['decision_id']}").json()
    assert {name: logged[name] for name in response} == response
    assert (logged["application"], logged["caller"]) == (applicants[0], "scorer")


def test_responses_match_response_model(server, applicants):
    """The routes return prebuilt bytes, which FastAPI does not validate."""
    applications = [*applicants[:100], applicants[0] | {"housing": "houseboat", "disposable_income": 1e9}, {}]
    results = server.score_batch([{"application": application} for application in applications])
    body = {"results": [server.score(applicants[0]).json(), *results]}
    assert TypeAdapter(BatchScoreResponse).validate_python(body, strict=True) == body


def test_score_pd_decision_and_reasons_agree(server, applicants):
    responses = server.score_batch([{"application": application} for application in applicants])
    for response in responses:
        assert (
            abs(600 + 20 * math.log2((1 - response["pd"]) / response["pd"] / 50) - response["score"]) <= 0.501
        )
        assert response["application_id"] == response["decision_id"]
        assert (response["decision"] == "reject") == (response["score"] < 534)
        points = [reason["points"] for reason in response["reasons"] if reason["points"]]
        assert (1 <= len(response["reasons"]) <= 4) == (response["decision"] != "approve")
        assert points == sorted(points, reverse=True)
    scores_by_pd = [
        response["score"]
        for response in sorted(responses, key=lambda response: (response["pd"], -response["score"]))
    ]
    assert scores_by_pd == sorted(scores_by_pd, reverse=True)
    assert {"approve", "reject"} <= {response["decision"] for response in responses}


def test_score_ignores_key_order_case_and_whitespace(server, applicants):
    for application in applicants[:10]:
        reformatted = {
            f" {name.upper()} ": "" if value is None else f" {str(value).upper()} "
            for name, value in reversed(application.items())
        }
        assert get_result(server.score(reformatted).json()) == get_result(server.score(application).json())


def test_absent_null_and_empty_are_missing(server, applicants):
    schema = server.get_client().get(f"/products/{PRODUCT}/schema").json()
    assert "disposable_income" not in schema["required"]
    absent = {name: value for name, value in applicants[0].items() if name != "disposable_income"}
    results = [
        get_result(server.score(absent | override).json())
        for override in ({}, *({"disposable_income": value} for value in (None, "")))
    ]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    ("value_json", "expected_field"),
    [
        ('"abc"', "loan_amount"),
        ("true", "loan_amount"),
        ("NaN", "loan_amount"),
        ("1e999", "loan_amount"),
        ("1" + "0" * 400, "loan_amount"),
        (str(2**64), "loan_amount"),
        (f'5000, "loan_id": {-(2**64)}', "loan_id"),
        ("9" * 5000, "body"),
        ("null", "loan_amount"),
        ("[1]", "loan_amount"),
        ('5000, "LOAN_AMOUNT": 1', "loan_amount"),
        ('5000, "loan_amont": 1', "loan_amont"),
        ('5000, "loan_id": "a\\u0000b"', "loan_id"),
        ('5000, "loan_id": "\\ud800"', "loan_id"),
        ('5000, "loan_id": {"a": 1}', "loan_id"),
        ("5000,,", "body"),
        ("[" * 50_000, "body"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_value_names_field_and_stores_nothing(
    shared_deployment, server, applicants, value_json, expected_field
):
    body = json.dumps({"application": applicants[0] | {"loan_amount": "HERE"}}).replace('"HERE"', value_json)
    initial_count = shared_deployment.count_rows("decisions")
    response = server.get_client("scorer").post("/score", content=body)
    assert (response.status_code, response.headers["content-type"]) == (422, "application/problem+json")
    assert [error["field"] for error in response.json()["errors"]] == [expected_field]
    assert shared_deployment.count_rows("decisions") == initial_count


def test_unknown_field_suggests_nearest_name(server, applicants):
    assert "'loan_amount'" in server.score(applicants[0] | {"loan_amont": 1}).json()["detail"]


@pytest.mark.parametrize(
    ("envelope", "expected_status"),
    [
        ({"product": "mortgage"}, 404),
        ({"product": "../x"}, 422),
        ({"borrower_id": "a\0"}, 422),
        ({"application_id": "x" * 201}, 422),
        ({"application_id": 10**4000}, 422),
        ({"test": "perhaps"}, 422),
        ({"borower_id": "C-1"}, 422),
        ({"product": PRODUCT.upper(), "application_id": 1042}, 200),
    ],
)
def test_envelope_is_validated(server, applicants, envelope, expected_status):
    assert server.score(applicants[0], **envelope).status_code == expected_status


def test_unseen_category_scores_as_riskiest_level(server):
    schema = server.get_client().get(f"/products/{PRODUCT}/schema").json()
    example, levels = schema["examples"][0], schema["properties"]["housing"]["examples"]
    unseen = server.score(example | {"housing": "houseboat"}).json()
    assert unseen["score"] == min(
        server.score(example | {"housing": level}).json()["score"] for level in levels
    )
    assert unseen["warnings"] == [{"field": "housing", "code": "unseen_category"}]


def test_implausible_number_is_never_approved(server, applicants):
    responses = server.score_batch(
        [{"application": application | {"disposable_income": 1e9}} for application in applicants[:50]]
    )
    assert {response["decision"] for response in responses} <= {"refer", "reject"}
    referred = next(response for response in responses if response["decision"] == "refer")
    assert {"field": "disposable_income", "code": "out_of_range"} in referred["warnings"]
    assert [(reason["code"], reason["field"]) for reason in referred["reasons"]] == [
        ("out_of_range", "disposable_income")
    ]


def test_batch_keeps_order_with_per_item_errors(shared_deployment, server, applicants):
    requests = [
        {"application": application, "application_id": f"B-{index}"}
        for index, application in enumerate(applicants)
    ]
    requests[1], requests[300] = {"application": {}}, "nonsense"
    initial_count = shared_deployment.count_rows("decisions")
    results = server.score_batch(requests)
    assert [index for index, result in enumerate(results) if "error" in result] == [1, 300]
    assert all(
        result.get("application_id", f"B-{index}") == f"B-{index}" for index, result in enumerate(results)
    )
    assert shared_deployment.count_rows("decisions") == initial_count + len(requests) - 2
    assert get_result(results[2]) == get_result(server.score(applicants[2]).json())


@pytest.mark.parametrize(
    "value",
    [b"NaN", b"1e999", b'"\\ud800"', b"[" * 2000 + b"]" * 2000],
    ids=["nan", "huge", "surrogate", "deep"],
)
def test_batch_nonstandard_json_fails_only_its_item(server, applicants, value):
    requests = [
        {"application": application} for application in (applicants[0] | {"loan_amount": "?"}, applicants[1])
    ]
    body = json.dumps({"requests": requests}).encode().replace(b'"?"', value)
    invalid_result, valid_result = (
        server.get_client().post("/score/batch", content=body).raise_for_status().json()["results"]
    )
    assert [error["field"] for error in invalid_result["error"]["errors"]] == ["loan_amount"]
    assert get_result(valid_result) == get_result(server.score(applicants[1]).json())


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (b'{"requests": [{}', "body"),
        (b'{"requests": {}}', "requests"),
        (b'{"requests": [], "more": []}', "more"),
    ],
)
def test_malformed_batch_is_rejected(server, body, field):
    response = server.get_client().post("/score/batch", content=body)
    assert (response.status_code, response.json()["errors"][0]["field"]) == (422, field)


def test_idempotency_key_creates_one_decision(shared_deployment, server, applicants):
    key, initial_count = generate_unique_id(), shared_deployment.count_rows("decisions")
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(lambda _: server.score(applicants[0], key).raise_for_status().content, range(16))
        )
    batch_results = server.score_batch(
        [{"application": dict(reversed(applicants[0].items())), "idempotency_key": key}] * 2
    )
    assert len(set(responses)) == 1
    assert batch_results == [json.loads(responses[0])] * 2
    assert shared_deployment.count_rows("decisions") == initial_count + 1


def test_integer_ids_above_64_bits_are_exact(server, applicants):
    key, large_id = generate_unique_id(), 2**64 + 1
    first, retry = (
        server.score(applicants[0], key, application_id=large_id, borrower_id=large_id).json()
        for _ in range(2)
    )
    assert first["application_id"] == str(large_id)
    assert retry == first


@pytest.mark.parametrize("value", [0.1 + 0.2, 1e16, 5e-324, -0.0, 10**18, 'é "\\ \u2028 \U0001f600'])
def test_stored_value_round_trips_and_retry_matches(server, applicants, value):
    key, application = generate_unique_id(), applicants[0] | {"loan_id": value}
    first, retry = (server.score(application, key).raise_for_status() for _ in range(2))
    assert retry.content == first.content
    logged = server.get_client().get(f"/decisions/{first.json()['decision_id']}").json()
    assert repr(logged["application"]["loan_id"]) == repr(value)


def test_reused_key_fails_only_its_item(server, applicants):
    key = generate_unique_id()
    requests = [{"application": application, "idempotency_key": key} for application in applicants[:2]]
    first, reused, unkeyed = server.score_batch([*requests, {"application": applicants[2]}])
    assert reused["error"]["code"] == "idempotency_key_reused"
    for response in (first, unkeyed):
        assert server.get_client().get(f"/decisions/{response['decision_id']}").status_code == 200
    assert server.score(applicants[0], key, borrower_id="other").status_code == 422


def test_idempotency_scope_is_key_name(shared_deployment, server, applicants):
    def score_with_secret(secret):
        headers = {"Authorization": f"Bearer {secret}", "Idempotency-Key": key}
        return (
            server.get_client(None)
            .post("/score", json={"application": applicants[0]}, headers=headers)
            .json()
        )

    key = name = generate_unique_id()
    first = score_with_secret(create_key(shared_deployment.context, name, "scorer", "test"))
    assert score_with_secret(rotate_key(shared_deployment.context, name, "test")) == first
    assert score_with_secret(shared_deployment.keys["scorer"])["decision_id"] != first["decision_id"]


def test_concurrent_applications_count_each_other(server, applicants):
    def get_recent_count(response):
        return (
            server.get_client()
            .get(f"/decisions/{response['decision_id']}")
            .json()["history"]["recent_applications"]
        )

    borrower_id = generate_unique_id()
    with ThreadPoolExecutor(8) as pool:
        responses = list(
            pool.map(
                lambda application: server.score(application, borrower_id=borrower_id).json(), applicants[:8]
            )
        )
    assert sorted(map(get_recent_count, responses)) == list(range(8))


def test_batch_applications_count_each_other_across_slices(shared_deployment, server, applicants):
    prefix = generate_unique_id()
    server.score_batch(
        [
            {"application": application, "borrower_id": f"{prefix}-{index % 50}"}
            for index, application in enumerate(applicants)
        ]
    )
    rows = shared_deployment.execute_sql(
        "SELECT borrower_id, recent_applications FROM decisions WHERE borrower_id LIKE :prefix",
        prefix=f"{prefix}%",
    )
    assert sorted(map(tuple, rows)) == sorted(
        (f"{prefix}-{index % 50}", index // 50) for index in range(len(applicants))
    )


def test_batch_duplicate_keys_create_one_decision_each(shared_deployment, server, applicants):
    prefix = generate_unique_id()
    initial_count = shared_deployment.count_rows("decisions")
    rng = random.Random(0)
    applicant_indices = [rng.randrange(150) for _ in range(500)]
    requests = [
        {"application": applicants[index], "idempotency_key": f"{prefix}-{index}" if index % 5 else None}
        for index in applicant_indices
    ]
    decision_ids = [response["decision_id"] for response in server.score_batch(requests)]
    keyed_decisions = {
        (index, decision_id)
        for index, decision_id in zip(applicant_indices, decision_ids, strict=True)
        if index % 5
    }
    assert len(keyed_decisions) == len({index for index in applicant_indices if index % 5})
    assert (
        shared_deployment.count_rows("decisions") - initial_count
        == len(set(decision_ids))
        == len(keyed_decisions) + sum(index % 5 == 0 for index in applicant_indices)
    )


def test_recent_applications_exclude_tests_retries_and_rescoring(server, applicants):
    base_request = {"application": applicants[0], "borrower_id": generate_unique_id()}
    key = generate_unique_id()
    server.score_batch([base_request | {"idempotency_key": key}])
    retry = base_request | {"idempotency_key": key}
    duplicate = base_request | {"idempotency_key": generate_unique_id()}
    with_application_id = base_request | {"application_id": "same"}
    responses = server.score_batch(
        [
            retry,
            base_request | {"test": True},
            duplicate,
            duplicate,
            with_application_id,
            with_application_id,
            base_request,
        ]
    )
    logged = [
        server.get_client().get(f"/decisions/{response['decision_id']}").json() for response in responses
    ]
    assert [decision["history"]["recent_applications"] for decision in logged] == [0, 1, 1, 1, 2, 2, 3]


def test_openapi_examples_succeed_and_docs_are_offline(server):
    anonymous_client = server.get_client(None)
    for path, operation in server.get_client("scorer").get("/openapi.json").json()["paths"].items():
        if path.startswith("/score"):
            example = operation["post"]["requestBody"]["content"]["application/json"]["example"]
            assert (
                '"decision_id"'
                in server.get_client("scorer").post(path, json=example).raise_for_status().text
            )
            assert operation["post"]["security"] == [{"key": []}]
    page = anonymous_client.get("/docs").raise_for_status().text
    assert "http://" not in page
    assert "https://" not in page

"""The OpenAPI document, and a client generated from it by openapi-python-client."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fixtures import PRODUCT
from tests.support.outages import simulate_full_disk

PACKAGE_NAME = "generated_lendscore_client"
PROBLEM_CONTENT = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}


@pytest.fixture(scope="module")
def api_server(create_deployment):
    with create_deployment("sqlite") as deployment:
        server = deployment.start_server("--no-worker")
        server.admin_key = deployment.keys["admin"]
        yield server


@pytest.fixture(scope="module")
def document(api_server):
    return api_server.get_client(None).get("/openapi.json").raise_for_status().json()


@pytest.fixture(scope="module")
def generator_result(api_server, tmp_path_factory):
    """Generate the client from the running server, and make it importable."""
    output_directory, binary_directory = tmp_path_factory.mktemp("client"), Path(sys.executable).parent
    command = [binary_directory / "openapi-python-client", "generate", "--meta", "none", "--fail-on-warning"]
    command += ["--url", f"{api_server.url}/openapi.json", "--output-path", output_directory / PACKAGE_NAME]
    # The generator warns unless it finds ruff on PATH.
    environment = os.environ | {"PATH": f"{binary_directory}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(output_directory)
        yield result


def import_generated(module_name):
    return importlib.import_module(f"{PACKAGE_NAME}.{module_name}")


@pytest.fixture
def client(api_server, generator_result):
    client_class = import_generated("client").AuthenticatedClient
    with client_class(api_server.url, api_server.admin_key, raise_on_unexpected_status=True) as client:
        yield client


def iter_responses(document):
    """Yield (route, responses by status) for every operation."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield f"{method.upper()} {path}", operation["responses"]


def find_untyped_objects(schema, location, components, visited_names):
    """Yield the location of each schema under `schema` that declares no type, properties or value type."""
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        # JsonValue marks values that are free-form by design, such as the fields of an application.
        if name != "JsonValue" and name not in visited_names:
            visited_names.add(name)
            yield from find_untyped_objects(components[name], name, components, visited_names)
        return
    children = {f"{location}.{name}": child for name, child in schema.get("properties", {}).items()}
    for keyword in ("items", "additionalProperties"):
        if isinstance(schema.get(keyword), dict):
            children[f"{location}.{keyword}"] = schema[keyword]
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children |= {f"{location}[{index}]": child for index, child in enumerate(schema.get(keyword, ()))}
    if not children and schema.get("type", "object") == "object" and not {"enum", "const"} & schema.keys():
        yield location
    for child_location, child in children.items():
        yield from find_untyped_objects(child, child_location, components, visited_names)


def test_no_response_is_untyped(document):
    components, visited_names = document["components"]["schemas"], set()
    untyped_locations = [
        location
        for route, responses in iter_responses(document)
        for response in responses.values()
        for content in response.get("content", {}).values()
        for location in find_untyped_objects(content.get("schema", {}), route, components, visited_names)
    ]
    assert untyped_locations == []


def test_every_operation_declares_problem_responses(document):
    for route, responses in iter_responses(document):
        error_contents = {
            status: response["content"] for status, response in responses.items() if status >= "4"
        }
        assert error_contents == dict.fromkeys(("4XX", "500", "503"), PROBLEM_CONTENT), route


def test_client_generates_without_warnings(generator_result):
    assert generator_result.returncode == 0, generator_result.stdout
    assert "warning" not in generator_result.stdout.lower()


def score_application(client, application, **envelope):
    operation = import_generated("api.scoring.score_score_post")
    body = operation.ScoreScorePostScoreRequest.from_dict({"application": application, **envelope})
    return operation.sync_detailed(client=client, body=body)


def test_client_scores_records_outcome_and_reads_monitoring(client, applicants):
    decision = score_application(client, applicants[0], application_id="A-1").parsed
    assert (decision.application_id, decision.product, decision.model.family) == ("A-1", PRODUCT, "logit")
    assert 0 < decision.pd < 1

    operation = import_generated("api.outcomes.record_outcomes_post")
    outcomes = [{"application_id": "A-1", "bad": True}, {"application_id": "A-2", "bad": False}]
    body = operation.RecordOutcomesPostJsonOutcomeList.from_dict({"outcomes": outcomes})
    result = operation.sync(client=client, body=body)
    assert (result.recorded, result.unknown) == (1, ["A-2"])

    operation = import_generated("api.monitoring.monitoring_products_product_monitoring_get")
    report = operation.sync(PRODUCT, client=client)
    assert (report.product, report.decisions) == (PRODUCT, 1)


def test_client_parses_422_as_problem(client, applicants):
    response = score_application(client, applicants[0] | {"loan_amount": "text"})
    assert response.status_code == 422
    assert [error.field for error in response.parsed.errors] == ["loan_amount"]


def test_client_parses_503_as_problem(api_server, client, applicants):
    with simulate_full_disk(api_server.process):
        response = score_application(client, applicants[0], test=True)
    assert isinstance(response.parsed, import_generated("models").Problem)
    assert (response.status_code, response.parsed.code) == (503, "database_unavailable")

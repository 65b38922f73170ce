import gzip
import json
import resource
import socket
from contextlib import suppress

import psutil
import pytest

from app.http.body_limits import MAX_BATCH_BODY_BYTES, MAX_BODY_BYTES, MAX_UPLOAD_BYTES
from app.intake.formats.limits import MAX_COLUMNS
from app.server.protocol import MAX_HEADER_BYTES
from app.services.auth.rate_limiter import MAX_FAILURES
from app.services.online_scoring.batch_requests import MAX_BATCH_REQUESTS
from app.services.outcomes.schemas import MAX_OUTCOMES_PER_REQUEST
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.fixtures import PRODUCT
from tests.support.fuzzing import fuzz_server

MEMORY_LIMIT_BYTES = 1500 << 20
PRODUCT_ADMIN_PATH = f"/admin/products/{PRODUCT}"


@pytest.fixture(scope="module")
def postgresql_deployment(create_deployment):
    """PostgreSQL rejects text and numbers that SQLite accepts."""
    with create_deployment("postgresql") as deployment:
        yield deployment


@pytest.fixture(scope="module")
def limited_server(postgresql_deployment):
    """A server with memory and CPU limits, which a runaway request would exceed."""
    server = postgresql_deployment.start_server("--no-worker")
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.prlimit(server.process.pid, resource.RLIMIT_CPU, (60, 60))
    return server


def send_raw_request(server, head, chunks=()):
    """Send `head` and `chunks` until the server stops reading, and return the start of the response."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=60) as connection:
        with suppress(ConnectionError):
            connection.sendall(head.encode())
            for chunk in chunks:
                connection.sendall(chunk)
        try:
            return connection.recv(1000)
        except ConnectionError:
            return b""


def build_request_head(postgresql_deployment, path, *headers):
    lines = [
        f"POST {path} HTTP/1.1",
        "Host: a",
        f"Authorization: Bearer {postgresql_deployment.keys['admin']}",
        *headers,
    ]
    return "\r\n".join([*lines, "", ""])


@pytest.mark.parametrize(
    ("path", "limit"),
    [
        ("/score", MAX_BODY_BYTES),
        ("/score/batch", MAX_BATCH_BODY_BYTES),
        ("/admin/retrain", MAX_UPLOAD_BYTES),
    ],
)
def test_oversized_content_length_is_rejected_before_body(postgresql_deployment, limited_server, path, limit):
    assert send_raw_request(
        limited_server, build_request_head(postgresql_deployment, path, f"Content-Length: {limit + 1}")
    ).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("path", ["/score", "/score/batch", f"{PRODUCT_ADMIN_PATH}/rollback"])
def test_oversized_chunked_body_is_rejected(limited_server, path):
    response = limited_server.get_client().post(
        path, content=(b" " * MAX_BODY_BYTES for _ in range(MAX_BATCH_BODY_BYTES // MAX_BODY_BYTES + 1))
    )
    assert (response.status_code, response.json()["code"]) == (413, "too_large")


@pytest.mark.parametrize("prefix", ["GET /", "GET /healthz HTTP/1.1\r\nX-Long: "])
def test_unbounded_header_closes_connection(limited_server, prefix):
    chunks = (b"a" * MAX_HEADER_BYTES for _ in range(2000))
    response = send_raw_request(limited_server, prefix, chunks)
    assert response == b"" or response.startswith(b"HTTP/1.1 400")
    assert next(chunks, None), "the server read the entire header"


@pytest.mark.parametrize("depth", [3, 300, 100_000])
def test_nested_json_is_rejected(limited_server, applicants, depth):
    nested = "[" * depth + "]" * depth
    request = json.dumps({"application": applicants[0] | {"gender": "?"}}).replace('"?"', nested)
    for method, path, body in (
        ("POST", "/score", request),
        ("POST", "/outcomes", f'{{"product": "{PRODUCT}", "outcomes": {nested}}}'),
        ("POST", f"{PRODUCT_ADMIN_PATH}/rollback", f'{{"version": {nested}}}'),
        ("PUT", f"{PRODUCT_ADMIN_PATH}/policy", f"rules = {nested}"),
    ):
        response = limited_server.get_client().request(
            method, path, content=body, headers={"Content-Type": "application/json"}
        )
        assert response.status_code in (400, 422), path


def test_oversized_list_is_rejected_and_stores_nothing(postgresql_deployment, limited_server):
    initial_count = postgresql_deployment.count_rows("decisions")
    largest_body = b'{"requests": [%b{}]}' % (b"{}," * (MAX_BATCH_BODY_BYTES // 3 - 10))
    for path, body in (
        ("/score/batch", json.dumps({"requests": [{}] * (MAX_BATCH_REQUESTS + 1)})),
        ("/score/batch", largest_body),
        ("/outcomes", json.dumps({"product": PRODUCT, "outcomes": [{}] * (MAX_OUTCOMES_PER_REQUEST + 1)})),
    ):
        response = limited_server.get_client().post(
            path, content=body, headers={"Content-Type": "application/json"}
        )
        assert response.status_code in (413, 422), response.text
    assert postgresql_deployment.count_rows("decisions") == initial_count
    assert psutil.Process(limited_server.process.pid).memory_info().rss < 400 << 20


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (gzip.compress(b"loan_amount,bad\n" + b"%b,0\n" % (b"0" * 9999) * 6000), "unpacks to"),
        (b"\n".join([b",".join(b"c%d" % n for n in range(MAX_COLUMNS + 1))] * 3), "columns"),
    ],
    ids=["compressed", "wide"],
)
def test_oversized_file_is_rejected(limited_server, content, cause):
    response = limited_server.get_client().post(
        f"{PRODUCT_ADMIN_PATH}/backtest", data={"version": 2}, files={"file": ("a.csv", content)}
    )
    assert response.status_code == 413
    assert cause in response.json()["detail"]


def test_nul_or_huge_number_in_url_is_4xx(limited_server):
    huge_number = 10**30
    for path in (
        *("/decisions/%00", "/decisions?borrower_id=%00", "/decisions?cursor=%00", "/admin/jobs/%00"),
        *("/admin/jobs?product=%00", "/admin/audit?product=%00", "/products/%00/schema"),
        *("/products/%00/monitoring", f"/products/{PRODUCT}/monitoring?version={huge_number}"),
        *(
            f"{PRODUCT_ADMIN_PATH}/policy?version={huge_number}",
            f"{PRODUCT_ADMIN_PATH}/models/{huge_number}/report",
            f"{PRODUCT_ADMIN_PATH}/models/{huge_number}/shadow",
        ),
    ):
        assert 400 <= limited_server.get_client().get(path).status_code < 500, path


def test_product_and_file_names_stay_inside_directory(create_deployment):
    with create_deployment("sqlite", trained=False) as deployment:
        server, loans = deployment.start_server(), loans_csv(400, seed=1)
        for product in ("../outside", "/outside", "..", "a/b", "a\\b", "a\0"):
            form = {"product": product, "spec": SPEC}
            response = server.get_client().post("/admin/retrain", data=form, files={"file": ("a.csv", loans)})
            assert (response.status_code, response.json()["errors"][0]["field"]) == (422, "product")
        form = {"product": "inside", "spec": SPEC, "model": "logit"}
        job = server.get_client().post("/admin/retrain", data=form, files={"file": ("../outside.csv", loans)})
        assert server.wait_for_job(job.json()["job_id"])["status"] == "succeeded"
        assert [path.name for path in (deployment.directory / "models").iterdir()] == ["inside"]
        assert not list(deployment.directory.parent.glob("outside*")) + list(
            deployment.directory.glob("outside*")
        )


def test_key_guessing_is_limited_without_blocking_valid_keys(postgresql_deployment, limited_server):
    def get_status(key, address="127.0.0.2"):
        headers = {"Authorization": f"Bearer {key}", "X-Forwarded-For": address}
        return limited_server.get_client(None).get("/products", headers=headers).status_code

    assert [get_status(f"ls_{guess}") for guess in range(MAX_FAILURES + 1)] == [401] * MAX_FAILURES + [429]
    assert get_status(postgresql_deployment.keys["scorer"]) == 200
    assert get_status("ls_0", "127.0.0.3") == 401


def test_fuzzed_requests_get_only_documented_responses(postgresql_deployment, limited_server):
    assert fuzz_server(postgresql_deployment, limited_server, examples=6) > 60

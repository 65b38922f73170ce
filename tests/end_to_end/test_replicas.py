import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from app.services.auth.api_keys import create_key, revoke_key
from app.services.auth.key_cache import CACHE_TTL_SECONDS
from tests.support.deployment import Installation, wait_until
from tests.support.fixtures import PRODUCT, VERSIONS
from tests.support.traffic import TrafficGenerator


@pytest.fixture(scope="module")
def hosts(create_deployment, tmp_path_factory):
    """Two installations that share a PostgreSQL database but no directory."""
    with (
        create_deployment("postgresql") as first,
        Installation(tmp_path_factory.mktemp("replica"), first.database_url, first.keys) as second,
    ):
        yield first, second


@pytest.fixture(scope="module")
def replicas(hosts):
    return [host.start_server("--no-worker") for host in hosts]


def test_replicas_follow_promotion_without_errors(hosts, replicas, applicants):
    def get_model_family(server):
        return server.score(applicants[0]).json()["model"]["family"]

    assert [get_model_family(server) for server in replicas] == ["logit", "logit"]
    with TrafficGenerator(replicas[1].port, hosts[0].keys["scorer"], applicants, client_count=2) as traffic:
        path = f"/admin/products/{PRODUCT}/models/{VERSIONS['svm']}/promote"
        replicas[0].get_client().post(path, json={"force": True, "reason": "A test."}).raise_for_status()
        assert get_model_family(replicas[0]) == "svm"
        wait_until(lambda: get_model_family(replicas[1]) == "svm")
    assert set(traffic.statuses) == {200}
    assert all(list((host.directory / "models" / PRODUCT).glob("*svm*")) for host in hosts)


def test_same_key_on_two_replicas_creates_one_decision(hosts, replicas, applicants):
    def send_request(request_index):
        applicant_index = request_index // 4
        return (
            replicas[request_index % 2]
            .score(applicants[applicant_index], key=f"twice-{applicant_index}")
            .raise_for_status()
            .text
        )

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(send_request, range(200)))
    assert all(len(set(responses[start : start + 4])) == 1 for start in range(0, 200, 4))
    stored_rows = hosts[0].execute_sql("SELECT reply FROM decisions WHERE idempotency_key LIKE 'twice-%'")
    assert sorted(row.reply for row in stored_rows) == sorted(responses[::4])


def test_key_creation_and_revocation_reach_all_replicas(hosts, replicas):
    def get_statuses():
        return {server.get_client(None).get("/products", headers=headers).status_code for server in replicas}

    context = hosts[0].context
    headers = {"Authorization": f"Bearer {create_key(context, 'temporary', 'analyst', 'test')}"}
    assert get_statuses() == {200}
    revoke_key(context, "temporary", "test")
    assert CACHE_TTL_SECONDS <= 2
    time.sleep(CACHE_TTL_SECONDS)  # an upper bound, not a race: cached keys expire regardless of load
    assert get_statuses() == {401}


def test_killed_server_terminates_child_processes(hosts):
    def is_listening():
        try:
            return httpx.get(f"{server.url}/healthz", verify=False).is_success
        except httpx.TransportError:
            return False

    server = hosts[1].start_server("--no-worker", "--workers", 2)
    children = psutil.Process(server.process.pid).children()
    server.close_clients()
    server.process.kill()
    try:
        assert wait_until(lambda: not is_listening())
    finally:
        for child in psutil.wait_procs(children, timeout=0)[1]:
            child.kill()

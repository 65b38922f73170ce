import socket
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.support import outages
from tests.support.deployment import wait_until
from tests.support.raw_http import build_score_request
from tests.support.traffic import TrafficGenerator


def create_traffic(server, deployment, applicants):
    return TrafficGenerator(server.port, deployment.keys["scorer"], applicants, client_count=4)


def send_without_waiting(server, key, application, missing_bytes=0):
    request = build_score_request(key, application)
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(request[: len(request) - missing_bytes])
    return connection


def test_killed_server_loses_and_duplicates_no_decision(deployment, applicants):
    server = deployment.start_server("--no-worker")
    with create_traffic(server, deployment, applicants) as traffic:
        traffic.wait_for_responses(100)
        server.process.kill()
        server.process.wait()
        deployment.start_server("--no-worker", port=server.port)
        traffic.wait_for_responses(50)
    assert set(traffic.statuses) == {200, None}
    assert traffic.count_lost_and_extra(deployment) == (0, 0)


def assert_503_then_recovery(server, traffic, outage):
    traffic.wait_for_responses(30)
    with outage:
        traffic.wait_for_responses(8, status=503)
        assert server.get_client(None).get("/readyz").status_code == 503
        assert server.get_client(None).get("/healthz").status_code == 200
    traffic.wait_for_responses(30)
    wait_until(server.is_ready)


def test_postgresql_outage_returns_503_then_recovers(create_deployment, postgres, applicants):
    with create_deployment("postgresql") as deployment:
        server = deployment.start_server()
        with create_traffic(server, deployment, applicants) as traffic:
            for outage in (
                outages.stop_postgres(postgres),
                outages.suspend_postgres(postgres),
                outages.make_read_only(postgres, deployment.database_url),
            ):
                assert_503_then_recovery(server, traffic, outage)
        assert set(traffic.statuses) == {200, 503}
        assert traffic.count_lost_and_extra(deployment) == (0, 0)


def test_dropped_postgresql_connection_is_replaced(create_deployment, applicants):
    with create_deployment("postgresql") as deployment:
        server = deployment.start_server("--no-worker")
        writer_condition = "datname = current_database() AND query LIKE 'INSERT INTO decisions%'"
        with create_traffic(server, deployment, applicants) as traffic:
            for _ in range(10):
                traffic.wait_for_responses(20)
                assert deployment.execute_sql(
                    f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {writer_condition}"
                )
            traffic.wait_for_responses(20)
        assert set(traffic.statuses) == {200}
        assert traffic.count_lost_and_extra(deployment) == (0, 0)


def test_partly_failed_batch_reports_committed_items(create_deployment, applicants):
    with create_deployment("postgresql") as deployment:
        deployment.execute_sql(
            """CREATE FUNCTION raise_disk_full() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
            CREATE TRIGGER raise_disk_full BEFORE INSERT ON decisions FOR EACH ROW WHEN (NEW.application_id >= 'B-400')
            EXECUTE FUNCTION raise_disk_full()"""
        )
        requests = [
            {"application": application, "application_id": f"B-{index:03}"}
            for index, application in enumerate(applicants)
        ]
        server = deployment.start_server("--no-worker")
        results = server.score_batch(requests)
        decided_ids = {result["decision_id"] for result in results if "error" not in result}
        errors = [result["error"] for result in results if "error" in result]
        assert {(error["code"], error["detail"]) for error in errors} == {
            ("database_unavailable", "The database's disk is full.")
        }
        assert 0 < len(decided_ids) <= 400
        assert decided_ids == {row.id for row in deployment.execute_sql("SELECT id FROM decisions")}
        assert (
            server.get_client("scorer").post("/score/batch", json={"requests": requests[400:]}).status_code
            == 503
        )


def test_full_disk_returns_503_and_recovers_without_traffic(sqlite_deployment, applicants):
    server = sqlite_deployment.start_server()
    with create_traffic(server, sqlite_deployment, applicants) as traffic:
        assert_503_then_recovery(server, traffic, outages.simulate_full_disk(server.process))
    assert set(traffic.statuses) == {200, 503}
    assert traffic.count_lost_and_extra(sqlite_deployment) == (0, 0)

    with outages.simulate_full_disk(server.process):
        response = server.score(applicants[0])
        assert (response.status_code, response.json()["code"]) == (503, "database_unavailable")
        assert "full or failing disk" in response.json()["detail"]
        assert not server.is_ready()
    assert server.is_ready()


def test_overload_is_shed_and_sigterm_drains_queue(sqlite_deployment, applicants):
    sqlite_deployment.environment["LENDSCORE_MAX_QUEUE"] = "3"
    server = sqlite_deployment.start_server()
    server.score(applicants[0]).raise_for_status()
    with ThreadPoolExecutor(12) as pool:
        with outages.lock_sqlite(sqlite_deployment):
            futures = [pool.submit(server.score, application) for application in applicants[:12]]
            completed_futures = as_completed(futures)
            shed_responses = [
                next(completed_futures).result() for _ in range(6)
            ]  # at most 3 are in the commit, and 3 wait
            server.get_client(None).get("/healthz")
            server.process.terminate()
            wait_until(lambda: "Shutting down" in server.log_path.read_text())
        responses = [future.result() for future in futures]
    assert {
        (response.status_code, response.json()["code"], response.headers["Retry-After"])
        for response in shed_responses
    } == {(503, "overloaded", "1")}
    successful_responses = [response for response in responses if response.status_code == 200]
    assert len(successful_responses) >= 4
    assert all(
        response in successful_responses or response.json()["code"] == "overloaded" for response in responses
    )
    assert server.process.wait(30) == 0
    assert sqlite_deployment.count_rows("decisions") == 1 + len(successful_responses)


def test_disconnects_and_invalid_requests_spare_other_clients(shared_deployment, server, applicants):
    key = shared_deployment.keys["scorer"]
    with create_traffic(server, shared_deployment, applicants) as traffic:
        for application in applicants[:30]:
            send_without_waiting(server, key, application).close()
            send_without_waiting(server, key, application, missing_bytes=5).close()
            invalid_application = application | {next(iter(application)): ["\0"]}
            assert server.score(invalid_application).status_code == 422
    assert set(traffic.statuses) == {200}
    assert traffic.count_lost_and_extra(shared_deployment)[0] == 0
    assert "Traceback" not in server.log_path.read_text()

"""Failover between two PostgreSQL servers with synchronous streaming replication, under load."""

import time

import pytest

from app.services.auth.api_keys import create_key
from app.simulation.portfolio import SPEC, loans_csv
from tests.support.deployment import Installation, wait_until
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.postgres import PostgresServer, find_postgres_binaries
from tests.support.traffic import TrafficGenerator

RECOVERY_TIMEOUT_SECONDS = 5
pytestmark = pytest.mark.skipif(find_postgres_binaries() is None, reason="PostgreSQL is not installed")


def enable_synchronous_replication(primary):
    primary.reload_setting("synchronous_standby_names", "*")
    wait_until(
        lambda: primary.query_value("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync'")
    )


def assert_recovery(server, traffic):
    """Check readiness, an admin write and scoring, all within `RECOVERY_TIMEOUT_SECONDS`."""
    deadline, response_count = time.monotonic() + RECOVERY_TIMEOUT_SECONDS, traffic.statuses[200]
    for condition in (
        server.is_ready,
        lambda: server.get_client().post(f"/admin/products/{PRODUCT}/default").is_success,
        lambda: traffic.statuses[200] > response_count,
    ):
        wait_until(condition, deadline - time.monotonic())
    traffic.wait_for_responses(30)


def test_failover_and_failback_lose_no_decision(tmp_path, applicants):
    with PostgresServer(initdb=["--wal-segsize=1"]) as first, PostgresServer(primary=first) as second:
        url = f"postgresql://postgres@127.0.0.1:{first.port},127.0.0.1:{second.port}/postgres"
        with Installation(tmp_path, url) as deployment:
            for role in ("admin", "scorer"):
                deployment.keys[role] = create_key(deployment.context, role, role, "test")
            train_on_csv(deployment, loans_csv(1500, seed=1), spec=SPEC)
            enable_synchronous_replication(first)
            server = deployment.start_server("--no-worker")
            with TrafficGenerator(server.port, deployment.keys["scorer"], applicants, 4) as traffic:
                traffic.wait_for_responses(50)

                # The primary crashes.
                first.stop("immediate")
                traffic.wait_for_responses(4, status=503)
                second.promote()
                assert_recovery(server, traffic)

                # A planned switchover: the primary becomes read-only, and its connections stay open.
                first.start_as_standby(second)
                enable_synchronous_replication(second)
                traffic.wait_for_responses(30)
                second.reload_setting("default_transaction_read_only", "on")
                traffic.wait_for_responses(8, status=503)
                wait_until(lambda: not second.query_value("SELECT count(backend_xid) FROM pg_stat_activity"))
                assert not server.is_ready()
                first.promote()
                assert_recovery(server, traffic)

            assert set(traffic.statuses) == {200, 503}
            assert traffic.count_lost_and_extra(deployment) == (0, 0)
            assert first.query_value("SELECT count(*) FROM decisions") == len(traffic.responses)
            assert "Traceback" not in server.log_path.read_text()

"""Faults under load, on loopback: kills, database outages, overload and generated bad input.

    python -m benchmarks.faults [--kills 20] [--restarts 5] [--examples 100] [--upload-mib 476]

`--kills 0` leaves out the faults, `--examples 0` the bad input, and `--upload-mib 0` the large inputs.
It fails if an answered decision has no row, or a retry made a second one, or a large input missed a limit.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from app.services.auth.api_keys import create_key
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.large_inputs import measure_large_inputs
from benchmarks.markdown import print_header, print_row
from tests.support import outages
from tests.support.deployment import Installation
from tests.support.fixtures import train_on_csv
from tests.support.fuzzing import KNOWN_PARAMETERS_CONFIG, fuzz_server
from tests.support.postgres import PostgresServer
from tests.support.traffic import TrafficGenerator

CLIENTS = 16
APPLICATIONS = generate_applications(2000, seed=7)[0]


def create_deployment(directory, url):
    deployment = Installation(directory, url)
    deployment.keys["admin"] = create_key(deployment.context, "admin", "admin", "benchmark")
    train_on_csv(deployment, loans_csv(3000, seed=1), spec=SPEC)
    return deployment


def print_fault_row(deployment, fault, repeat_count, traffic, recovery_seconds):
    lost, extra = traffic.count_lost_and_extra(deployment)
    deployment.execute_sql("DELETE FROM decisions")
    database = "SQLite" if deployment.context.database.is_sqlite else "PostgreSQL"
    slowest_error = f"{traffic.max_error_seconds:.2f}" if traffic.statuses[503] else ""
    cells = (
        database,
        fault,
        repeat_count,
        f"{len(traffic.responses):,}",
        lost,
        extra,
        slowest_error,
        f"{max(recovery_seconds):.2f}",
    )
    print_row(*cells)
    assert (lost, extra) == (0, 0)
    assert set(traffic.statuses) <= {200, 503, None}, traffic.statuses


def measure_recovery_seconds(traffic):
    started = time.monotonic()
    traffic.wait_for_responses(1)
    return time.monotonic() - started


def measure_kills(deployment, repeat_count):
    server, rng, recovery_seconds = deployment.start_server("--no-worker"), random.Random(0), []
    with TrafficGenerator(server.port, deployment.keys["admin"], APPLICATIONS, CLIENTS, 3600) as traffic:
        for _ in range(repeat_count):
            traffic.wait_for_responses(200)
            time.sleep(rng.random())
            server.process.kill()
            server.process.wait()
            server.process, _ = deployment.start_cli("serve", "--no-worker", "--port", server.port)
            recovery_seconds.append(measure_recovery_seconds(traffic))
    print_fault_row(deployment, "SIGKILL of the server", repeat_count, traffic, recovery_seconds)
    return server


def measure_outage(deployment, server, fault, repeat_count, inject_fault):
    recovery_seconds = []
    with TrafficGenerator(server.port, deployment.keys["admin"], APPLICATIONS, CLIENTS, 3600) as traffic:
        for _ in range(repeat_count):
            traffic.wait_for_responses(500)
            with inject_fault():
                traffic.wait_for_responses(2 * CLIENTS, status=503)
                assert not server.is_ready()
            recovery_seconds.append(measure_recovery_seconds(traffic))
    assert None not in traffic.statuses
    print_fault_row(deployment, fault, repeat_count, traffic, recovery_seconds)


async def flood_server(server, key, connections, seconds):
    """Return the status counts, and the server's memory in MB after each second."""
    body = json.dumps({"application": APPLICATIONS[0]})
    head = f"POST /score HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {key}\r\nContent-Length: {len(body)}"
    statuses, memory, deadline = Counter(), [], time.monotonic() + seconds

    async def run_client():
        reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
        while time.monotonic() < deadline:
            writer.write(f"{head}\r\n\r\n{body}".encode())
            response_head = (await reader.readuntil(b"\r\n\r\n")).lower()
            await reader.readexactly(int(response_head.partition(b"content-length:")[2].split()[0]))
            statuses[int(response_head.split()[1]), b"retry-after" in response_head] += 1
        writer.close()

    clients = asyncio.gather(*(run_client() for _ in range(connections)))
    while not clients.done():
        await asyncio.sleep(1)
        memory.append(psutil.Process(server.process.pid).memory_info().rss / 1e6)
    await clients
    return statuses, memory


def measure_overload(deployment, connections=800, queue=100, seconds=20):
    deployment.environment["LENDSCORE_MAX_QUEUE"] = str(queue)
    with deployment.run_server("--no-worker") as server:
        statuses, memory = asyncio.run(flood_server(server, deployment.keys["admin"], connections, seconds))
    assert set(statuses) == {(200, False), (503, True)}, statuses
    assert deployment.count_rows("decisions") == statuses[200, False]
    return (
        f"{connections} connections on a queue of {queue} for {seconds} s: {statuses[200, False]:,} answered and "
        f"stored, {statuses[503, True]:,} shed. Memory: {memory[2]:.0f} MB after 3 s, {memory[-1]:.0f} MB at the end."
    )


def fuzz_api(deployment, examples):
    with deployment.run_server("--no-worker") as server:
        phases = "examples,coverage,fuzzing"
        return sum(
            fuzz_server(deployment, server, examples, phases, config)
            for config in (KNOWN_PARAMETERS_CONFIG, "")
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("--kills", 20), ("--restarts", 5), ("--examples", 100), ("--upload-mib", 476)):
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        PostgresServer() as postgres,
        create_deployment(Path(temporary_directory) / "sqlite", None) as sqlite,
        create_deployment(Path(temporary_directory) / "postgresql", postgres.create_database()) as postgresql,
    ):
        if arguments.kills:
            print_header(
                "Database",
                "Fault",
                "Times",
                "Answered",
                "Lost",
                "Duplicates",
                "Slowest 503, s",
                "Slowest recovery, s",
            )
            server = measure_kills(sqlite, arguments.kills)
            measure_outage(
                sqlite,
                server,
                "Every write fails",
                arguments.restarts,
                lambda: outages.simulate_full_disk(server.process),
            )
            server.process.terminate()
            server = measure_kills(postgresql, arguments.kills)
            for fault, repeat_count, inject_fault in (
                (
                    "Stopped and restarted",
                    arguments.restarts,
                    lambda: outages.stop_postgres(postgres, "fast"),
                ),
                ("Crashed and restarted", arguments.restarts, lambda: outages.stop_postgres(postgres)),
                (
                    "Read-only",
                    arguments.restarts,
                    lambda: outages.make_read_only(postgres, postgresql.database_url),
                ),
                ("Frozen", 1, lambda: outages.suspend_postgres(postgres)),
            ):
                measure_outage(postgresql, server, fault, repeat_count, inject_fault)
            server.process.terminate()
            print(f"\n{measure_overload(postgresql)}", flush=True)
        if arguments.examples:
            request_count = sum(
                fuzz_api(deployment, arguments.examples) for deployment in (sqlite, postgresql)
            )
            print(
                f"\n{request_count:,} generated requests: no server error, traceback or undocumented response."
            )
    if arguments.upload_mib and not measure_large_inputs(arguments.upload_mib):
        sys.exit(1)


if __name__ == "__main__":
    main()

"""A serving process's start-up time, and its memory through a long run at full load."""

import argparse
import statistics
import time

import psutil

from benchmarks.environment import BenchmarkEnvironment, run_verified_load
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_command


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    with (
        BenchmarkEnvironment(("boost",)) as environment,
        environment.create_deployment("PostgreSQL", "boost") as deployment,
    ):
        startup_seconds = []
        for _ in range(3):
            started = time.perf_counter()
            with deployment.run_server():
                startup_seconds.append(time.perf_counter() - started)
        rows = [
            ("`serve` until `/readyz` answers, `boost` live", f"{statistics.median(startup_seconds):.2f}")
        ]
        for command in (("--help",), ("keys", "list"), ("models", "list", "--product", "consumer")):
            seconds = statistics.median(measure_command(deployment, *command).seconds for _ in range(5))
            rows.append((f"`lendscore {' '.join(command[:2])}`", f"{seconds:.2f}"))
        print_markdown(("Start-up", "Seconds"), rows)

        server, rows, decision_count = deployment.start_server(), [], 0
        for minute in range(1, minutes + 1):
            load = run_verified_load(deployment, server, environment.bodies_with_borrower, 64, 60)
            decision_count += load.response_count
            memory = psutil.Process(server.process.pid).memory_info().rss / 2**20
            rows.append(
                (minute, f"{decision_count:,}", f"{load.rate:,.0f}", f"{load.p99:.1f}", f"{memory:.0f}")
            )
        print_markdown(("Minute", "Decisions so far", "Requests/s", "p99, ms", "Memory, MB"), rows)


if __name__ == "__main__":
    main()

"""Whole-process time and memory of `lendscore inspect`, on a simulated file and on ten times its rows."""

import argparse
import json
import os
import statistics
import subprocess
import time

from benchmarks.markdown import print_header, print_row
from benchmarks.peer_environments import WORK_DIRECTORY
from benchmarks.simulated_files import write_simulated_file
from tests.support.deployment import LENDSCORE


def measure_inspect(path, row_count):
    """Return wall-clock seconds, CPU seconds and peak megabytes. Every type and role is inferred."""
    start = time.perf_counter()
    command = [LENDSCORE, "inspect", path, "--target", "bad", "--bad", "1", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    seconds = time.perf_counter() - start
    if json.loads(output)["rows"] != row_count:
        raise RuntimeError(f"inspect did not read {row_count} rows")
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=150_000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    WORK_DIRECTORY.mkdir(exist_ok=True)
    print_header("Rows", "File, MB", "Seconds", "Times the first", "CPU seconds", "Peak memory, MB")
    baseline_seconds = None
    for row_count in (options.rows, 10 * options.rows):
        path = write_simulated_file(WORK_DIRECTORY / f"inspect_{row_count}.csv", row_count)
        runs = [measure_inspect(path, row_count) for _ in range(options.runs)]
        seconds, cpu, memory = map(statistics.median, zip(*runs, strict=True))
        baseline_seconds = baseline_seconds or seconds
        megabytes = path.stat().st_size / 1e6
        print_row(
            f"{row_count:,}",
            f"{megabytes:.0f}",
            f"{seconds:.2f}",
            f"{seconds / baseline_seconds:.1f}",
            f"{cpu:.2f}",
            f"{memory:,.0f}",
        )
        path.unlink()


if __name__ == "__main__":
    main()

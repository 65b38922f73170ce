"""Default training on a simulated file in which every column has an effect, under caps on memory and time.

    python -m benchmarks.wide_file [--loans 3000] [--columns 1997] [--max-megabytes 3000] [--max-seconds 600]

It fails if training fails or exceeds a cap. Memory is the resident set of the whole process tree.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks.markdown import print_markdown
from tests.support.deployment import Installation

SAMPLING_INTERVAL_SECONDS = 0.1


def write_wide_file(path, loan_count, column_count):
    random = np.random.default_rng(0)
    risk = random.normal(size=loan_count)
    values = random.normal(size=(loan_count, column_count - 1)) + 0.5 * risk[:, None]
    bad = random.random(loan_count) < 1 / (1 + np.exp(1.5 - risk))
    header = ",".join([*(f"x{index}" for index in range(column_count - 1)), "bad"])
    formats = ["%.3f"] * (column_count - 1) + ["%d"]
    np.savetxt(path, np.column_stack([values, bad]), formats, ",", header=header, comments="")


def measure_under_caps(process, max_megabytes, max_seconds):
    """Return the seconds and peak megabytes of `process` and its children; kill them if they exceed a cap."""
    root, started, peak_megabytes, seconds = psutil.Process(process.pid), time.monotonic(), 0.0, 0.0
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):  # a child may exit between listing and reading
            tree = [root, *root.children(recursive=True)]
            peak_megabytes = max(peak_megabytes, sum(member.memory_info().rss for member in tree) / 1e6)
            seconds = time.monotonic() - started
            if peak_megabytes > max_megabytes or seconds > max_seconds:
                for member in tree:
                    member.kill()
        time.sleep(SAMPLING_INTERVAL_SECONDS)
    return seconds, peak_megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"--loans": 3000, "--columns": 1997, "--max-megabytes": 3000, "--max-seconds": 600}
    for name, default in defaults.items():
        parser.add_argument(name, type=int, default=default)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Installation(Path(directory)) as deployment:
        path = deployment.directory / "wide.csv"
        write_wide_file(path, arguments.loans, arguments.columns)
        command = [
            sys.executable,
            "-m",
            "app",
            "train",
            path,
            "--product",
            "p",
            "--target",
            "bad",
            "--bad",
            "1",
        ]
        process = subprocess.Popen(
            command, cwd=directory, env=deployment.environment, stdout=subprocess.DEVNULL
        )
        seconds, megabytes = measure_under_caps(process, arguments.max_megabytes, arguments.max_seconds)
    row = (f"{arguments.loans:,}", f"{arguments.columns:,}", f"{seconds:.0f}", f"{megabytes:,.0f}")
    print_markdown(("Default `train`, loans", "Columns", "Seconds", "Peak MB"), [row])
    if process.returncode:
        raise SystemExit(f"Training failed or exceeded a cap: exit status {process.returncode}.")


if __name__ == "__main__":
    main()

"""Steady load from wrk on loopback. The server has the first core; wrk and PostgreSQL share the second."""

import json
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

SERVER_CORE = ("taskset", "-c", "0")
CLIENT_CORE = ("taskset", "-c", "1")
BORROWER_COUNT = 500_000


class LoadResult(NamedTuple):
    response_count: int
    rate: float  # responses per second
    p50: float  # milliseconds
    p99: float


def write_bodies(path, bodies):
    path.write_text("".join(json.dumps(body, separators=(",", ":")) + "\n" for body in bodies))
    return path


def start_load(url, bodies, connections, seconds, key="", pause_ms=0):
    """Start wrk. `pause_ms` is the mean delay after each response; 0 saturates the server."""
    command = [*CLIENT_CORE, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
    script = ["-s", Path(__file__).with_suffix(".lua"), url, "--", bodies, f"Bearer {key}"]
    seed = str(time.time_ns() // 1_000_000 % 2**31)
    arguments = map(str, (seed, BORROWER_COUNT, pause_ms))
    return subprocess.Popen([*command, *script, *arguments], stdout=subprocess.PIPE, text=True)


def finish_load(process):
    """Wait for wrk and return its result. Raise if any request failed."""
    output = process.communicate()[0]
    response_count, failure_count, seconds, p50, p99 = map(float, output.rpartition("RESULT")[2].split())
    if failure_count or not response_count:
        raise RuntimeError(f"{failure_count:.0f} of {response_count:.0f} requests failed:\n{output}")
    return LoadResult(int(response_count), response_count / seconds, p50, p99)


def run_load(url, bodies, connections, seconds, key=""):
    return finish_load(start_load(url, bodies, connections, seconds, key))


def compute_median_load(loads):
    return LoadResult(*(statistics.median(values) for values in zip(*loads, strict=True)))

"""Timing whole commands and single calls."""

import os
import statistics
import subprocess
import time
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    seconds: float
    megabytes: float  # at the peak


def measure_process(command, **options):
    started = time.perf_counter()
    silenced_output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **silenced_output | options) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return ResourceUsage(time.perf_counter() - started, usage.ru_maxrss / 1024)


def measure_command(deployment, *arguments):
    return measure_process(
        [*deployment.command, *arguments], cwd=deployment.directory, env=deployment.environment
    )


def measure_median_seconds(call, repeat_count=5):
    durations = []
    for _ in range(repeat_count):
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations)

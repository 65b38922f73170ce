"""Large and expanding inputs, sent on loopback during a steady /score load on another product.

    python -m benchmarks.large_inputs [--upload-mib 476] [--json-mib 32]

It fails if an input gets an unexpected status or exceeds its time limit, if the serving process exceeds
300 MB, or if one request of the steady load fails. `benchmarks.faults` runs it too.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import polars as pl
import psutil

from app.services.auth.api_keys import create_key
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.markdown import print_header, print_row
from tests.console.client import ConsoleClient
from tests.support.deployment import Installation
from tests.support.expanding_files import build_flag_parquet, build_stray_cell_workbook
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.traffic import TrafficGenerator

MAX_SERVER_MEMORY_MB = 300
MAX_CHILD_MEMORY_MB = 2000
CATEGORY_FIELDS = [f"channel_{index}" for index in range(20)]
FAMILIES = ("boost", "mlp")
OTHER_PRODUCT = "other"


class Case(NamedTuple):
    name: str
    send_request: Callable[[], httpx.Response]
    expected_status: int
    expected_text: str
    max_seconds: float


def build_category_loans(row_count=3000):
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=(row_count, len(CATEGORY_FIELDS)))
    bad = rng.random(row_count) < 1 / (1 + np.exp(1.5 - 0.25 * (codes - 2).sum(axis=1)))
    frame = pl.DataFrame(
        np.array(["retail", "online", "broker", "dealer", "partner"])[codes], schema=CATEGORY_FIELDS
    )
    return frame.with_columns(bad=bad.astype(int)).write_csv().encode()


def write_large_csv(path, size_mib):
    """Write simulated loans, each with a long comment, up to `size_mib`."""
    header, *rows = loans_csv(400, seed=5).splitlines()
    block = b"".join(b"%b,%b\n" % (row, b"x" * 2000) for row in rows)
    with path.open("wb") as file:
        file.write(header + b",comment\n")
        for _ in range((size_mib << 20) // len(block)):
            file.write(block)


def list_cases(client, console, large_path, json_mib):
    def post_file(path, content, **fields):
        if isinstance(content, bytes):
            return client.post(path, data=fields, files={"file": content})
        with content.open("rb") as file:
            return client.post(path, data=fields, files={"file": file})

    def preview_file(content):
        files = {"file": ("loans", content)}
        return console.submit_form("/console/training/uploads", files, product=OTHER_PRODUCT).response

    def post_empty_objects(path, key):
        return client.post(path, content=b'{"%b":[%b{}]}' % (key, b"{}," * (((json_mib << 20) - 20) // 3)))

    def post_unseen_categories(family):
        applications = (dict.fromkeys(CATEGORY_FIELDS, f"new {index}") for index in range(96))
        requests = [{"product": family, "application": application} for application in applications]
        return client.post("/score/batch", json={"requests": requests})

    post_outcomes = partial(post_file, "/outcomes", product=OTHER_PRODUCT)
    for name, content, text in (
        ("A workbook with a stray cell", build_stray_cell_workbook(), "column HA"),
        ("A Parquet file of 400 flags", build_flag_parquet(), "200 times"),
    ):
        yield Case(f"{name}, previewed", partial(preview_file, content), 200, text, 15)
        yield Case(f"{name}, as outcomes", partial(post_outcomes, content), 413, text, 15)
    for family in FAMILIES:
        name = f"96 applications with 20 unseen categories each, `{family}`"
        yield Case(name, partial(post_unseen_categories, family), 200, '"decision"', 2)
    size = f"{large_path.stat().st_size / 2**20:.0f} MiB"
    retrain = partial(post_file, "/admin/retrain", large_path, product=OTHER_PRODUCT)
    yield Case(f"A training upload of {size}", retrain, 202, "queued", 60)
    backtest = partial(post_file, f"/admin/products/{OTHER_PRODUCT}/backtest", large_path)
    yield Case(f"A back-test of {size}", backtest, 200, "swaps", 90)
    for name, path, key, status in (
        ("a batch", "/score/batch", b"requests", 413),
        ("outcomes", "/outcomes", b"outcomes", 422),
    ):
        yield Case(
            f"{json_mib} MiB of `{{}}` as {name}",
            partial(post_empty_objects, path, key),
            status,
            "at most",
            5,
        )


def measure_case(server, traffic, case):
    """Print the row of `case`, and return whether it met every limit."""
    process, peak_mb = psutil.Process(server.process.pid), 0
    statuses_before, started = traffic.statuses.copy(), time.monotonic()
    with ThreadPoolExecutor(1) as executor:
        request = executor.submit(case.send_request)
        while not (peak_mb and request.done()):
            peak_mb = max(peak_mb, process.memory_info().rss / 1e6)
            time.sleep(0.005)
    seconds, response = time.monotonic() - started, request.result()
    traffic.wait_for_responses(5)
    statuses = traffic.statuses - statuses_before
    failure_count = statuses.total() - statuses[200]
    is_met = (
        response.status_code == case.expected_status
        and case.expected_text in response.text
        and seconds <= case.max_seconds
        and peak_mb <= MAX_SERVER_MEMORY_MB
        and failure_count == 0
    )
    print_row(
        case.name,
        response.status_code,
        f"{seconds:.1f} ({case.max_seconds})",
        f"{peak_mb:.0f}",
        f"{failure_count} of {statuses.total():,}",
        "met" if is_met else "MISSED",
    )
    return is_met


def measure_large_inputs(upload_mib=476, json_mib=32):
    """Print a table of the cases, and return whether all met their limits."""
    with tempfile.TemporaryDirectory() as directory, Installation(directory) as deployment:
        key = deployment.keys["admin"] = create_key(deployment.context, "admin", "admin", "benchmark")
        for product in (PRODUCT, OTHER_PRODUCT):
            train_on_csv(deployment, loans_csv(3000, seed=1), product, spec=SPEC)
        for family in FAMILIES:
            options = {"target": "bad", "bad": ["1"]}
            train_on_csv(deployment, build_category_loans(), family, options=options, families=(family,))
        large_path = Path(directory) / "large.csv"
        write_large_csv(large_path, upload_mib)
        deployment.environment["LENDSCORE_MAX_CHILD_MEMORY_MB"] = str(MAX_CHILD_MEMORY_MB)
        server, applications = deployment.start_server("--no-worker"), generate_applications(500, seed=7)[0]
        print_header("Input", "Status", "Seconds (limit)", "Server's peak, MB", "Failed /score", "Limits")
        with (
            ConsoleClient(server) as console,
            TrafficGenerator(server.port, key, applications, 1, 300) as traffic,
        ):
            console.sign_in(key)
            traffic.wait_for_responses(20)
            cases = list(list_cases(server.get_client(), console, large_path, json_mib))
            return [measure_case(server, traffic, case) for case in cases].count(False) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--upload-mib", type=int, default=476)
    parser.add_argument("--json-mib", type=int, default=32)
    sys.exit(0 if measure_large_inputs(**vars(parser.parse_args())) else 1)


if __name__ == "__main__":
    main()

"""The service with a million decisions stored: /score's rate, the other endpoints, and what they do to /score."""

import argparse
import json
import signal
from collections import defaultdict
from functools import partial
from statistics import median
from uuid import uuid4

from app.services.monitoring.daily_aggregates import update_daily_aggregates
from app.simulation.portfolio import loans_csv
from benchmarks.environment import DATABASES, BenchmarkEnvironment, run_verified_load
from benchmarks.load import finish_load, start_load
from benchmarks.log_seeding import seed_decisions
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_command, measure_median_seconds
from tests.support.fixtures import PRODUCT

ADMIN_PATH = f"/admin/products/{PRODUCT}"
ROUNDS = 5
HISTORY_RULE = """
[[rules]]
code = "many"
action = "refer"
reason = "Recent applications"
when = [{ field = "history.recent_applications", is = ">=", value = 3 }]
if_missing = "pass"
"""


def measure_batch_rate(environment, deployment, server, runs=11):
    """One caller's batches of 1,000, one after another, with ids and random keys as single requests have."""
    client, initial_count = server.get_client("scorer"), deployment.count_rows("decisions")
    batches = [
        json.dumps(
            {
                "requests": [
                    {
                        "application": application,
                        "application_id": f"B-{initial_count}-{run}-{index}",
                        "idempotency_key": uuid4().hex,
                    }
                    for index, application in enumerate(environment.applications[:1000])
                ]
            }
        )
        for run in range(runs)
    ]
    seconds = measure_median_seconds(
        lambda: client.post("/score/batch", content=batches.pop()).raise_for_status(), runs
    )
    if deployment.count_rows("decisions") != initial_count + 1000 * runs:
        raise RuntimeError("a batch's decisions were not all logged")
    return 1000 / seconds


def measure_rates(environment, database, full_deployment, server, seconds):
    """Measure an empty and the full log in alternating rounds. The empty log is recreated each round."""
    rates = defaultdict(list)
    for _ in range(ROUNDS):
        with environment.create_deployment(database) as empty:
            empty_server = empty.start_server()
            rates["empty"].append(
                run_verified_load(empty, empty_server, environment.bodies, 64, seconds).rate
            )
            rates["batch"].append(measure_batch_rate(environment, empty, empty_server))
        rates["full"].append(run_verified_load(full_deployment, server, environment.bodies, 64, seconds).rate)
        rates["full batch"].append(measure_batch_rate(environment, full_deployment, server))
        rates["history"].append(
            run_verified_load(full_deployment, server, environment.bodies_with_borrower, 64, seconds).rate
        )
    empty, batch, filled, full_batch, history = map(median, rates.values())
    return {
        "`/score`, empty log, requests/s": f"{empty:,.0f}",
        "`/score`, full log": f"{filled:,.0f} ({filled / empty:.0%})",
        "`/score`, full log, with borrowers and a history rule": f"{history:,.0f} ({history / empty:.0%})",
        "`/score/batch` of 1,000, empty log, applications/s": f"{batch:,.0f} ({batch / empty:.1f}×)",
        "`/score/batch` of 1,000, full log": f"{full_batch:,.0f} ({full_batch / filled:.1f}×)",
    }


def measure_endpoints(server, decision_count):
    admin = server.get_client()
    rejected = admin.get("/decisions", params={"decision": "reject", "limit": 1}).json()["decisions"][0]
    decision, middle_number = f"/decisions/{rejected['decision_id']}", f"{decision_count // 2:07d}"
    calls = {
        "Search by application": partial(
            admin.get, f"/decisions?product={PRODUCT}&application_id=A-{middle_number}"
        ),
        "Search by borrower": partial(
            admin.get, f"/decisions?product={PRODUCT}&borrower_id=A-B{middle_number}"
        ),
        "A page of 50 decisions": partial(admin.get, "/decisions?decision=reject"),
        "The referral queue": partial(admin.get, f"/decisions?product={PRODUCT}&unsettled=true"),
        "One decision": partial(admin.get, decision),
        "Its replay": partial(admin.post, f"{decision}/replay"),
        "Its notice": partial(admin.get, f"{decision}/notice"),
        **{
            f"`{path}`": partial(admin.get, path)
            for path in ("/products", "/admin/audit", "/readyz", "/openapi.json")
        },
        **{
            f"`…/{path}`": partial(admin.get, f"{ADMIN_PATH}/{path}")
            for path in ("models", "policy", "cutoffs")
        },
    }
    timings = {}
    for name, call in calls.items():
        call().raise_for_status()
        timings[f"{name}, ms"] = f"{1000 * measure_median_seconds(call):.1f}"

    def run_backtest():
        result = admin.post(f"{ADMIN_PATH}/backtest", data={"limit": 100_000}).raise_for_status().json()
        if (result["applications"], result["swaps"]) != (min(decision_count, 100_000), 0):
            raise RuntimeError("the live model and policy disagree with their own log")

    return timings | {"A back-test of 100,000 decisions, s": f"{measure_median_seconds(run_backtest, 1):.1f}"}


def measure_commands(full_deployment, decision_count):
    product, borrower = ("--product", PRODUCT), ("--borrower", f"A-B{decision_count // 2:07d}")
    runs = {
        "policy cutoffs": product,
        "models report": product,
        "compare": (*product, "--version", 1),
        "monitor": product,
        "records export": borrower,
        "records erase": (*borrower, "--override-retention", "--reason", "To be measured."),
        "records purge": ("--older-than-months", 60),
    }
    update_daily_aggregates(full_deployment.context)  # as a worker would have
    return {
        f"`lendscore {name}`, s": f"{measure_command(full_deployment, *name.split(), *options).seconds:.1f}"
        for name, options in runs.items()
    }


def measure_latency_under_work(environment, full_deployment, server):
    admin, loans = server.get_client(), loans_csv(50_000, seed=2)
    batch = json.dumps(
        {"requests": [{"application": application} for application in environment.applications] * 2}
    )

    def send_batches():
        for _ in range(5):
            admin.post("/score/batch", content=batch).raise_for_status()

    def export_decisions():
        with admin.stream("GET", "/decisions?format=csv") as response:
            for _ in response.raise_for_status().iter_raw():
                if response.num_bytes_downloaded > 20e6:
                    break

    def retrain():
        form = {"product": PRODUCT, "model": "logit"}
        job = admin.post("/admin/retrain", data=form, files={"file": loans}).raise_for_status().json()
        if server.wait_for_job(job["job_id"], 600)["status"] != "succeeded":
            raise RuntimeError("the retraining job failed")

    results = {}
    for name, workload in {
        "batches of 10,000": send_batches,
        "an export": export_decisions,
        "a retraining job": retrain,
    }.items():
        load = start_load(f"{server.url}/score", environment.bodies, 8, 600, full_deployment.keys["scorer"])
        try:
            workload()
        finally:
            load.send_signal(signal.SIGINT)  # wrk stops and reports
        results[f"`/score` p99 at 8 connections during {name}, ms"] = f"{finish_load(load).p99:.1f}"
    return results


def measure_bytes_per_decision(full_deployment):
    if full_deployment.context.database.is_sqlite:
        size = full_deployment.execute_sql(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
    else:
        size = full_deployment.execute_sql("SELECT pg_total_relation_size('decisions')")
    return {
        "Bytes per decision, with indexes": f"{size[0][0] / full_deployment.count_rows('decisions'):,.0f}"
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--seconds", type=int, default=3)
    options = parser.parse_args()
    columns = []
    with BenchmarkEnvironment(("logit",)) as environment:
        for database in DATABASES:
            with environment.create_deployment(database) as full_deployment:
                seed_decisions(
                    full_deployment.context, PRODUCT, options.decisions, with_idempotency_keys=True
                )
                server = full_deployment.start_server()
                results = measure_bytes_per_decision(full_deployment) | measure_endpoints(
                    server, options.decisions
                )
                results |= measure_commands(full_deployment, options.decisions)
                server.get_client().put(f"{ADMIN_PATH}/policy", content=HISTORY_RULE).raise_for_status()
                results = (
                    measure_rates(environment, database, full_deployment, server, options.seconds) | results
                )
                columns.append(results | measure_latency_under_work(environment, full_deployment, server))
    print_markdown(("", *DATABASES), ((name, *(column[name] for column in columns)) for name in columns[0]))


if __name__ == "__main__":
    main()

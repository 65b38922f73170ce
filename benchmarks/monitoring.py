"""Monitoring and outcomes on a million decisions, what they do to /score, and how often an alert is wrong."""

import argparse
import itertools
import signal
import time
from collections import Counter
from datetime import timedelta

from app.clock import get_current_time
from app.services.registry.loading import load_decision_engine
from app.simulation.borrowers import NUMERIC_RANGES
from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.load import finish_load, start_load
from benchmarks.log_seeding import seed_decisions
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.support.deployment import LENDSCORE
from tests.support.fixtures import PRODUCT, train_on_csv
from tests.support.monitoring_periods import SimulatedPopulation

DAYS = 365
PERIODS = 200
# Connections, and each one's pause in milliseconds.
STEADY, SATURATED = (32, 30), (8, 0)


def measure_alert_rates(environment):
    with environment.create_deployment("SQLite") as deployment:
        engine = load_decision_engine(deployment.context, PRODUCT)
    stable_population = SimulatedPopulation(engine, *generate_applications(100_000, seed=2))
    rows = [
        (
            f"No drift, {size:,} decisions: any alert",
            sum(bool(stable_population.sample_alerts(size)) for _ in range(PERIODS)),
        )
        for size in (100, 10_000)
    ]
    for size in (100, 1000, 3000):
        periods = [stable_population.sample_calm_alert_kinds(size) for _ in range(PERIODS)]
        kinds = ", ".join(
            f"{kind} {count}" for kind, count in sorted(Counter(itertools.chain(*periods)).items())
        )
        rows.append(
            (
                f"Calm, 18 months of {size:,} loans, 3% of them overrides: any alert",
                f"{sum(map(bool, periods))}" + (f" ({kinds})" if kinds else ""),
            )
        )
    for count in (1, 3, 6, 12):
        rows.append(
            (
                f"Early arrears of 1,000 loans double from 4%, earlier cohorts: {count}: an alert by month four",
                sum(stable_population.is_doubling_detected(count) for _ in range(PERIODS)),
            )
        )
    for name in NUMERIC_RANGES:
        shifted_population = SimulatedPopulation(
            engine, generate_applications(10_000, seed=3, shift={name: 1})[0]
        )
        detection_count = sum(name in shifted_population.sample_alerts(500) for _ in range(PERIODS))
        rows.append(
            (f"`{name}` up one standard deviation, 500 decisions: an alert names it", detection_count)
        )
    print_markdown(("Simulated periods", f"Of {PERIODS}"), rows)


def measure_monitoring(environment, deployment, decision_count, pace):
    seeded = seed_decisions(deployment.context, PRODUCT, decision_count, days=DAYS)
    outcomes = "".join(
        ["application_id,bad\n", *(f"{application_id},{bad:d}\n" for application_id, _, bad in seeded)]
    ).encode()
    deployment.command = [LENDSCORE]  # both cores: long work runs in a process beside the server's
    server = deployment.start_server("--no-worker")  # no daily aggregate is built before the first request
    admin, key = server.get_client(), deployment.keys["scorer"]
    admin.timeout = 3600
    unused_period_lengths = itertools.count(DAYS + 1)

    def request_report(expected_mature_count, days=DAYS):
        period = {"since": (get_current_time() - timedelta(days=days)).date().isoformat()}
        report = admin.get(f"/products/{PRODUCT}/monitoring", params=period).raise_for_status().json()
        if report["decisions"] < decision_count or report["outcomes"]["mature"] != expected_mature_count:
            raise RuntimeError("monitoring missed some decisions or outcomes")

    def request_uncached_report():
        request_report(
            decision_count, next(unused_period_lengths)
        )  # a period not asked for before, so every outcome is read

    def upload_outcomes(expected):
        response = admin.post("/outcomes", data={"product": PRODUCT}, files={"file": outcomes})
        if response.raise_for_status().json()[expected] != decision_count:
            raise RuntimeError(f"not every outcome was {expected}")

    def measure_under_load(workload, runs=1):
        connections, pause = pace
        load = start_load(f"{server.url}/score", environment.bodies, connections, 3600, key, pause)
        try:
            elapsed = measure_median_seconds(workload, runs)
        finally:
            load.send_signal(signal.SIGINT)  # wrk stops and reports
        load_result = finish_load(load)
        return elapsed, f"`/score` {load_result.rate:,.0f}/s, p99 {load_result.p99:.1f} ms"

    def describe_under_load(workload, runs=1):
        elapsed, scoring = measure_under_load(workload, runs)
        return f"{elapsed:.1f} s; {scoring}"

    def describe_duration(workload, runs=5):
        return f"{measure_median_seconds(workload, runs):.2f} s"

    results = {
        "Monitoring, with no daily totals stored yet": describe_duration(lambda: request_report(0), 1),
        "Monitoring": describe_duration(lambda: request_report(0)),
        "The load alone": measure_under_load(lambda: time.sleep(5))[1],
        "Recording an outcome for each, under load": describe_under_load(lambda: upload_outcomes("recorded")),
        "The same file again": describe_duration(lambda: upload_outcomes("unchanged"), 1),
        "Monitoring with those outcomes, a period's first report": describe_duration(request_uncached_report),
        "The same report again": describe_duration(lambda: request_report(decision_count)),
        "A period's first report, under load": describe_under_load(request_uncached_report, 5),
    }
    version = train_on_csv(deployment, loans_csv(max(2000, decision_count // 5), seed=5), spec=SPEC)[
        "champion"
    ]
    candidate = f"/admin/products/{PRODUCT}/models/{version}"
    recent = {"since": (get_current_time() - timedelta(days=36)).date().isoformat()}
    results["A shadow run over the last 36 days, under load"] = describe_under_load(
        lambda: admin.get(f"{candidate}/shadow", params=recent).raise_for_status()
    )
    force_body = {"force": True, "reason": "To be measured."}
    results["Promoting a model trained on a fifth as many loans"] = describe_duration(
        lambda: admin.post(f"{candidate}/promote", json=force_body).raise_for_status(), 1
    )
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--databases", nargs="*", choices=DATABASES, default=DATABASES)
    parser.add_argument("--flat-out", action="store_true", help="score as fast as can be, not 1,000 a second")
    options = parser.parse_args()
    pace = SATURATED if options.flat_out else STEADY
    columns = []
    with BenchmarkEnvironment(("logit",)) as environment:
        measure_alert_rates(environment)
        for database in options.databases:
            with environment.create_deployment(database) as deployment:
                columns.append(measure_monitoring(environment, deployment, options.decisions, pace))
    if columns:
        header = (f"{options.decisions:,} decisions over a year", *options.databases)
        print_markdown(header, ((name, *(column[name] for column in columns)) for name in columns[0]))


if __name__ == "__main__":
    main()

"""What a challenge costs: CPU time per batch in process, and the comparison's time on a large log."""

import argparse
import signal
import time
from datetime import timedelta
from itertools import batched

from app.clock import get_current_time
from app.services.challenger.extracts import extend_extracts
from app.services.demo.backdating import open_backdated_executor
from app.services.online_scoring.schemas import ScoreRequest, Submission
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.load import finish_load, start_load
from benchmarks.log_seeding import seed_decisions
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.support.challenges import start_challenger
from tests.support.deployment import LENDSCORE
from tests.support.fixtures import PRODUCT

POLICY = "[cutoff]\napproval_rate = 0.75\n"
BATCH_SIZE = 32  # what 64 connections give


def list_challenges(environment):
    """Return the live family, a label and the request of each challenge to measure."""
    return [
        (family, label, request)
        for family, other_family in (("logit", "boost"), ("boost", "logit"))
        for label, request in (
            ("a policy", {"policy": POLICY}),
            (f"`{other_family}`", {"version": environment.versions.get(other_family)}),
        )
        if {family, other_family} <= environment.versions.keys()
    ]


def measure_batch_costs(environment, database, batch_count):
    """Alternate batches between a product with a challenger and one without, so that noise affects both."""
    rows = []
    for family, label, request in list_challenges(environment):
        with (
            environment.create_deployment(database, family) as baseline,
            environment.create_deployment(database, family) as challenged,
            open_backdated_executor(baseline.context) as decide_baseline,
            open_backdated_executor(challenged.context) as decide_challenged,
        ):
            start_challenger(challenged.context, share=0.1, **request)
            seconds = {decide_baseline: 0.0, decide_challenged: 0.0}
            for index in range(-1, batch_count):  # the first batch loads the models
                offset = index * BATCH_SIZE % (len(environment.applications) - BATCH_SIZE)
                submissions = [
                    Submission(
                        ScoreRequest(application=application, application_id=f"{index}-{row}"), "scorer", None
                    )
                    for row, application in enumerate(environment.applications[offset : offset + BATCH_SIZE])
                ]
                for decide in seconds:
                    start_time = time.process_time()
                    decide(submissions, None)
                    seconds[decide] += (time.process_time() - start_time) * (index >= 0)
        before, during = (1e6 * total / batch_count / BATCH_SIZE for total in seconds.values())
        rows.append((f"`{family}`, challenged by {label}, {database}", f"{before:.1f}", f"{during:.1f}"))
    print_markdown(
        ("CPU µs per application, without HTTP", "No challenge", "A tenth to the challenger"), rows
    )


def measure_comparison(environment, database, decision_count):
    with environment.create_deployment(database) as deployment:
        context, now = deployment.context, get_current_time()
        start_challenger(context, share=0.1, policy=POLICY, days_ago=501)
        seeded = seed_decisions(context, PRODUCT, decision_count, days=100, until=now - timedelta(days=400))
        loans = [(loan_id, is_bad) for loan_id, is_approved, is_bad in seeded if is_approved]
        loans = loans[:: max(1, 10 * len(loans) // decision_count)]
        for batch in batched(loans, 10_000, strict=False):
            outcomes = [
                Outcome(application_id=loan_id, days_past_due=120 * is_bad, as_of=now.date())
                for loan_id, is_bad in batch
            ]
            record_outcomes(context, PRODUCT, outcomes, "benchmark")
        extraction_seconds = measure_median_seconds(lambda: extend_extracts(context), 1)
        deployment.command = [LENDSCORE]  # both cores
        server = deployment.start_server("--no-worker")

        def request_comparison():
            response = server.get_client().get(f"/admin/products/{PRODUCT}/challenger").raise_for_status()
            if sum(response.json()["comparison"][arm]["loans"] for arm in ("champion", "challenger")) != len(
                loans
            ):
                raise RuntimeError("the comparison missed some loans")

        rows = [(f"The worker's extraction of {decision_count:,} decisions", f"{extraction_seconds:.2f}", "")]
        for label, workload in (
            ("No comparison", lambda: time.sleep(1)),
            (f"Comparison, {len(loans):,} loans", request_comparison),
        ):
            load = start_load(
                f"{server.url}/score", environment.bodies, 32, 120, deployment.keys["scorer"], 30
            )
            try:
                seconds = measure_median_seconds(workload, 3)
            finally:
                load.send_signal(signal.SIGINT)  # wrk stops and reports
            result = finish_load(load)
            rows.append((label, f"{seconds:.2f}", f"{result.rate:,.0f}/s, p99 {result.p99:.1f} ms"))
    print_markdown((database, "Seconds", "`/score` meanwhile"), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=1000)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    options = parser.parse_args()
    with BenchmarkEnvironment(("logit", "boost"), options.databases) as environment:
        for database in options.databases:
            measure_batch_costs(environment, database, options.batches)
            measure_comparison(environment, database, options.decisions)


if __name__ == "__main__":
    main()

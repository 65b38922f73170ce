"""The portfolio reports on a million decisions with monthly arrears, and their effect on /score."""

import argparse
import itertools
import random
import signal
import time
from collections import defaultdict
from datetime import date, timedelta
from functools import partial

from app.clock import format_timestamp, get_current_time
from app.schema.spec import ReadOptions
from app.services.evaluation.policy_changes import set_policy
from app.services.monitoring.daily_aggregates import update_daily_aggregates
from app.services.outcomes.recording import record_outcome_file
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.load import finish_load, start_load
from benchmarks.log_seeding import seed_decisions
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.support.arrears import generate_monthly_outcomes
from tests.support.deployment import LENDSCORE
from tests.support.fixtures import PRODUCT

DAYS, MONTHLY_REPORT_COUNT = 730, 12
CONNECTIONS, PAUSE_MILLISECONDS, MAX_LOAD_SECONDS = 32, 30, 600  # about 1,000 requests a second
CHANNELS = ("branch", "web", "broker")
POLICY = """
[inputs]
channel = { type = "category", levels = ["branch", "web", "broker"] }

[cutoff]
score = 534

[[rules]]
code = "debt"
action = "reject"
reason = "Debt payments too high"
when = "debt_to_income > 60"
if_missing = "pass"

[[rules]]
code = "broker_amount"
action = "refer"
reason = "A large loan through a broker"
when = "channel = 'broker' and loan_amount > 20000"
if_missing = "pass"
"""


def seed_portfolio(deployment, decision_count):
    """Seed two years of decisions, with 2% reviewed, and twelve monthly files on a tenth as many loans."""
    context, today, rng = deployment.context, get_current_time().date(), random.Random(0)
    set_policy(context, PRODUCT, POLICY, "benchmark")
    seed_decisions(
        context, PRODUCT, decision_count, days=DAYS, get_inputs=lambda: {"channel": rng.choice(CHANNELS)}
    )
    deployment.execute_sql(f"""
        INSERT INTO reviews (decision_id, decision, reason, reviewer, reviewed_at)
        SELECT id, CASE decision WHEN 'approve' THEN 'reject' ELSE 'approve' END, 'Simulated',
            'officer-' || substr(application_id, 7, 1), '{format_timestamp(get_current_time())}'
        FROM decisions WHERE application_id LIKE '%00' OR application_id LIKE '%50'
    """)
    approvals = deployment.execute_sql(f"""
        SELECT application_id, CAST(decided_at AS text) FROM decisions_flat
        WHERE final_decision = 'approve' AND decided_at < '{today - timedelta(days=400)}' ORDER BY application_id
    """)
    lines_by_month = defaultdict(lambda: ["application_id,days_past_due,as_of"])
    for application_id, decided_at in rng.sample(approvals, decision_count // 10):
        outcomes = generate_monthly_outcomes(
            application_id, date.fromisoformat(decided_at[:10]), today, rng, 0.01
        )
        for month, outcome in enumerate(itertools.islice(outcomes, MONTHLY_REPORT_COUNT)):
            lines_by_month[month].append(f"{application_id},{outcome.days_past_due},{outcome.as_of}")
    for lines in lines_by_month.values():
        record_outcome_file(context, PRODUCT, "\n".join(lines).encode(), ReadOptions(), "benchmark")
    update_daily_aggregates(context)  # as a worker would have
    deployment.execute_sql("ANALYZE")


def measure_reports(environment, deployment, decision_count):
    seed_portfolio(deployment, decision_count)
    deployment.command = [LENDSCORE]  # both cores: long work runs in a process beside the server's
    server = deployment.start_server()
    admin = server.get_client()
    admin.timeout = MAX_LOAD_SECONDS
    since = get_current_time().date() - timedelta(days=DAYS + 1)
    paths = {
        "Vintages": "vintages",
        "Monitoring": "monitoring",
        "Monitoring of the whole log": f"monitoring?since={since}",
        "Monitoring by a model field": "monitoring?by=housing",
        "Monitoring by a policy input": "monitoring?by=channel",
        "Fairness": "fairness",
        "Fairness of the whole log": f"fairness?since={since}",
    }

    def request_report(path):
        deployment.execute_sql("UPDATE outcome_revisions SET revision = revision + 1")  # no cached metrics
        report = admin.get(f"/products/{PRODUCT}/{path}").raise_for_status().json()
        if path.startswith("fairness"):
            if not report["groups"]:
                raise RuntimeError(f"{path} found no protected group")
        elif (
            sum(cohort["loans"] for cohort in report.get("cohorts") or report["vintages"])
            < 0.09 * decision_count
        ):
            raise RuntimeError(f"{path} missed some loans")

    def describe_under_load(workload, runs):
        key = deployment.keys["scorer"]
        load = start_load(
            f"{server.url}/score", environment.bodies, CONNECTIONS, MAX_LOAD_SECONDS, key, PAUSE_MILLISECONDS
        )
        try:
            time.sleep(0.5)  # until wrk has connected
            seconds = measure_median_seconds(workload, runs)
        finally:
            load.send_signal(signal.SIGINT)  # wrk stops and reports
        result = finish_load(load)
        return f"{seconds:.2f} s; `/score` {result.rate:,.0f}/s, p99 {result.p99:.1f} ms"

    results = {}
    for name, path in paths.items():
        first, later = (measure_median_seconds(partial(request_report, path), runs) for runs in (1, 3))
        results[name] = f"{later:.2f} s; first request {first:.2f} s"
    results["The load alone"] = describe_under_load(partial(time.sleep, 3), 1)
    for name, path in paths.items():
        results[f"{name}, under load"] = describe_under_load(partial(request_report, path), 3)
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    options = parser.parse_args()
    columns = []
    with BenchmarkEnvironment(("logit",)) as environment:
        for database in options.databases:
            with environment.create_deployment(database) as deployment:
                columns.append(measure_reports(environment, deployment, options.decisions))
    header = (f"{options.decisions:,} decisions, {options.decisions // 10:,} loans", *options.databases)
    print_markdown(header, ((name, *(column[name] for column in columns)) for name in columns[0]))


if __name__ == "__main__":
    main()

"""How long each console page takes with a million decisions stored, about a third of them with outcomes."""

import argparse
import re
from datetime import timedelta
from functools import partial

import psutil

from app.clock import get_current_time
from app.schema.spec import ReadOptions
from app.services.evaluation.policy_changes import set_policy
from app.services.monitoring.daily_aggregates import update_daily_aggregates
from app.services.outcomes.recording import record_outcome_file
from app.simulation.portfolio import loans_csv
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.log_seeding import seed_decisions
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.console.client import ConsoleClient
from tests.support.fixtures import PRODUCT

DAYS = 730  # about as long as decisions are kept
REPEAT_COUNT = 5
UNREVIEWED_PERIOD = timedelta(days=1)


def fill_log(deployment, decision_count):
    """Seed the log: first-year approvals have outcomes, and all but the last day's referrals are reviewed."""
    set_policy(deployment.context, PRODUCT, "[review]\nbelow = 5\n", "benchmark")
    seeded = seed_decisions(deployment.context, PRODUCT, decision_count, days=DAYS)
    rows = (
        f"{application_id},{bad:d}\n"
        for application_id, approved, bad in seeded[: decision_count // 2]
        if approved
    )
    outcomes = "".join(["application_id,bad\n", *rows]).encode()
    record_outcome_file(deployment.context, PRODUCT, outcomes, ReadOptions(), "benchmark")
    deployment.execute_sql(
        "INSERT INTO reviews (decision_id, decision, reason, reviewer, reviewed_at) "
        "SELECT id, 'reject', 'Simulated.', 'benchmark', decided_at FROM decisions WHERE decision = 'refer' "
        f"AND decided_at < '{(get_current_time() - UNREVIEWED_PERIOD).date()}'"
    )
    update_daily_aggregates(deployment.context)  # as a worker's periodic task does


def build_requests(admin, server, decision_count):
    api, middle_number = server.get_client(), f"{decision_count // 2:07d}"
    rejected = api.get("/decisions", params={"decision": "reject", "limit": 1}).json()["decisions"][0]
    decision = f"decisions/{rejected['decision_id']}"
    paths = (
        *("overview", "apply", "referrals", "decisions", f"decisions?product={PRODUCT}&decision=refer"),
        *(f"decisions?application_id=A-{middle_number}", f"decisions?borrower_id=A-B{middle_number}"),
        *(f"decisions?id=a-b{middle_number}", f"decisions?id={rejected['decision_id']}"),
        *("decisions?final_decision=reject", "decisions?final_decision=refer", "decisions?superseded=false"),
        "decisions?decision=approve&final_decision=reject",
        f"apply?corrects={rejected['decision_id']}",
        *(decision, f"{decision}/replay", f"{decision}/notice", "monitoring", "outcomes", "training"),
        *("models", "models/2", "models/1/report", "policy", "keys", "audit"),
    )
    policy_version = api.get(f"/admin/products/{PRODUCT}/policy").json()["version"]
    upload = admin.upload_loans(loans_csv(5000), "new")

    def post_form(path, **form):
        return admin.post(path, data={"csrf": admin.csrf} | form)

    form_values = {
        f"field:{name}": value for name, value in rejected["application"].items() if value is not None
    }
    return {
        **{
            f"`{re.sub('[0-9a-f-]{36}', '…', path)}`": partial(admin.get, f"/console/{path}")
            for path in paths
        },
        "`GET /applications/…`": partial(api.get, f"/applications/{rejected['application_id']}"),
        "Decide, and show the result": lambda: post_form(
            "/console/apply", nonce=str(get_current_time()), **form_values
        ),
        "Back-test a cut-off": lambda: (
            admin.submit_policy("cutoff.score = 550\n", base_version=policy_version).response
        ),
        "Check the fields of 5,000 loans": partial(post_form, upload, target="bad", values_of="bad", bad="1"),
    }


def measure_pages(deployment, decision_count):
    server = deployment.start_server("--no-worker")
    process, timings = psutil.Process(server.process.pid), {}
    with ConsoleClient(server) as admin:
        admin.sign_in(deployment.keys["admin"], "/console/sign-in?next=/console/keys")
        for name, request in build_requests(admin, server, decision_count).items():

            def request_page(name=name, request=request):
                if 'role="alert"' in request().raise_for_status().text:
                    raise RuntimeError(f"{name} shows an error")

            first_seconds, cpu_before = measure_median_seconds(request_page, 1), sum(process.cpu_times()[:2])
            median_seconds = measure_median_seconds(request_page, REPEAT_COUNT)
            cpu_seconds = (sum(process.cpu_times()[:2]) - cpu_before) / REPEAT_COUNT
            timings[name] = [
                f"{1000 * seconds:,.0f}" for seconds in (first_seconds, median_seconds, cpu_seconds)
            ]
    return timings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=1_000_000)
    parser.add_argument("--database", action="append", choices=DATABASES)
    arguments = parser.parse_args()
    with BenchmarkEnvironment(("logit", "lvq")) as environment:
        for database in arguments.database or DATABASES:
            with environment.create_deployment(database) as deployment:
                fill_log(deployment, arguments.decisions)
                timings = measure_pages(deployment, arguments.decisions)
            header = (
                f"Page, on {database}",
                "First, ms",
                f"Median of {REPEAT_COUNT}, ms",
                "Server's CPU, ms",
            )
            print_markdown(header, [(name, *times) for name, times in timings.items()])


if __name__ == "__main__":
    main()

"""How long the filtered audit trail takes, in the API and the console, with a million simulated entries."""

import argparse
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import batched

from app.storage.audit import audit_trail
from benchmarks.environment import DATABASES, BenchmarkEnvironment
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_median_seconds
from tests.console.client import ConsoleClient

REPEAT_COUNT = 5
START_TIME, DURATION = datetime(2020, 1, 1, tzinfo=UTC), timedelta(days=730)
FILTERS_BY_NAME = {
    "No filter": {},
    "A frequent actor": {"actor": "system"},
    "A person with two names": {"actor": "person:1"},
    "An absent action": {"action": "absent"},
    "One early day": {"since": "2020-01-02", "until": "2020-01-02"},
    "A product and a year": {"product": "cars", "until": "2020-12-31"},
    "Frequent actor and action, never together": {"actor": "system", "action": "decision.settle"},
    "Frequent actor and product, never together": {"actor": "system", "product": "homes"},
}


def generate_events(entry_count):
    for index in range(entry_count):
        if index % 2:
            actor, action, product = "system", "outcomes.record", "cars"
        else:
            name = "Simulated" if index < entry_count / 2 else "Renamed"
            actor, action, product = f"{name} (person:{index // 2 % 200})", "decision.settle", "homes"
        timestamp = START_TIME + DURATION * (index / entry_count)
        yield {"at": timestamp, "actor": actor, "action": action, "product": product, "detail": {"n": index}}


def measure_milliseconds(client, path, parameters):
    request = partial(client.get, path, params=parameters)
    return f"{1000 * measure_median_seconds(lambda: request().raise_for_status(), REPEAT_COUNT):,.0f}"


def measure_filters(deployment):
    server, rows = deployment.start_server("--no-worker"), []
    with ConsoleClient(server) as admin:
        admin.sign_in(deployment.keys["admin"], "/console/sign-in?next=/console/keys")
        for name, filters in FILTERS_BY_NAME.items():
            page_filters = {key.replace("product", "only_product"): value for key, value in filters.items()}
            api_time = measure_milliseconds(server.get_client(), "/admin/audit", filters)
            rows.append((name, api_time, measure_milliseconds(admin, "/console/audit", page_filters)))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--database", action="append", choices=DATABASES)
    arguments = parser.parse_args()
    with BenchmarkEnvironment(("logit",)) as environment:
        for database in arguments.database or DATABASES:
            with environment.create_deployment(database) as deployment:
                for events in batched(generate_events(arguments.entries), 10_000, strict=False):
                    with deployment.context.database.write() as connection:
                        connection.execute(audit_trail.insert(), events)
                if database == "postgresql":  # as autovacuum does; SQLite runs without statistics
                    deployment.execute_sql("ANALYZE audit_trail")
                rows = measure_filters(deployment)
            print_markdown((f"Filter, on {database}", "API, ms", "Console, ms"), rows)


if __name__ == "__main__":
    main()

"""POST /score beside other model servers: one server core, wrk on the other, medians of alternating runs."""

import argparse
import re
import sys
from contextlib import contextmanager
from functools import partial

from app.services.evaluation.policy_changes import set_policy
from app.services.registry.loading import load_model
from benchmarks.challenger import list_challenges
from benchmarks.credit_policy import add_inputs, build_policy, calibrate_policy
from benchmarks.environment import DATABASES, BenchmarkEnvironment, run_verified_load
from benchmarks.load import compute_median_load, write_bodies
from benchmarks.markdown import print_markdown
from benchmarks.peer_servers import MLSERVER, UPPER_BOUND_SERVERS, UVICORN_APPS, PeerServers
from tests.support.challenges import start_challenger
from tests.support.fixtures import PRODUCT

TREE_PEER = "FastAPI + onnxruntime, 300 trees"


@contextmanager
def run_lendscore_server(environment, database, family, toml=None, bodies=None, challenger=None):
    with environment.create_deployment(database, family) as deployment:
        if toml:
            set_policy(deployment.context, PRODUCT, toml, "benchmark")
        if challenger:
            start_challenger(deployment.context, share=0.1, **challenger)
        yield partial(run_verified_load, deployment, deployment.start_server(), bodies or environment.bodies)
        conditions = "decision = 'reject'", "decision = 'refer'", """reply LIKE '%"offer":{%'"""
        averages = ", ".join(f"avg(CASE WHEN {condition} THEN 1.0 ELSE 0.0 END)" for condition in conditions)
        ((rejected, referred, offered),) = deployment.execute_sql(f"SELECT {averages} FROM decisions")
        print(
            f"  {rejected:.0%} rejected, {referred:.0%} referred, {offered:.0%} with an offer",
            file=sys.stderr,
        )


def build_policy_servers(environment, database):
    """Return the factories of the champion's servers under a full policy, without offers and with them."""
    family, applications = environment.champion, add_inputs(environment.applications)
    bodies = write_bodies(
        environment.directory / "policy_bodies.jsonl",
        ({"application_id": "@ID", "application": application} for application in applications),
    )
    with environment.create_deployment(database, family) as deployment:
        artifact = load_model(deployment.context, PRODUCT, environment.versions[family])
    cutoff, offer = calibrate_policy(artifact, applications)
    return {
        f"Lendscore, `{family}` (champion), {label}, {database}": partial(
            run_lendscore_server, environment, database, family, build_policy(cutoff) + toml, bodies
        )
        for label, toml in (("full policy", ""), ("full policy and offers", offer))
    }


def build_challenge_servers(environment, database):
    """Return the factories of servers that send a tenth of the applicants to a challenger."""
    return {
        f"Lendscore, `{family}`, challenged by {label}, {database}": partial(
            run_lendscore_server, environment, database, family, challenger=challenger
        )
        for family, label, challenger in list_challenges(environment)
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=4, help="of each run at 64 connections")
    parser.add_argument("--families", nargs="*", default=(), help="all unless given")
    parser.add_argument("--databases", nargs="+", choices=DATABASES, default=DATABASES)
    parser.add_argument("--servers", default="", help="a regular expression; runs only the names that match")
    options = parser.parse_args()

    with BenchmarkEnvironment(tuple(options.families), options.databases) as environment:
        peer_servers = PeerServers(
            environment.directory, environment.loans, environment.bodies, environment.applications
        )
        server_factories = {
            name: partial(peer_servers.run_server, name) for name in (*MLSERVER, *UVICORN_APPS)
        }
        peers = [name for name in server_factories if name not in UPPER_BOUND_SERVERS]
        for database in options.databases:
            for family in environment.versions:
                name = f"Lendscore, `{family}`{' (champion)' * (family == environment.champion)}, {database}"
                server_factories[name] = partial(run_lendscore_server, environment, database, family)
        if "PostgreSQL" in options.databases:
            server_factories |= build_policy_servers(environment, "PostgreSQL")
            server_factories |= build_challenge_servers(environment, "PostgreSQL")
        server_factories = {
            name: run for name, run in server_factories.items() if re.search(options.servers, name)
        }
        saturated_loads, single_connection_loads = ({name: [] for name in server_factories} for _ in range(2))
        for _ in range(options.rounds):
            for name, run_server in server_factories.items():
                with run_server() as load:
                    single_connection_loads[name].append(load(1, 1))  # this also warms the server
                    saturated_loads[name].append(load(64, options.seconds))
                    print(name, saturated_loads[name][-1], file=sys.stderr)

    rates = {name: compute_median_load(loads).rate for name, loads in saturated_loads.items()}
    reference_rates = (
        max((rates[name] for name in peers if name in rates), default=None),
        rates.get(TREE_PEER),
    )
    rows = []
    for name in server_factories:
        load, single_connection = (
            compute_median_load(saturated_loads[name]),
            compute_median_load(single_connection_loads[name]),
        )
        rows.append(
            (
                name,
                f"{load.rate:,.0f}",
                *(f"{load.rate / rate:.2f}" if rate else "" for rate in reference_rates),
                f"{load.p99:.1f}",
                f"{single_connection.p50:.2f}",
            )
        )
    print_markdown(
        (
            "Server",
            "Requests/s",
            "× fastest peer",
            "× onnxruntime, 300 trees",
            "p99, ms",
            "p50 at one connection, ms",
        ),
        rows,
    )


if __name__ == "__main__":
    main()

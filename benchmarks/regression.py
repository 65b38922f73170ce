"""Training, serving, file scoring and start-up in this tree beside earlier commits, in alternating runs."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from app.simulation.portfolio import SPEC, generate_applications, loans_csv
from benchmarks.environment import INITDB_OPTIONS, LOAN_COUNT, POSTGRESQL_SETTINGS
from benchmarks.load import CLIENT_CORE, SERVER_CORE, run_load, write_bodies
from benchmarks.markdown import print_markdown
from benchmarks.timing import measure_command
from tests.support.deployment import LENDSCORE, Installation
from tests.support.postgres import PostgresServer

REPOSITORY = Path(__file__).parents[1]
FAMILIES = ("logit", "boost")
SCORED_ROW_COUNT = 200_000


def export_commit(commit, directory):
    """Its dependencies must be installed in the current environment."""
    directory.mkdir()
    archive = subprocess.check_output(["git", "archive", commit], cwd=REPOSITORY)
    subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
    return directory


def prepare_products(deployment, training_options):
    """Train one product per family, each live, and create a key."""
    for family in FAMILIES:
        deployment.run_cli("train", *training_options, "--product", family, "--model", family)
    deployment.keys["scorer"] = deployment.run_cli(
        "keys", "create", "--role=scorer", "--name=load"
    ).stdout.strip()


def measure_commands(deployment, directory, training_options):
    commands = {
        "Default `train`, s": ("train", *training_options, "--product", f"default-{time.time_ns()}"),
        "`score` of a file, `boost`, s": ("score", directory / "new.csv", "--product=boost", "--out=out.csv"),
    }
    return {name: measure_command(deployment, *arguments).seconds for name, arguments in commands.items()}


def measure_serving(deployment, directory, seconds):
    started = time.perf_counter()
    with deployment.run_server("--no-worker") as server:
        timings = {"`serve` until ready, s": time.perf_counter() - started}
        for family in FAMILIES:
            load = f"{server.url}/score", directory / f"{family}.jsonl", 64
            run_load(*load, 1, deployment.keys["scorer"])  # warm-up
            timings[f"`/score`, `{family}`, requests/s"] = run_load(
                *load, seconds, deployment.keys["scorer"]
            ).rate
    return timings


def write_inputs(directory):
    (directory / "loans.csv").write_bytes(loans_csv(LOAN_COUNT, seed=0))
    (directory / "new.csv").write_bytes(loans_csv(SCORED_ROW_COUNT, seed=2))
    (directory / "spec.toml").write_text(SPEC)
    for family in FAMILIES:
        bodies = (
            {"product": family, "application_id": "@ID", "application": application}
            for application in generate_applications(5000, seed=1)[0]
        )
        write_bodies(directory / f"{family}.jsonl", bodies)
    return directory / "loans.csv", "--spec", directory / "spec.toml", "--score-protected"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commits", nargs="+")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=3, help="of each run at 64 connections")
    options = parser.parse_args()
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(
            PostgresServer(*POSTGRESQL_SETTINGS, prefix=CLIENT_CORE, initdb=INITDB_OPTIONS)
        )
        training_options = write_inputs(directory)
        sources = {
            commit: export_commit(commit, directory / f"source-{commit}") for commit in options.commits
        }
        deployments = {}
        for name, source in (sources | {"This tree": REPOSITORY}).items():
            pair = (
                Installation(directory / name / "commands"),
                Installation(
                    directory / name / "server", postgres.create_database(), command=(*SERVER_CORE, LENDSCORE)
                ),
            )
            for deployment in map(stack.enter_context, pair):
                deployment.environment["PYTHONPATH"] = str(source)
                deployment.environment.pop("PYTHONDONTWRITEBYTECODE", None)
                prepare_products(deployment, training_options)
            deployments[name] = pair
        results = defaultdict(lambda: defaultdict(list))
        for _ in range(options.rounds):
            for name, (commands, server) in deployments.items():
                timings = measure_commands(commands, directory, training_options)
                for metric_name, value in (
                    timings | measure_serving(server, directory, options.seconds)
                ).items():
                    results[metric_name][name].append(value)
    rows = [
        (metric_name, *(f"{statistics.median(values):,.2f}" for values in by_name.values()))
        for metric_name, by_name in results.items()
    ]
    print_markdown(("Median", *deployments), rows)


if __name__ == "__main__":
    main()

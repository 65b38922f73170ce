"""Install the committed project in each way that users do, then train, serve and score on both databases.

    python -m benchmarks.install LOANS.csv --target COLUMN --bad VALUE

It downloads every dependency. `lowest` takes the oldest releases that pyproject.toml allows, and needs uv.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.markdown import print_header, print_row
from tests.support.deployment import Installation
from tests.support.docker import PROJECT_ROOT, run_build_stage
from tests.support.postgres import PostgresServer

FAMILIES = ("logit", "lvq", "svm")
GIT_URL = f"git+{PROJECT_ROOT.as_uri()}"


def _run_command(*command):
    subprocess.run(command, check=True, stdout=sys.stderr)


def _pip_install(directory, requirement):
    _run_command(sys.executable, "-m", "venv", directory / "env")
    _run_command(directory / "env/bin/pip", "install", "--quiet", requirement)
    return directory / "env/bin"


def install_from_wheel(directory):
    _run_command("git", "clone", "--quiet", PROJECT_ROOT, directory / "clone")
    _run_command(sys.executable, "-m", "build", "--outdir", directory / "dist", directory / "clone")
    return _pip_install(directory, next((directory / "dist").glob("*.whl")))


def install_from_git(directory):
    return _pip_install(directory, GIT_URL)


def install_lowest_versions(directory):
    _run_command("git", "clone", "--quiet", PROJECT_ROOT, directory / "clone")
    _run_command("uv", "venv", "--quiet", "--python", sys.executable, directory / "env")
    options = ("--quiet", "--python", directory / "env", "--resolution", "lowest-direct")
    _run_command(
        "uv",
        "pip",
        "install",
        *options,
        "--requirement",
        directory / "clone/pyproject.toml",
        directory / "clone",
    )
    return directory / "env/bin"


INSTALL_METHODS = {
    "wheel": install_from_wheel,
    "git": install_from_git,
    "dockerfile": run_build_stage,
    "lowest": install_lowest_versions,
}


def iter_scoring_families(deployment, training_arguments):
    models = [f"--model={family}" for family in FAMILIES]
    trained = deployment.run_cli_json("train", *training_arguments, "--product", "loans", *models)
    deployment.keys["admin"] = deployment.run_cli("keys", "create", "--role=admin", "--name=a").stdout.strip()
    server = deployment.start_server()
    admin = server.get_client()
    for page in ("/docs", "/console"):
        admin.get(page, follow_redirects=True).raise_for_status()
    for model in trained["models"]:
        force_body = {"force": True, "reason": "Every family must serve."}
        admin.post(
            f"/admin/products/loans/models/{model['version']}/promote", json=force_body
        ).raise_for_status()
        example = admin.get("/products/loans/schema").json()["examples"][0]
        yield server.score(example, role="admin").raise_for_status().json()["model"]["family"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--way", action="append", choices=INSTALL_METHODS)
    arguments, data_options = parser.parse_known_args()
    print_header("Installed from", "Install, s", "Database", "Families that scored over HTTP")
    with PostgresServer() as postgres:
        for method in arguments.way or INSTALL_METHODS:
            with tempfile.TemporaryDirectory() as temporary_directory:
                started = time.monotonic()
                command = INSTALL_METHODS[method](Path(temporary_directory)) / "lendscore"
                seconds = time.monotonic() - started
                for name, url in (("SQLite", None), ("PostgreSQL", postgres.create_database())):
                    with Installation(Path(temporary_directory) / name, url, command=[command]) as deployment:
                        scored_families = list(
                            iter_scoring_families(deployment, [arguments.file.resolve(), *data_options])
                        )
                    assert sorted(scored_families) == sorted(FAMILIES), scored_families
                    print_row(method, f"{seconds:.0f}", name, ", ".join(scored_families))


if __name__ == "__main__":
    main()

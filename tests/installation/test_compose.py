import os
import re
import stat
import subprocess

import psycopg
import pytest
import yaml
from psycopg import sql

from app.settings import Settings
from tests.support.deployment import Installation, Server, wait_until
from tests.support.docker import (
    OFFLINE_BUILD_ENVIRONMENT,
    PROJECT_ROOT,
    find_compose_command,
    load_compose_file,
    parse_dockerfile,
    rebase_paths,
    run_build_stage,
)
from tests.support.postgres import find_free_port

SETTING_NAMES = ["FORWARDED_ALLOW_IPS", *(f"LENDSCORE_{name.upper()}" for name in Settings.model_fields)]


def resolve_services(variables):
    """Return the services as Compose resolves them in a shell that sets `variables`."""
    compose_command = find_compose_command()
    if compose_command is None:
        pytest.skip("Docker Compose is not installed")
    environment = {name: value for name, value in os.environ.items() if name not in SETTING_NAMES} | variables
    completed = subprocess.run(
        [*compose_command, "config"], cwd=PROJECT_ROOT, env=environment, capture_output=True, check=True
    )
    return yaml.safe_load(completed.stdout)["services"]


def test_compose_file_lists_every_setting():
    assert set(SETTING_NAMES) <= load_compose_file()["x-lendscore"]["environment"].keys()


def test_compose_passes_every_setting_through():
    variables = {name: f"value of {name}" for name in SETTING_NAMES}
    services = resolve_services(variables)
    for name in ("api", "worker", "demo"):
        assert variables.items() <= services[name]["environment"].items()


def test_compose_leaves_unset_settings_unset():
    environment = resolve_services({})["api"]["environment"]
    assert {name: environment[name] for name in SETTING_NAMES if environment.get(name) is not None} == {
        "LENDSCORE_DATABASE_URL": "postgresql://lendscore@database:5432/lendscore"
    }


@pytest.mark.parametrize("ports", ["", "8000-8001"])
def test_compose_publishes_only_the_api_on_loopback(ports):
    services = resolve_services({"API_PORTS": ports})
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    assert all("127.0.0.1" in str(port) and "8000" in str(port) for port in services["api"]["ports"])
    assert ("8001" in str(services["api"]["ports"])) == bool(ports)
    assert {name for name in services if "healthcheck" in services[name]} == {"database", "api", "worker"}


def test_image_has_two_stages_and_non_root_user():
    _, last_stage = parse_dockerfile()
    assert int(dict(last_stage)["USER"]) > 0


def create_password_user(postgres, user, password, database):
    """Create a user and a database, as the PostgreSQL image does from its POSTGRES_* variables."""
    rules = postgres.directory / "data" / "pg_hba.conf"
    rules.write_text(f"host all {user} 127.0.0.1/32 scram-sha-256\n{rules.read_text()}")
    with psycopg.connect(postgres.build_url(), autocommit=True) as connection:
        connection.execute(sql.SQL("CREATE USER {} PASSWORD {}").format(sql.Identifier(user), password))
        connection.execute(f"CREATE DATABASE {database} OWNER {user}")
        connection.execute("SELECT pg_reload_conf()")


def test_services_run_with_compose_commands_and_environments(tmp_path, postgres):
    bin_directory = run_build_stage(tmp_path, OFFLINE_BUILD_ENVIRONMENT)
    services, port = load_compose_file()["services"], find_free_port()
    secrets, home = tmp_path / "var/lib/secrets", tmp_path / "var/lib/lendscore"
    secrets.mkdir(parents=True)

    def localise(text):
        text = (
            rebase_paths(tmp_path, text)
            .replace("database:5432", "127.0.0.1:5432")
            .replace("0.0.0.0", "127.0.0.1")
        )
        return text.replace("5432", str(postgres.port)) if "5432" in text else text.replace("8000", str(port))

    def create_container(name):
        installation = Installation(home, command=["env"])
        installation.environment = {
            key: localise(re.sub(r"\$\{\w+:-(.*)\}", r"\1", value))
            for key, value in services[name]["environment"].items()
            if value is not None
        }
        installation.environment |= {
            "PATH": f"{bin_directory}:{postgres.binary_directory}:{os.defpath}",
            **OFFLINE_BUILD_ENVIRONMENT,
        }
        return installation

    def get_command(name):
        return [localise(word) for word in services[name]["command"]]

    def check_health(name, expected_status=0):
        create_container(name).run_cli(
            *map(localise, services[name]["healthcheck"]["test"][1:]), expected_status=expected_status
        )

    create_container("secrets").run_cli(*get_command("secrets"))
    first_secrets = {path.name: path.read_text() for path in secrets.iterdir()}
    create_container("secrets").run_cli(*get_command("secrets"))
    assert first_secrets == {path.name: path.read_text() for path in secrets.iterdir()}
    assert {stat.S_IMODE(path.stat().st_mode) for path in secrets.iterdir()} == {0o600}

    database = create_container("database").environment
    password = (secrets / database["POSTGRES_PASSWORD_FILE"]).read_text().strip()
    create_password_user(postgres, database["POSTGRES_USER"], password, database["POSTGRES_DB"])
    check_health("database")

    demo = create_container("demo").run_cli(*get_command("demo"))
    check_health("api", expected_status=1)
    with create_container("api") as api, create_container("worker") as worker:
        key_command = demo.stdout.partition("docker compose exec api ")[2].split()
        key = api.run_cli(*key_command).stdout.strip()
        server_process, server_log = api.start_cli(*get_command("api"))
        _, worker_log = worker.start_cli(*get_command("worker"))
        server = Server(server_process, port, server_log, {"admin": key})
        wait_until(server.is_ready)
        check_health("api")
        check_health("worker")

        example = server.get_client().get("/products/demo/schema").json()["examples"][0]
        assert server.score(example, role="admin").json()["product"] == "demo"
        job = server.get_client().post("/admin/retrain", data={"product": "demo", "model": "logit"}).json()
        assert server.wait_for_job(job["job_id"])["status"] == "succeeded"
        server.close_clients()
    logs = demo.stdout + demo.stderr + server_log.read_text() + worker_log.read_text()
    assert key not in logs
    assert password not in logs

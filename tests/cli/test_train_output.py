"""What `train` and `inspect` print about directions and promotion."""

import re
import shlex

import pytest

from app.services.registry.loading import get_version_run
from tests.support.directed_loans import generate_loans_csv

OUTCOME_OPTIONS = ("--target", "bad", "--bad", "1")
TRAIN_COMMAND = ("train", "loans.csv", "--product", "small", "--model", "logit")


@pytest.fixture
def empty_deployment(create_deployment):
    with create_deployment(trained=False) as deployment:
        (deployment.directory / "loans.csv").write_bytes(generate_loans_csv())
        yield deployment


def test_refused_first_model_prints_working_promote_command(empty_deployment):
    (empty_deployment.directory / "loans.csv").write_bytes(generate_loans_csv(signal=0))
    output = empty_deployment.run_cli(*TRAIN_COMMAND, *OUTCOME_OPTIONS).stdout
    (command,) = [line.partition("lendscore ")[2] for line in output.splitlines() if "models promote" in line]
    promotion = empty_deployment.run_cli_json(*shlex.split(command))
    assert (promotion["live"], promotion["forced"]) == (1, True)


def test_monotone_option_is_reused_until_options_are_restated(empty_deployment):
    def train_and_get_mode(*options):
        version = empty_deployment.run_cli_json(*TRAIN_COMMAND, *options)["champion"]
        with empty_deployment.context.database.read() as connection:
            return get_version_run(connection, "small", version).spec["monotone"]

    assert train_and_get_mode(*OUTCOME_OPTIONS, "--monotone", "none") == "none"
    assert train_and_get_mode() == "none"
    assert train_and_get_mode(*OUTCOME_OPTIONS) == "auto"


def test_unknown_monotone_mode_is_named(empty_deployment):
    result = empty_deployment.run_cli(
        "inspect", "loans.csv", *OUTCOME_OPTIONS, "--monotone", "up", expected_status=2
    )
    assert "monotone" in result.stderr


def test_inspect_shows_each_direction_and_its_source(empty_deployment):
    (empty_deployment.directory / "spec.toml").write_text('[fields.ratio]\nmonotone = "increasing"')
    command = "inspect", "loans.csv", "--spec", "spec.toml", *OUTCOME_OPTIONS
    summary = empty_deployment.run_cli_json(*command)
    assert [
        (direction["field"], direction["shape"], direction["source"]) for direction in summary["directions"]
    ] == [
        ("arrears", "increasing", "name"),
        ("ratio", "increasing", "spec"),
        ("tenure", "decreasing", "data"),
    ]
    assert summary["excluded"] == ["noise"]
    toml = empty_deployment.run_cli(*command, "--monotone", "none").stdout
    assert "# Direction from the spec: risk rises with the value.\n" in toml
    assert "# Direction from the data: risk falls with the value (not enforced" in toml
    toml = empty_deployment.run_cli(*command).stdout
    assert "# Not scored: the loans show no effect" in toml.partition("[fields.noise]")[2]


def test_inspect_accepts_too_few_loans(empty_deployment):
    (empty_deployment.directory / "loans.csv").write_text("arrears,bad\n0,0\n1,1\n3,0\n")
    assert empty_deployment.run_cli_json("inspect", "loans.csv", *OUTCOME_OPTIONS)["directions"] == []


def test_train_table_shows_reversals(empty_deployment):
    output = empty_deployment.run_cli(*TRAIN_COMMAND, "--model", "lvq", *OUTCOME_OPTIONS).stdout
    assert re.search(r"Test AUC +Reversals", output)
    assert re.search(r"logit +[\d.]+ +[\d.]+ +never .* champion", output)
    assert re.search(r"lvq +[\d.]+ +[\d.]+ +[\d.]+% ", output)
    assert "among those that never reverse" in output

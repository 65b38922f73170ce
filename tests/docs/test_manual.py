"""The manual's commands run, its examples are accepted, and its links resolve."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import typer

from app.cli.main import build_cli
from app.services.evaluation.policy_changes import set_policy
from tests.support.deployment import LENDSCORE, Installation
from tests.support.fixtures import PRODUCT
from tests.support.postgres import find_free_port

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def read_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.M | re.S)


def test_getting_started_runs_from_top_to_bottom(tmp_path):
    commands = "".join(read_code_blocks("getting-started.md", "sh")).replace("8000", str(find_free_port()))
    environment = Installation(tmp_path).environment | {"PATH": f"{LENDSCORE.parent}:{os.environ['PATH']}"}
    script = f"set -eu; trap 'kill $!; wait' EXIT\n{commands}"
    completed = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stderr
    assert '"decision":"approve"' in completed.stdout
    assert "Version 8 of 'consumer' is live." in completed.stdout
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 3001


def test_example_policies_can_be_set(sqlite_deployment):
    versions = [
        set_policy(sqlite_deployment.context, PRODUCT, toml, "test")["version"]
        for toml in read_code_blocks("policy.md", "toml")
    ]
    assert versions == [2, 3, 4, 5]


@parametrize_pages
def test_documented_commands_and_options_exist(page):
    cli = typer.main.get_command(build_cli())
    for line in re.findall(
        r"(?:^|[`(])lendscore ([a-z][^`)\n>#]*)", page.read_text().replace("\\\n", " "), re.M
    ):
        command, words = cli, line.split()
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0).split("|")[0].rstrip("\\")]
        known_options = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        assert set(re.findall(r"--[a-z-]+", line)) <= known_options, line


@parametrize_pages
def test_links_resolve(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        name, _, anchor = target.partition("#")
        linked_page = page.parent / name if name else page
        assert linked_page.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked_page.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ], target

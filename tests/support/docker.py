"""The Dockerfile and the Compose file, emulated by plain processes on machines without a Docker engine."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import yaml

PROJECT_ROOT = Path(__file__).parents[2]
# Libraries come from the test environment, so pip finds each pin satisfied and downloads nothing.
# benchmarks/install.py runs the same steps in an empty environment.
OFFLINE_BUILD_ENVIRONMENT = {
    "PYTHONPATH": sysconfig.get_path("purelib"),
    "PIP_NO_INDEX": "1",
    "PIP_NO_BUILD_ISOLATION": "0",
}


def parse_dockerfile():
    """Return the Dockerfile's stages, each a list of (instruction, arguments)."""
    text = (PROJECT_ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    stages = []
    for line in text.splitlines():
        if line.startswith("FROM "):
            stages.append([])
        if line and not line.startswith("#"):
            stages[-1].append(tuple(line.split(maxsplit=1)))
    return stages


def rebase_paths(root, text):
    """Return `text` with the image's directories moved under `root`."""
    return re.sub(r"(/opt/lendscore|/var/lib/(?:lendscore|secrets))", rf"{root}\1", text)


def run_build_stage(root, environment=()):
    """Install as the Dockerfile does, from only the files that .dockerignore allows. Return the bin directory."""
    source = root / "source"
    source.mkdir(parents=True)
    allowed = re.findall(r"^!(.+)$", (PROJECT_ROOT / ".dockerignore").read_text(), re.MULTILINE)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for instruction, arguments in parse_dockerfile()[0]:
        if instruction == "COPY":
            *names, target = arguments.split()
            for name in names:
                assert name in allowed, f".dockerignore keeps {name} out of the build"
                copy = shutil.copytree if (PROJECT_ROOT / name).is_dir() else shutil.copy
                copy(PROJECT_ROOT / name, source / target)
        elif instruction == "RUN":
            variables = os.environ | {"PATH": path} | dict(environment)
            subprocess.run(rebase_paths(root, arguments), shell=True, check=True, cwd=source, env=variables)
    shutil.rmtree(source)  # the last stage copies only the environment
    return root / "opt/lendscore/bin"


def find_compose_command():
    """Return the Compose command, or None if it is not installed."""
    for command in (["docker-compose"], ["docker", "compose"]):
        if (
            shutil.which(command[0])
            and not subprocess.run([*command, "version"], capture_output=True).returncode
        ):
            return command
    return None


def load_compose_file():
    return yaml.safe_load((PROJECT_ROOT / "docker-compose.yml").read_text())

"""Virtual environments for the peers, so that their pins never affect Lendscore's."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

WORK_DIRECTORY = Path(__file__).parent / ".work"
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
NO_TELEMETRY = {
    "ORT_DISABLE_TELEMETRY": "1",
    "BENTOML_DO_NOT_TRACK": "True",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def ensure_peer_python(name: str, requirements: Sequence[str], base: str = "python3.14") -> Path:
    """Return the interpreter of an environment with `requirements`, created on first use.

    `base` is the newest Python for which the peer has builds.
    """
    directory = WORK_DIRECTORY / "peers" / name
    python, installed_file, expected_requirements = (
        directory / "bin" / "python",
        directory / "requirements.txt",
        "\n".join(requirements),
    )
    if not installed_file.exists() or installed_file.read_text() != expected_requirements:
        print(f"Installing {name}...", file=sys.stderr)
        subprocess.run([base, "-m", "venv", "--clear", directory], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *requirements], check=True, stdout=sys.stderr
        )
        installed_file.write_text(expected_requirements)
    return python


def build_peer_environment() -> dict[str, str]:
    return {**os.environ, **ONE_THREAD, **NO_TELEMETRY}

"""Schemathesis against a server's own OpenAPI document."""

import re
import subprocess
import sys
from pathlib import Path

from tests.support.fixtures import PRODUCT

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Random path parameters would almost never name an existing product or version.
KNOWN_PARAMETERS_CONFIG = f'[parameters]\n"path.product" = "{PRODUCT}"\n"path.version" = 1\n'


def fuzz_server(deployment, server, examples, phases="examples,fuzzing", config=KNOWN_PARAMETERS_CONFIG):
    """Return the number of requests sent. Fail on a server error or a response that the document does not allow."""
    (deployment.directory / "schemathesis.toml").write_text(config)
    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
        *("--header", f"Authorization: Bearer {deployment.keys['admin']}", "--checks", CHECKS),
        *("--phases", phases, "--max-examples", str(examples), "--seed", "1", "--no-shrink", "--no-color"),
        *("--suppress-health-check", "all", "--request-timeout", "120"),
    ]
    completed = subprocess.run(
        command, cwd=deployment.directory, env=deployment.environment, capture_output=True, text=True
    )
    assert completed.returncode == 0, completed.stdout + completed.stderr + server.log_path.read_text()
    assert not re.search("Traceback|_failed", server.log_path.read_text()), server.log_path.read_text()
    return int(re.search(r"(\d+) generated", completed.stdout)[1])

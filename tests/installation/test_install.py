import subprocess
import sys

from tests.support.deployment import Installation
from tests.support.docker import OFFLINE_BUILD_ENVIRONMENT, PROJECT_ROOT


def test_git_url_install_migrates_and_runs_elsewhere(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    with Installation(tmp_path / "elsewhere", command=[tmp_path / "env/bin/lendscore"]) as deployment:
        deployment.environment |= OFFLINE_BUILD_ENVIRONMENT
        install_command = [
            tmp_path / "env/bin/pip",
            "install",
            "--no-deps",
            "--ignore-installed",
            f"git+{PROJECT_ROOT.as_uri()}",
        ]
        subprocess.run(install_command, check=True, env=deployment.environment)
        assert deployment.run_cli_json("keys", "list") == {"keys": []}
    assert list((tmp_path / "env").glob("lib/*/site-packages/app/migrations/versions/0001_*.py"))

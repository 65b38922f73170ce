import os
import signal
import stat

from app.simulation.portfolio import loans_csv
from tests.support.deployment import wait_until
from tests.support.fixtures import PRODUCT


def test_output_over_a_public_file_is_owner_only(sqlite_deployment, tmp_path):
    source, output_path = tmp_path / "loans.csv", tmp_path / "scored.csv"
    source.write_bytes(loans_csv(20, seed=5))
    output_path.touch()
    output_path.chmod(0o644)
    sqlite_deployment.run_cli("score", source, "--product", PRODUCT, "--out", output_path)
    assert stat.S_IMODE(output_path.stat().st_mode) == 0o600


def test_sigterm_leaves_no_partial_file(sqlite_deployment, tmp_path):
    source = tmp_path / "pipe"
    os.mkfifo(source)  # it has no writer, so the command blocks after it opens its output
    process, _ = sqlite_deployment.start_cli(
        "score", source, "--product", PRODUCT, "--out", tmp_path / "out.csv"
    )
    wait_until(lambda: list(tmp_path.glob("*/partial")))
    process.terminate()
    assert (process.wait(30), list(tmp_path.iterdir())) == (128 + signal.SIGTERM, [source])

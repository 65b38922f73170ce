"""Import a card that optbinning fitted, and compare the served score with optbinning's own points on every row."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.peer_environments import build_peer_environment, ensure_peer_python
from benchmarks.public_datasets import get_data_directory
from tests.support.deployment import Installation

PEER_SCRIPT = Path(__file__).parent / "peers" / "optbinning_card.py"


def count_differences(deployment: Installation, name: str) -> tuple[int, int]:
    """Return the number of rows, and of those whose score is not optbinning's points, rounded."""
    loans_path = get_data_directory() / "clean" / f"{name}.csv"
    card_path, points_path, scored_path = (
        deployment.directory / f"{name}-{kind}.csv" for kind in ("card", "points", "scored")
    )
    python = ensure_peer_python("optbinning-files", ("optbinning", "pandas"))
    subprocess.run(
        [python, PEER_SCRIPT, loans_path, card_path, points_path], check=True, env=build_peer_environment()
    )
    deployment.run_cli(
        "models", "import", card_path, "--product", name, "--scale", "600,50,20", "--score-protected"
    )
    deployment.run_cli("models", "promote", "--product", name, "--force", "--reason", "Benchmark")
    deployment.run_cli("score", loans_path, "--product", name, "--out", scored_path)
    scores = pl.read_csv(scored_path)["score"].to_numpy()
    return len(scores), int((scores != np.floor(np.loadtxt(points_path) + 0.5)).sum())


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Installation(directory) as deployment:
        for name in ("hmeq", "taiwan"):
            row_count, difference_count = count_differences(deployment, name)
            print(f"{name}: {difference_count:,} of {row_count:,} scores differ from optbinning's points")


if __name__ == "__main__":
    main()

"""`lendscore score` and `lendscore train` on large simulated files, as whole processes on both cores."""

import argparse
import statistics
import tempfile

from benchmarks.markdown import print_markdown
from benchmarks.peer_environments import WORK_DIRECTORY, ensure_peer_python
from benchmarks.peer_servers import SOURCE_DIRECTORY
from benchmarks.simulated_files import write_simulated_file
from benchmarks.timing import measure_command, measure_process
from tests.support.deployment import Installation

DATA_OPTIONS = ("--product", "p", "--target", "bad", "--bad", "1", "--score-protected")


def measure_scoring(deployment):
    directory = deployment.directory
    training_path, million_rows_path = (
        write_simulated_file(directory / "past.csv", 50_000),
        write_simulated_file(directory / "million.csv", 1_000_000),
    )
    peer_command = (
        ensure_peer_python("optbinning-files", ("optbinning", "pandas")),
        SOURCE_DIRECTORY / "with_optbinning.py",
    )
    deployment.run_cli("train", training_path, *DATA_OPTIONS, "--model", "logit")
    measure_process([*peer_command, "fit", training_path], cwd=directory)

    def measure_lendscore(source):
        return measure_command(deployment, "score", source, "--product", "p", "--out", "lendscore.csv")

    runs = [
        (
            measure_process([*peer_command, "score", million_rows_path, "peer.csv"], cwd=directory),
            measure_lendscore(million_rows_path),
        )
        for _ in range(3)
    ]
    peer_usage, million_usage = (
        [statistics.median(values) for values in zip(*usages, strict=True)]
        for usages in zip(*runs, strict=True)
    )
    ten_million_usage = measure_lendscore(write_simulated_file(directory / "ten.csv", 1_000_000, copies=10))
    with (directory / "lendscore.csv").open("rb") as output:
        if sum(1 for _ in output) != 10_000_001:
            raise RuntimeError("rows were lost")
    rows = [
        ("pandas + optbinning, no reasons", 1, *peer_usage),
        ("`lendscore score`", 1, *million_usage),
        ("`lendscore score`", 10, *ten_million_usage),
    ]
    print_markdown(
        ("Scoring a file with a points card", "Million rows", "Seconds", "Peak MB", "× the peer's rate"),
        (
            (name, size, f"{seconds:.1f}", f"{megabytes:,.0f}", f"{peer_usage[0] * size / seconds:.1f}")
            for name, size, seconds, megabytes in rows
        ),
    )


def measure_training(deployment):
    sizes = (150_000, 1_500_000)
    usages = [
        measure_command(
            deployment, "train", write_simulated_file(deployment.directory / "past.csv", size), *DATA_OPTIONS
        )
        for size in sizes
    ]
    print_markdown(
        ("Default `train`, rows", "Seconds", "Peak MB"),
        (
            (f"{size:,}", f"{usage.seconds:.0f}", f"{usage.megabytes:,.0f}")
            for size, usage in zip(sizes, usages, strict=True)
        ),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("scoring", "training"))
    only = parser.parse_args().only
    WORK_DIRECTORY.mkdir(exist_ok=True)
    for name, measure in (("scoring", measure_scoring), ("training", measure_training)):
        if only in (None, name):
            with (
                tempfile.TemporaryDirectory(dir=WORK_DIRECTORY) as directory,
                Installation(directory) as deployment,
            ):
                measure(deployment)


if __name__ == "__main__":
    main()

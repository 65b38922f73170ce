"""Five-fold AUC and Brier score on the public sets, through the command line, beside the best peer."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import polars as pl

from app.estimators.families import FAMILIES
from app.statistics.ranking import compute_auc
from benchmarks.markdown import print_header, print_row
from benchmarks.peer_environments import WORK_DIRECTORY
from benchmarks.public_datasets import DATASET_NAMES, FOLD_COUNT, get_data_directory, write_fold_files

LENDSCORE = Path(sys.executable).with_name("lendscore")
BRIER, UNSCORED = "Champion's Brier / best", "Rows not scored"


def run_lendscore(directory: str, *arguments: object) -> str:
    storage_variables = {
        "LENDSCORE_DATABASE_URL": f"sqlite:///{directory}/db",
        "LENDSCORE_MODELS_DIR": f"{directory}/models",
    }
    command = [str(part) for part in (LENDSCORE, *arguments, "--product", "benchmark")]
    completed = subprocess.run(
        command, cwd=directory, env=os.environ | storage_variables, capture_output=True, text=True
    )
    if completed.returncode and "could not be scored" not in completed.stderr:
        raise SystemExit(completed.stderr)
    return completed.stdout


def measure_fold(name: str, fold: int, families: list[str], monotone: str) -> dict[str, float]:
    training_path, test_path = write_fold_files(name, fold)
    bad = pl.read_csv(test_path, columns=["bad"])["bad"].to_numpy() == 1
    options = [
        "--target",
        "bad",
        "--bad",
        1,
        "--score-protected",
        *(f"--model={family}" for family in families),
    ]
    options += ["--monotone", monotone]
    with tempfile.TemporaryDirectory(dir=WORK_DIRECTORY.resolve()) as directory:
        run = json.loads(run_lendscore(directory, "train", training_path.resolve(), *options, "--json"))
        metrics = {}
        for model in run["models"]:
            if monotone == "none" and model["version"] != run["champion"]:
                continue
            run_lendscore(
                directory, "score", test_path.resolve(), "--version", model["version"], "--out", "scores.csv"
            )
            column = pl.read_csv(Path(directory, "scores.csv"), infer_schema=False)["pd"].cast(pl.Float64)
            # A row that lacks a required field gets no score. It counts as an average one.
            pd = column.fill_null(run["bad_rate"]).to_numpy()
            metrics[model["family"]] = compute_auc(bad, pd)
            if model["version"] == run["champion"]:
                metrics["champion"] = metrics[model["family"]]
                metrics |= {BRIER: float(np.mean((pd - bad) ** 2)), UNSCORED: column.null_count()}
    return metrics


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    parser.add_argument("--models", nargs="+", choices=FAMILIES, default=[])
    parser.add_argument(
        "--monotone", choices=("auto", "none"), default="auto", help="none scores the champion only"
    )
    arguments = parser.parse_args()
    peers = pl.read_csv(get_data_directory() / "peers.csv")
    model_names = (
        ["champion", *(arguments.models or FAMILIES)] if arguments.monotone == "auto" else ["champion"]
    )
    print_header("Set", "Best peer", "optbinning", *model_names, BRIER, UNSCORED)
    gaps, brier_ratios = defaultdict(list), []
    for name in arguments.sets:
        folds = pl.DataFrame(
            [measure_fold(name, fold, arguments.models, arguments.monotone) for fold in range(FOLD_COUNT)]
        )
        peer_results = peers.filter(pl.col("dataset") == name)
        means = folds.mean().row(0, named=True)
        means["optbinning"] = peer_results.filter(pl.col("peer") == "optbinning")["auc"].item()
        best_auc = peer_results["auc"].to_numpy().max()
        brier_ratios.append(means[BRIER] / peer_results["brier"].to_numpy().min())
        for column in ("optbinning", *model_names):
            gaps[column].append(means[column] - best_auc)
        aucs = (f"{value:.4f}" for value in (best_auc, *(means[column] for column in gaps)))
        print_row(name, *aucs, f"{brier_ratios[-1]:.3f}", folds[UNSCORED].sum())
    print_row(
        "Mean gap",
        "",
        *(f"{np.mean(model_gaps):+.4f}" for model_gaps in gaps.values()),
        f"{np.mean(brier_ratios):.3f}",
        "",
    )
    print_row(
        "Worst gap",
        "",
        *(f"{min(model_gaps):+.4f}" for model_gaps in gaps.values()),
        f"{max(brier_ratios):.3f}",
        "",
    )


if __name__ == "__main__":
    main()

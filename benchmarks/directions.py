"""Five-fold AUC of LightGBM and CatBoost on the public sets, given the directions that Lendscore finds."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from app.training.single_model import resolve_directions
from benchmarks.markdown import print_header, print_row
from benchmarks.peer_environments import NO_TELEMETRY, ensure_peer_python
from benchmarks.public_datasets import DATASET_NAMES, FOLD_COUNT, get_data_directory, read_dataset

PEERS = ("LightGBM", "CatBoost")
SIGNS_BY_SHAPE = {"increasing": (1,), "decreasing": (-1,), "peak": (1, -1), "valley": (-1, 1)}


def build_peer_inputs(dataset, is_test):
    """A turn at t becomes the two monotone columns min(x, t) and max(x, t). Special codes become blanks."""
    resolved = resolve_directions(dataset.take(~is_test))
    direction_by_name = {direction.field: direction for direction in resolved.directions}
    columns, constraints, category_indices = [], [], []
    for index in dataset.schema.feature_indices:
        field, values = dataset.schema.fields[index], dataset.values[:, index]
        direction = direction_by_name.get(field.name)
        if field.name in resolved.excluded:
            continue
        if direction is None or (field.type == "category" and len(field.levels) > 2):
            category_indices.append(len(columns))
            columns.append(values)
            constraints.append(0)
            continue
        values = np.where(np.isin(values, field.special), np.nan, values)
        if field.yes_no_codes == (1, 0):
            values = 1 - values
        turn = direction.turn
        columns += [values] if turn is None else [np.minimum(values, turn), np.maximum(values, turn)]
        constraints += SIGNS_BY_SHAPE[direction.shape]
    return {
        "features": np.column_stack(columns),
        "constraints": constraints,
        "category_indices": category_indices,
    }


def measure_set(name, python):
    loans = pl.read_csv(get_data_directory() / "clean" / f"{name}.csv", infer_schema=False)
    dataset, results = read_dataset(loans.drop("fold").write_csv().encode()), []
    for fold in range(FOLD_COUNT):
        is_test = (loans["fold"] == str(fold)).to_numpy()
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, bad=dataset.bad, is_test=is_test, **build_peer_inputs(dataset, is_test))
            command = [python, "-I", Path(__file__).with_name("constrained_peers.py"), file.name]
            results.append(json.loads(subprocess.check_output(command, env=NO_TELEMETRY)))
    return pl.DataFrame(results).mean().row(0, named=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=DATASET_NAMES, default=DATASET_NAMES)
    set_names = parser.parse_args().sets
    python = ensure_peer_python("boosting", ("lightgbm", "catboost", "scikit-learn", "pandas"))
    best_aucs = dict(
        pl.read_csv(get_data_directory() / "peers.csv").group_by("dataset").agg(pl.max("auc")).rows()
    )
    print_header("Set", *PEERS)
    gaps = []
    for name in set_names:
        aucs = measure_set(name, python)
        print_row(name, *(f"{aucs[peer]:.4f}" for peer in PEERS))
        gaps.append([aucs[peer] - best_aucs[name] for peer in PEERS])
    print_row("Mean gap", *(f"{gap:+.4f}" for gap in np.mean(gaps, axis=0)))


if __name__ == "__main__":
    main()

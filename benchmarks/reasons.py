"""How often each family's first reason is the one that the definition gives, and what scoring costs."""

import argparse
import math
import timeit
from collections.abc import Callable

import numpy as np

from app.schema.arrays import FloatArray
from app.schema.dataset import Dataset
from app.scoring.model import Model
from app.training.run import TrainOptions, train_models
from benchmarks.markdown import print_header, print_row
from benchmarks.public_datasets import DATASET_NAMES, read_dataset, write_fold_files

PASSING_LOG_ODDS = math.log(1 / 5)
BATCH_SIZE = 32
MAX_VALUES = 1000


def compute_exact_losses(model: Model, applications: FloatArray, reference: Dataset) -> FloatArray:
    """Score each application again with every reference value of each field in place of its own."""
    log_odds, losses = model.predict_log_odds(applications), np.zeros(applications.shape)
    for column in model.schema.feature_indices:
        values, value_indices = np.unique(reference.values[:, column], return_inverse=True)
        weights = np.bincount(value_indices, reference.weight)
        if len(values) > MAX_VALUES:
            quantile_weights = (np.arange(MAX_VALUES) + 0.5) / MAX_VALUES * weights.sum()
            values, weights = values[np.cumsum(weights).searchsorted(quantile_weights)], np.ones(MAX_VALUES)
        for index, application in enumerate(applications):
            modified = np.tile(application, (len(values), 1))
            modified[:, column] = values
            losses[index, column] = log_odds[index] - np.average(
                model.predict_log_odds(modified), weights=weights
            )
    return losses


def measure_microseconds(
    function: Callable[[FloatArray], FloatArray], rows: FloatArray, batch_size: int
) -> str:
    batches = [
        rows[index : index + batch_size]
        for index in range(0, min(len(rows) - batch_size + 1, 30 * batch_size), batch_size)
    ]
    seconds = min(timeit.repeat(lambda: [function(batch) for batch in batches], number=1, repeat=5))
    return f"{seconds / len(batches) / batch_size * 1e6:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=DATASET_NAMES, default=["hmeq", "taiwan"])
    parser.add_argument("--rejections", type=int, default=200)
    arguments = parser.parse_args()
    timings = (
        f"{step}, µs a row {batching}"
        for step in ("Score", "Reasons")
        for batching in ("alone", f"among {BATCH_SIZE}")
    )
    print_header("Set", "Family", "First reason agrees", *timings)
    for name in arguments.sets:
        dataset = read_dataset(write_fold_files(name, 0)[0])
        rows = np.random.default_rng(0).permutation(dataset.values)
        for trained in train_models(dataset, TrainOptions()).models:
            model, explainer = trained.model, trained.model.build_explainer(PASSING_LOG_ODDS, "all")
            rejected = rows[model.predict_log_odds(rows) > PASSING_LOG_ODDS][: arguments.rejections]
            exact_losses = compute_exact_losses(model, rejected, dataset)
            # The definition's own fallbacks apply where no field loses points.
            explained = exact_losses.max(axis=1) > 0
            agrees = explainer.compute_losses(rejected).argmax(axis=1) == exact_losses.argmax(axis=1)
            times = (
                measure_microseconds(function, rows, batch_size)
                for function in (model.predict_log_odds, explainer.compute_losses)
                for batch_size in (1, BATCH_SIZE)
            )
            print_row(name, trained.family, f"{agrees[explained].mean():.1%} of {explained.sum()}", *times)


if __name__ == "__main__":
    main()

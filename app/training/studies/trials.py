"""Run one trial under many seeds."""

from collections.abc import Callable
from contextlib import closing
from functools import partial

import numpy as np

from app.parallel import run_tasks
from app.schema.arrays import FloatArray
from app.training.options import MAX_SEED
from app.training.run import ProgressCallback


def run_trials(
    trial: Callable[[int], FloatArray], repeats: int, seed: int, progress: ProgressCallback, *, parallel: bool
) -> FloatArray:
    """Return the results of `trial` under `repeats` seeds, stacked as (repeats, ...). `parallel` uses `run_tasks`."""
    seeds = np.random.default_rng(seed).integers(MAX_SEED, size=repeats).tolist()
    trials = [partial(trial, trial_seed) for trial_seed in seeds]
    outputs = []
    with closing(run_tasks(trials) if parallel else (run() for run in trials)) as results:
        for index in range(repeats):
            progress(index / repeats, f"Split {index + 1} of {repeats}")
            outputs.append(next(results))
    progress(1, f"{repeats} splits")
    return np.array(outputs)

"""The public credit data, with its folds and the peers' results. It is not part of the project."""

import os
from pathlib import Path

import polars as pl

from app.intake.datasets.loans import read_loans
from app.schema.dataset import Dataset
from app.schema.spec import build_spec
from benchmarks.peer_environments import WORK_DIRECTORY

DATASET_NAMES = ("german", "crx", "sba", "credit_data", "hmeq", "taiwan", "lc_2007_11", "gmsc")
FOLD_COUNT = 5


def get_data_directory() -> Path:
    directory = Path(os.environ.get("LENDSCORE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        raise SystemExit("The public credit data is absent: set LENDSCORE_TEST_DATA.")
    return directory


def write_fold_files(name: str, fold: int) -> tuple[Path, Path]:
    """Write the loans outside `fold` and those in it, and return both paths."""
    loans = pl.read_csv(get_data_directory() / "clean" / f"{name}.csv", infer_schema=False)
    directory = WORK_DIRECTORY / "folds"
    directory.mkdir(parents=True, exist_ok=True)
    training_path, test_path = directory / f"{name}-{fold}-past.csv", directory / f"{name}-{fold}-held.csv"
    loans.filter(pl.col("fold") != str(fold)).drop("fold").write_csv(training_path)
    loans.filter(pl.col("fold") == str(fold)).drop("fold").write_csv(test_path)
    return training_path, test_path


def read_dataset(path: Path | bytes) -> Dataset:
    return read_loans(
        path, build_spec(None, {"target": "bad", "bad": ["1"], "score_protected": True})
    ).dataset

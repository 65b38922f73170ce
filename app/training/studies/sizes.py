"""Evaluate Kohonen's LVQ at each prototype count."""

from collections.abc import Mapping

from app.estimators.schemas import PrototypeSweepRow
from app.schema.dataset import Dataset
from app.training.run import ProgressCallback, TrainOptions, train_models
from app.training.studies.schemas import SizeStudyRow


def run_size_study(
    dataset: Dataset, settings: Mapping[str, object], seed: int, progress: ProgressCallback
) -> list[SizeStudyRow]:
    """Return the tuning sweep of `lvq`, one row per prototype count. `settings` are the spec's for `lvq`."""
    kohonen_settings = {"inputs": "minmax", **settings, "variant": "kohonen", "prototypes": None}
    (lvq,) = train_models(dataset, TrainOptions(("lvq",), seed, {"lvq": kohonen_settings}), progress).models
    selected_count = lvq.details["settings"]["prototypes"]
    sweep: list[PrototypeSweepRow] = lvq.details["sweep"]
    return [{**row, "chosen": row["prototypes"] == selected_count} for row in sweep]

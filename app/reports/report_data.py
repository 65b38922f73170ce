"""The input of the model report: the results of one training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from app.schema.arrays import FloatArray, IntArray
from app.schema.dataset import Dataset
from app.schema.directions import Direction
from app.scoring.model import Model
from app.statistics.scale import Scale

JsonObject = Mapping[str, Any]

FAMILY_NAMES = {
    "logit": "points card",
    "lda": "linear discriminant",
    "qda": "quadratic discriminant",
    "lvq": "prototype model",
    "svm": "support vector machine",
    "mlp": "neural network",
    "boost": "boosted-tree model",
}


@dataclass(frozen=True)
class ModelEvaluation:
    version: int
    model: Model
    holdout_log_odds: FloatArray  # one for each loan, from a fit without that loan
    cv_auc: float
    fit_seconds: float
    details: JsonObject
    metrics: Mapping[str, float]  # as stored with the version

    @property
    def family(self) -> str:
        return self.model.family

    @property
    def name(self) -> str:
        return FAMILY_NAMES.get(self.family, self.family)

    @property
    def keeps_directions(self) -> bool:
        return bool(self.metrics.get("keeps_directions"))

    @property
    def settings_summary(self) -> str:
        return ", ".join(
            f"{name} {value:.4g}" if type(value) is float else f"{name} {value}"
            for name, value in self.details["settings"].items()
            if value is not None
        )


@dataclass(frozen=True)
class ReportData:
    product: str
    trained_on: str  # a date
    source_name: str
    dataset: Dataset
    excluded_loan_count: int  # rows of the file; the notes say why
    outcome: str  # what counts as bad, as a phrase
    data_notes: Sequence[str]
    leakage_warnings: Sequence[str]  # the notes that flag a scored field as a possible leak
    binning: Sequence[JsonObject]  # field, iv and bins, each with label, loans, bad, bad_rate, woe and iv
    evaluations: Sequence[ModelEvaluation]  # simplest first
    champion_family: str
    test_rows: IntArray
    run_notes: Sequence[str]
    scale: Scale
    cutoff: int
    loss_to_gain: float
    rejects: JsonObject | None  # the summary of reject inference
    directions: Sequence[Direction]  # whether or not the champion keeps them
    excluded: Sequence[str]  # fields left unscored for lack of an effect beyond chance
    referrals: JsonObject | None  # share, and fields, each with field, cause and share
    provenance: Mapping[str, str]
    command: str
    spec: str
    likely_proxies: Mapping[str, str]  # what each of the champion's likely proxies holds, by field name

    @property
    def champion(self) -> ModelEvaluation:
        return next(
            evaluation for evaluation in self.evaluations if evaluation.family == self.champion_family
        )

    def find_evaluation(self, family: str) -> ModelEvaluation | None:
        return next((evaluation for evaluation in self.evaluations if evaluation.family == family), None)

    def get_field_title(self, name: str) -> str:
        """Return the label of the field `name`, or `name` itself if there is no such field."""
        return next((field.title for field in self.dataset.schema.fields if field.name == name), name)

"""The training request, shared by the CLI, the API and the console, and the results of training."""

from typing import Any, Literal, NotRequired, TypedDict

from pydantic import Field

from app.errors import FieldError, InvalidInput
from app.schema.directions import DirectionSummary
from app.schema.spec import Spec
from app.schema.validation import StrictModel, sanitise_name
from app.services.evaluation.schemas import GateAssessment
from app.services.registry.schemas import ModelMetrics
from app.training.schemas import RejectInferenceSummary
lazy from app.training.options import TrainOptions, check_options

ReferralCause = Literal["missing_value", "out_of_range"]


class TrainingOrder(StrictModel):
    """A training request. Its field names are stored in `jobs.request`, so they must not change."""

    product: str
    spec: str | None = None  # TOML
    options: dict[str, Any] = Field(default={})  # keyed by `DataOption.name`; they override the spec
    families: tuple[str, ...] = ()
    settings: tuple[str, ...] = ()  # FAMILY.NAME=VALUE, such as svm.kernel=poly
    seed: int = 0
    logged_rejects: bool = False

    def build_train_options(self, spec: Spec) -> TrainOptions:
        settings = {family: dict(family_settings) for family, family_settings in spec.models.items()}
        for setting in filter(None, self.settings):
            key, equals, value = setting.partition("=")
            family, dot, name = key.strip().partition(".")
            if not (equals and dot):
                raise InvalidInput.from_field_errors(
                    FieldError("set", f"'{sanitise_name(setting)}' must look like svm.kernel=poly")
                )
            settings.setdefault(family, {})[name] = value.strip()
        families = tuple(family.strip().lower() for family in self.families if family)
        options = TrainOptions(families, self.seed, settings, spec.test_from, spec.refit)
        check_options(options)
        return options


class FieldReferralShare(TypedDict):
    """`share` is of all applicants; one applicant may count under several fields."""

    field: str
    cause: ReferralCause
    share: float


class ReferralEstimate(TypedDict):
    """The share of applicants referred for a blank or an implausible value. `fields` is largest first."""

    share: float
    fields: list[FieldReferralShare]


class TrainingRunSummary(TypedDict):
    """The content of `runs.summary`. Release 0.1.0 did not store the optional keys."""

    rows: int
    bad: int
    good: int
    left_out: int
    bad_rate: float
    test_rows: int
    seed: int
    scored: list[str]
    protected: list[str]
    protected_scored: list[str]
    not_scored: dict[str, str]
    notes: list[str]
    directions: NotRequired[list[DirectionSummary]]
    excluded: NotRequired[list[str]]
    referrals: NotRequired[ReferralEstimate]
    doubtful_columns: NotRequired[dict[str, str]]  # why each may be protected, by name
    leak_dependence: NotRequired[str]
    source: str
    sha256: str
    rejects: RejectInferenceSummary | None


class TrainedModelVersion(ModelMetrics):
    version: int
    family: str


class TrainingResult(TrainingRunSummary):
    """The output of `lendscore train --json`. `assessment` is absent until the gates have been checked."""

    product: str
    champion: int
    live: int | None
    models: list[TrainedModelVersion]
    report: str
    held_back: list[str]
    assessment: NotRequired[GateAssessment]

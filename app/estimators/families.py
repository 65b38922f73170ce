"""The registry of model families, simplest first. Each is a module with `fit` and, optionally, `tune`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from app.errors import FieldError, InvalidInput
from app.estimators import settings
from app.estimators.calibration import AffineTransform
from app.estimators.frozen.scorer import Scorer
from app.schema.arrays import FloatArray
from app.schema.validation import StrictModel, sanitise_name, validate_model
lazy from app.features.sample import Fold, TrainingSample  # checking settings should not load SciPy


@dataclass(frozen=True)
class FitResult:
    scorer: Scorer
    transform: AffineTransform  # from raw risk to the log-likelihood ratio, a scale common to all fits
    details: dict[str, Any] = field(
        default_factory=dict
    )  # JSON for the report; the keys depend on the family
    holds_rows: bool = False  # whether the scorer can contain individual training rows


class TuningResult(NamedTuple):
    settings: Any
    details: dict[str, Any]


@dataclass(frozen=True)
class ModelFamily:
    module: str  # imported only when training needs it
    settings: type[StrictModel]
    keeps_directions: bool = False  # by construction, for every applicant

    @property
    def fit(self) -> Callable[[TrainingSample, Any], FitResult]:
        return import_module(self.module).fit  # type: ignore[no-any-return]

    @property
    def tune(self) -> Callable[[Sequence[Fold], Any], TuningResult] | None:
        return getattr(import_module(self.module), "tune", None)


FAMILIES = {
    "logit": ModelFamily("app.estimators.logit", settings.LogitSettings, keeps_directions=True),
    "lda": ModelFamily("app.estimators.lda", settings.LdaSettings),
    "qda": ModelFamily("app.estimators.qda", settings.QdaSettings),
    "lvq": ModelFamily("app.estimators.lvq", settings.LvqSettings),
    "svm": ModelFamily("app.estimators.svm", settings.SvmSettings),
    "mlp": ModelFamily("app.estimators.mlp", settings.MlpSettings),
    "boost": ModelFamily("app.estimators.boost", settings.BoostSettings, keeps_directions=True),
}


def parse_family_settings(family: str, raw_settings: Mapping[str, object]) -> StrictModel:
    if family not in FAMILIES:
        raise InvalidInput.from_field_errors(
            FieldError(
                "model", f"'{sanitise_name(family)}' is not a family; choose from {', '.join(FAMILIES)}"
            )
        )
    settings_class = FAMILIES[family].settings
    if unknown_keys := [key for key in raw_settings if key not in settings_class.model_fields]:
        detail = f"is not a setting; {family} has {', '.join(settings_class.model_fields)}"
        raise InvalidInput.from_field_errors(FieldError(f"{family}.{sanitise_name(unknown_keys[0])}", detail))
    try:
        return validate_model(settings_class, dict(raw_settings), "settings")
    except InvalidInput as error:
        raise InvalidInput.from_field_errors(
            *(FieldError(f"{family}.{field_error.field}", field_error.detail) for field_error in error.errors)
        ) from None


def check_frozen_scorer(frozen_risk: FloatArray, fitted_risk: FloatArray) -> None:
    """Raise `RuntimeError` if the frozen scorer's risks differ from the fitted model's."""
    if not np.allclose(frozen_risk, fitted_risk, rtol=1e-4, atol=1e-4):
        raise RuntimeError("The frozen scorer's risks differ from the fitted model's (rtol=1e-4, atol=1e-4).")

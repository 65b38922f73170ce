"""The options of a training run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from app.errors import FieldError, InvalidInput
from app.estimators.families import FAMILIES, parse_family_settings
from app.schema.validation import StrictModel

MAX_SEED = 2**31 - 2


@dataclass(frozen=True)
class TrainOptions:
    families: tuple[str, ...] = ()  # empty selects every family
    seed: int = 0
    settings: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # by family
    test_from: date | None = None
    refit: bool = True


def check_options(options: TrainOptions) -> dict[str, StrictModel]:
    """Validate `options`, and return the settings of each family to fit, simplest family first."""
    if not 0 <= options.seed <= MAX_SEED:
        raise InvalidInput.from_field_errors(FieldError("seed", f"must be between 0 and {MAX_SEED}"))
    families = options.families or tuple(FAMILIES)
    settings_by_family = {
        family: parse_family_settings(family, options.settings.get(family, {}))
        for family in (*families, *options.settings)
    }
    return {family: settings_by_family[family] for family in FAMILIES if family in families}

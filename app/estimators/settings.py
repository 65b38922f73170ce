"""The user-configurable hyperparameters of each family."""

from typing import Literal

from pydantic import Field

from app.schema.validation import StrictModel


class LogitSettings(StrictModel):
    variant: Literal["woe", "dummies", "components", "combined"] = "woe"
    selection: Literal["stepwise", "forward", "backward", "none"] = "stepwise"
    criterion: Literal["aic", "bic", "hq"] = "aic"
    components: int = Field(default=2, ge=1, le=1000)


class InputSettings(StrictModel):
    inputs: Literal["woe", "minmax", "unit"] = "woe"  # the last two scale to [-1, 1] and to [0, 1]


class LvqSettings(InputSettings):
    variant: Literal["metric", "kohonen"] = "metric"
    prototypes: int | None = Field(default=None, ge=2, le=500)  # unset: eight, or Kohonen's size sweep
    rank: int = Field(default=10, ge=1, le=1000)
    penalty: float | None = Field(default=None, ge=0, le=1e6)  # unset: by the number of inputs
    rate: float = Field(default=0.01, gt=0, lt=1)
    window: float = Field(default=0.25, gt=0, lt=1)
    lvq1_steps: int = Field(default=1000, ge=0, le=1_000_000)
    lvq21_steps: int = Field(default=200, ge=0, le=1_000_000)


class SvmSettings(InputSettings):
    kernel: Literal["rbf", "linear", "poly"] = "rbf"
    c: float = Field(default=1.0, ge=1e-6, le=1e4)
    gamma: float | None = Field(default=None, ge=1e-6, le=100)  # unset: from the inputs' variance
    degree: int = Field(default=2, ge=2, le=5)
    exact_rows: int = Field(default=1000, ge=0, le=20_000)
    centres: int = Field(default=150, ge=2, le=2000)


class LdaSettings(InputSettings):
    shrinkage: float | None = Field(default=None, ge=0, le=1)  # unset: by the number of loans


class QdaSettings(LdaSettings):
    pooling: float | None = Field(default=None, ge=0, le=1)  # unset: by cross-validation


class MlpSettings(InputSettings):
    units: int = Field(default=32, ge=1, le=512)
    layers: int = Field(default=1, ge=1, le=8)
    penalty: float = Field(default=2.0, ge=0, le=1e6)
    epochs: int = Field(default=200, ge=1, le=10_000)


class BoostSettings(StrictModel):
    leaves: int = Field(default=16, ge=2, le=16)
    # Settings left unset are chosen by cross-validation.
    trees: int | None = Field(default=None, ge=1, le=2000)
    random_trees: int | None = Field(default=None, ge=0, le=2000)
    rate: float | None = Field(default=None, gt=0, le=1)
    blend: float | None = Field(default=None, ge=0, le=1)  # the logit's share

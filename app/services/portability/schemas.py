"""Requests and results of importing and exporting a model version."""

from typing import Any, Literal, NamedTuple, TypedDict

from pydantic import Field, field_validator

from app.schema.validation import StrictModel
from app.services.evaluation.schemas import GateAssessment
from app.statistics.scale import Scale

ExportFormat = Literal["bundle", "sql", "pmml"]
# What became of the file's policy: a new product took it, or it equals or differs from the live policy.
# Of a points card, only the scale is compared.
PolicyOutcome = Literal["adopted", "identical", "different"]


class ExportOptions(StrictModel):
    format: ExportFormat = "bundle"
    dialect: Literal["postgresql", "sqlite"] = Field(default="postgresql", description="Of the format sql.")
    include_rows: bool = Field(default=False, description="Export a model that holds applicants' rows.")


class CardOptions(StrictModel):
    """How to import a points card."""

    scale: Scale | None = None
    spec: str | None = None  # TOML
    overrides: dict[str, Any] = Field(default={})  # keyed by `DataOption.name`

    @field_validator("scale", mode="before")
    @classmethod
    def _parse_scale(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        try:
            return dict(zip(Scale.model_fields, map(float, value.split(",")), strict=True)) if value else None
        except ValueError:
            raise ValueError(
                "must be a score, its good:bad odds and the points to double, such as 600,50,20"
            ) from None


class ExportedFile(NamedTuple):
    product: str
    version: int
    name: str
    content: bytes
    notes: list[str]


class ExportResult(TypedDict):
    product: str
    version: int
    format: ExportFormat
    file: str
    sha256: str
    notes: list[str]


class ImportResult(TypedDict):
    product: str
    version: int
    family: str
    policy: PolicyOutcome
    notes: list[str]
    assessment: GateAssessment

"""Requests and results of the registry: products, model versions and policies."""

from typing import Literal, NotRequired, TypedDict

from pydantic import JsonValue

from app.storage import registry

ModelMetrics = registry.ModelMetrics


class _ModelVersionStatus(TypedDict):
    version: int
    family: str
    status: Literal["live", "retired", "candidate"]
    champion: bool


class ModelVersionSummary(_ModelVersionStatus, ModelMetrics):
    """A row of the table that compares model versions."""


class ModelVersion(ModelVersionSummary):
    run: int
    sha256: str
    format: int
    predates_safe_defaults: bool
    holds_rows: bool
    imported_from: NotRequired[str]
    created_by: str
    created_at: str


class ModelVersionList(TypedDict):
    product: str
    live: int | None
    models: list[ModelVersion]
    warnings: list[str]


class PolicyVersion(TypedDict):
    product: str
    version: int
    live: bool
    toml: str
    created_by: str
    created_at: str


class PolicyVersionSummary(TypedDict):
    version: int
    live: bool
    challenger: NotRequired[Literal[True]]  # it was stored for a challenger, and was never the live version
    created_by: str
    created_at: str


class PolicyHistory(TypedDict):
    """`policies` has the newest version first."""

    product: str
    live: int
    policies: list[PolicyVersionSummary]


class PolicyDiff(TypedDict):
    """`diff` holds the lines of a unified diff from `base` to `version`, without the file headers."""

    product: str
    base: int
    version: int
    diff: list[str]


class CutoffMetrics(TypedDict):
    cutoff: int
    approval_rate: float
    bad_rate: float
    profit: float
    goods_approved: float
    bads_refused: float


class SegmentCutoff(TypedDict):
    when: str
    cutoff: int


class CutoffTable(TypedDict):
    """Each of `cutoffs` applies one cutoff to every loan, without segments or rules."""

    cutoff: int
    loss_to_gain: float
    most_profitable: int
    cutoffs: list[CutoffMetrics]
    segments: NotRequired[list[SegmentCutoff]]


class LiveModelSummary(TypedDict):
    version: int
    family: str


class LiveProductSummary(TypedDict):
    name: str
    default: bool
    model: LiveModelSummary
    policy_version: int
    cutoff: int


class LiveProductList(TypedDict):
    products: list[LiveProductSummary]


class DefaultProduct(TypedDict):
    default: str | None


class ApplicationFieldConstraint(TypedDict, total=False):
    minimum: float
    maximum: float
    enum: list[float]


class ApplicationFieldSchema(TypedDict):
    title: str
    type: list[str]
    format: NotRequired[Literal["date"]]
    examples: NotRequired[list[str]]
    minimum: NotRequired[float]
    maximum: NotRequired[float]
    anyOf: NotRequired[list[ApplicationFieldConstraint]]
    description: str


ApplicationSchema = TypedDict(
    "ApplicationSchema",
    {
        "$schema": str,
        "title": str,
        "type": Literal["object"],
        "properties": dict[str, ApplicationFieldSchema],
        "required": list[str],
        "examples": list[dict[str, JsonValue]],
    },
)

"""The JSON shapes that describe a training dataset."""

from typing import NotRequired, TypedDict

from app.schema.directions import DirectionSummary
from app.schema.fields import FieldType, Role


class FieldDescription(TypedDict):
    """One column of a training file. Optional keys are omitted when they are empty or false."""

    name: str
    type: FieldType
    role: Role
    missing: int
    min: NotRequired[int | float]
    max: NotRequired[int | float]
    distinct: NotRequired[int]
    why: NotRequired[str]
    protected_as: NotRequired[str]
    required: NotRequired[bool]
    percent: NotRequired[bool]
    unit: NotRequired[str]
    special: NotRequired[list[int | float]]
    levels: NotRequired[list[str]]
    yes_no: NotRequired[bool]


class DatasetSummary(TypedDict):
    """The row counts, fields and notes of a training file."""

    rows: int
    bad: int
    good: int
    left_out: int
    bad_rate: float
    fields: list[FieldDescription]
    notes: list[str]
    doubtful_columns: NotRequired[dict[str, str]]  # why each may be protected, by name


class InspectionSummary(DatasetSummary):
    """The output of `inspect --json`."""

    directions: list[DirectionSummary]
    excluded: list[str]

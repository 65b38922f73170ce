"""A points card as its file states it."""

from dataclasses import dataclass
from typing import NamedTuple

from app.errors import FieldError, InvalidInput
from app.schema.validation import sanitise_name


class CardRow(NamedTuple):
    number: int  # as a spreadsheet shows it
    field: str
    bin: str
    points: float

    def build_error(self, detail: str) -> InvalidInput:
        subject = f"'{sanitise_name(self.bin)}' of {sanitise_name(self.field)}"
        return build_row_error(self.number, f"{subject} {detail}")


def build_row_error(row_number: int, detail: str) -> InvalidInput:
    return InvalidInput(
        f"Row {row_number} of the card: {detail}.",
        code="invalid_card",
        errors=[FieldError("file", f"row {row_number}: {detail}")],
    )


class Cut(NamedTuple):
    """The boundary between two ranges."""

    value: float
    is_in_lower_range: bool


@dataclass(frozen=True)
class NumberBins:
    """Ranges that cover every number, and special codes."""

    cuts: tuple[Cut, ...]
    range_points: tuple[float, ...]  # one more than `cuts`
    special_points: dict[float, float]  # by code
    # The limits of what the card has a row for; None where it covers every number.
    covered_min: float | None
    covered_max: float | None


@dataclass(frozen=True)
class CategoryBins:
    groups: tuple[tuple[tuple[str, ...], float], ...]  # each row's levels and points
    other_points: float

    @property
    def levels(self) -> tuple[str, ...]:
        return tuple(level for levels, _ in self.groups for level in levels)


@dataclass(frozen=True)
class CardField:
    name: str
    bins: NumberBins | CategoryBins
    missing_points: float
    is_percent: bool = False  # whether a bound has a percent sign


@dataclass(frozen=True)
class PointsCard:
    base_points: float
    fields: tuple[CardField, ...]
    notes: list[str]

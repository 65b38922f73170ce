"""Monotonic constraints: how risk changes as a field's value increases."""

from dataclasses import dataclass
from typing import Literal, TypedDict

Shape = Literal["increasing", "decreasing", "peak", "valley"]
DirectionSource = Literal["spec", "name", "data"]


@dataclass(frozen=True)
class Direction:
    """A yes/no field rises from no to yes. Blanks and special codes are outside the order."""

    field: str
    shape: Shape
    source: DirectionSource
    turn: float | None = None  # of a peak or valley: the lowest value of the range in which risk turns


@dataclass(frozen=True)
class FieldDirections:
    """The directions and exclusions that are derived from one sample of loans."""

    directions: tuple[Direction, ...]
    excluded: tuple[str, ...]  # not scored: the loans show no effect beyond chance


class DirectionSummary(TypedDict):
    field: str
    shape: Shape
    source: DirectionSource
    turn: float | None


def serialize_directions(directions: FieldDirections) -> list[DirectionSummary]:
    return [
        {
            "field": direction.field,
            "shape": direction.shape,
            "source": direction.source,
            "turn": direction.turn,
        }
        for direction in directions.directions
    ]

"""Axis scales: from data values to chart positions, with round tick values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Axis:
    title: str = ""
    low: float | None = None  # each end follows the data unless given
    high: float | None = None
    percent: bool = False  # 0.25 is shown as 25%
    labels: Sequence[str] = ()  # names for the positions 0, 1, 2..., such as months


@dataclass(frozen=True)
class AxisScale:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]

    def normalise(self, value: float) -> float:
        """Return the position of `value` along the axis, from 0 to 1."""
        return min(max((value - self.low) / (self.high - self.low), 0.0), 1.0)


def build_axis_scale(axis: Axis, values: Iterable[float], max_ticks: int) -> AxisScale:
    if axis.labels:
        label_step = math.ceil(len(axis.labels) / max_ticks)
        return AxisScale(-0.5, len(axis.labels) - 0.5, [*enumerate(axis.labels)][::label_step])
    finite_values = [value for value in values if math.isfinite(value)] or [0.0]
    low = min(finite_values) if axis.low is None else axis.low
    high = max(finite_values) if axis.high is None else axis.high
    if high - low <= 1e-9 * abs(low):
        high = low + (abs(low) / 10 or 1)
    step = round_up_step((high - low) / max_ticks)
    if axis.low is None:
        low = math.floor(low / step + 1e-9) * step
    if axis.high is None:
        high = math.ceil(high / step - 1e-9) * step
    multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return AxisScale(
        low,
        high,
        [(multiple * step, _format_tick(multiple * step, step, axis.percent)) for multiple in multiples],
    )


def round_up_step(min_step: float) -> float:
    """Return the smallest of 1, 2, 5, 10, 20... and their fractions that is at least `min_step`."""
    unit = 10.0 ** math.floor(math.log10(min_step))
    return next(unit * multiple for multiple in (1, 2, 5, 10) if unit * multiple >= min_step * (1 - 1e-9))


def _format_tick(value: float, step: float, percent: bool) -> str:
    if percent:
        value, step = 100 * value, 100 * step
    decimals = max(0, -math.floor(math.log10(step) + 1e-9))
    return f"{value:,.{decimals}f}{'%' if percent else ''}".replace("-", "−")

"""A scorecard: the table of bins whose points sum to the score."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScorecardBin:
    label: str
    log_odds: float


@dataclass(frozen=True)
class ScorecardField:
    name: str
    bins: tuple[ScorecardBin, ...]


@dataclass(frozen=True)
class Scorecard:
    """An application's log-odds are `base` plus those of its bin in each field."""

    base: float
    fields: tuple[ScorecardField, ...]

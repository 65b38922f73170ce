"""The score scale: log-odds of default to points, and back."""

import math

import numpy as np
from pydantic import Field

from app.schema.arrays import FloatArray, IntArray
from app.schema.validation import StrictModel

PD_DIGITS = 6
MAX_LOG_ODDS = 200.0
# Printed points that add up to exactly x.5 round up, whichever way float addition erred.
ROUNDING_OFFSET = 0.5 + 1e-7


def compute_pd(log_odds: FloatArray) -> FloatArray:
    odds: FloatArray = np.exp(np.minimum(np.maximum(log_odds, -MAX_LOG_ODDS), MAX_LOG_ODDS))
    return 1 / (1 + 1 / odds)


def compute_rounded_pd(log_odds: FloatArray) -> FloatArray:
    """Return the PD to PD_DIGITS significant digits, so that even a very small one converts back to its score."""
    pd = compute_pd(log_odds)
    unit = 10 ** (PD_DIGITS - 1 - np.floor(np.log10(pd)))
    rounded: FloatArray = np.rint(pd * unit) / unit
    return rounded


class Scale(StrictModel):
    """`score` points at good:bad odds of `odds` to 1, and `double` more each time the odds double."""

    score: float = Field(default=600, ge=-100_000, le=100_000)
    odds: float = Field(default=50, ge=1e-6, le=1e6)
    double: float = Field(default=20, ge=1, le=10_000)

    @property
    def points_per_log_odds(self) -> float:
        return self.double / math.log(2)

    def compute_points(self, log_odds: FloatArray) -> FloatArray:
        return self.score - self.points_per_log_odds * (log_odds + math.log(self.odds))

    def compute_scores(self, log_odds: FloatArray) -> IntArray:
        return np.floor(self.compute_points(log_odds) + ROUNDING_OFFSET).astype(np.int64)

    def convert_pd_to_score(self, pd: float) -> int:
        return int(self.compute_scores(np.array([math.log(pd / (1 - pd))]))[0])

    def compute_passing_log_odds(self, cutoff: int) -> float:
        """Return the highest log-odds whose score reaches `cutoff`."""
        return (self.score - (cutoff - ROUNDING_OFFSET)) / self.points_per_log_odds - math.log(self.odds)

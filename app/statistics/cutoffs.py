"""Approval rate, bad rate and profit at each cut-off."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from app.statistics.histogram import OutcomeHistogram

DEFAULT_LOSS_TO_GAIN = 5.0


class CutoffRow(NamedTuple):
    cutoff: int  # a score of this or more passes
    approval_rate: float
    bad_rate: float  # among the approved; 0 where none is
    profit: float  # per applicant, where a good loan earns 1 and a bad one loses `loss_to_gain`
    goods_approved: float  # the share of all goods
    bads_refused: float  # the share of all bads


def build_cutoff_table(
    scores: ArrayLike,
    good: ArrayLike,
    bad: ArrayLike,
    loss_to_gain: float = DEFAULT_LOSS_TO_GAIN,
    cutoffs: Sequence[int] | None = None,
) -> list[CutoffRow]:
    """Return one row per cut-off: by default each score that occurs, lowest first.

    `good` and `bad` are the weights at each score: counts, or `weight * ~bad` and `weight * bad` for rows.
    """
    histogram = OutcomeHistogram.from_counts(-np.asarray(scores, np.float64), good, bad)
    if not histogram.total.any():
        return []
    cutoff_scores = -histogram.risk[::-1] if cutoffs is None else np.asarray(cutoffs, np.float64)
    passing_indices = np.searchsorted(histogram.risk, -cutoff_scores, side="right")
    cumulative_goods, cumulative_bads = (
        np.append(0.0, np.cumsum(weights)) for weights in (histogram.good, histogram.bad)
    )
    total_goods, total_bads = float(cumulative_goods[-1]), float(cumulative_bads[-1])
    return [
        CutoffRow(
            int(cutoff),
            (approved_goods + approved_bads) / (total_goods + total_bads),
            approved_bads / (approved_goods + approved_bads) if approved_bads else 0.0,
            (approved_goods - loss_to_gain * approved_bads) / (total_goods + total_bads),
            approved_goods / total_goods if approved_goods else 0.0,
            1 - approved_bads / total_bads if total_bads else 0.0,
        )
        for cutoff, approved_goods, approved_bads in zip(
            cutoff_scores.tolist(),
            cumulative_goods[passing_indices].tolist(),
            cumulative_bads[passing_indices].tolist(),
            strict=True,
        )
    ]


def find_most_profitable(table: Sequence[CutoffRow]) -> CutoffRow:
    return max(table, key=lambda row: (row.profit, row.approval_rate))


def find_nearest_approval_rate(table: Sequence[CutoffRow], approval_rate: float) -> CutoffRow:
    """Return the row whose approval rate is closest to `approval_rate`; a tie takes the higher cut-off."""
    return min(table, key=lambda row: (round(abs(row.approval_rate - approval_rate), 12), -row.cutoff))

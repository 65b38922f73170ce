"""The metrics by which models are compared."""

import numpy as np
from numpy.typing import ArrayLike

from app.statistics.calibration import compute_brier_score
from app.statistics.histogram import OutcomeHistogram
from app.statistics.ranking import compute_auc_interval, compute_ks
from app.statistics.scale import compute_pd


def compute_performance_metrics(
    bad: ArrayLike, log_odds: ArrayLike, weight: ArrayLike | None = None
) -> dict[str, float]:
    """Return `auc`, `auc_low`, `auc_high`, `gini`, `ks`, `brier` and the shares classified correctly.

    Those are `goods_right`, `bads_right` and `all_right`. A loan is classified bad if its PD exceeds the
    bad rate, which weights both classes equally, as a balanced sample would.
    """
    histogram = OutcomeHistogram.from_rows(bad, compute_pd(np.asarray(log_odds, np.float64)), weight)
    interval = compute_auc_interval(histogram)
    good_total, bad_total = float(histogram.good.sum()), float(histogram.bad.sum())
    is_classified_bad = histogram.risk > bad_total / (good_total + bad_total)
    correct_goods, correct_bads = (
        float(histogram.good[~is_classified_bad].sum()),
        float(histogram.bad[is_classified_bad].sum()),
    )
    return {
        "auc": interval.auc,
        "auc_low": interval.low,
        "auc_high": interval.high,
        "gini": 2 * interval.auc - 1,
        "ks": compute_ks(histogram),
        "brier": compute_brier_score(histogram),
        "goods_right": correct_goods / good_total if good_total else np.nan,
        "bads_right": correct_bads / bad_total if bad_total else np.nan,
        "all_right": (correct_goods + correct_bads) / (good_total + bad_total),
    }

"""The score bands of reject inference, with each band's assumed bad rate and bounds."""

from dataclasses import dataclass

import numpy as np

from app.schema.arrays import BoolArray, FloatArray
from app.schema.dataset import Dataset
from app.statistics.bound_and_collapse import compute_bounds, extrapolate_bad_rates
from app.statistics.histogram import assign_equal_weight_bands
from app.statistics.scale import Scale
from app.training.schemas import (
    RejectBandSummary,
)

BAND_COUNT = 10


@dataclass(frozen=True)
class RejectBand:
    log_odds_low: float
    log_odds: float  # the mean
    log_odds_high: float
    accepted: float  # summed weights
    rejected: float
    accepted_bad_rate: float | None
    assumed_bad_rate: float  # of the rejects
    lower: float  # the bounds and the point estimate of the bad rate over all applicants
    collapsed: float
    upper: float


def build_reject_bands(
    dataset: Dataset, is_development: BoolArray, known_risk: FloatArray, reject_risk: FloatArray
) -> tuple[list[RejectBand], FloatArray]:
    """Return bands of about equal weight over all applicants, riskiest first, and the assumed PDs (rejects,).

    `is_development` and `known_risk` are (loans,). `reject_risk` is (rejects,).
    """
    risk, weight = np.append(known_risk, reject_risk), np.append(dataset.weight, np.ones(len(reject_risk)))
    distinct_risks, risk_indices = np.unique(risk, return_inverse=True)
    weight_by_risk = np.bincount(risk_indices, weight + 1e-12).astype(np.float64)
    band_by_risk = assign_equal_weight_bands(weight_by_risk, BAND_COUNT)
    band_count = int(band_by_risk[-1]) + 1
    known_bands, reject_bands = np.split(band_by_risk[risk_indices], [len(known_risk)])
    band_weights = np.bincount(band_by_risk, weight_by_risk)
    mean_risks = np.bincount(band_by_risk, weight_by_risk * distinct_risks) / band_weights

    def sum_by_band(rows: BoolArray | bool) -> FloatArray:
        return np.bincount(known_bands, dataset.weight * rows, band_count).astype(np.float64)

    assumed_bad_rates = extrapolate_bad_rates(
        mean_risks, sum_by_band(is_development), sum_by_band(is_development & dataset.bad)
    )
    accepted, bads = sum_by_band(True), sum_by_band(dataset.bad)
    rejected = np.bincount(reject_bands, minlength=band_count).astype(np.float64)
    bounds = compute_bounds(accepted, bads, rejected, assumed_bad_rates)
    bands = []
    for index in reversed(range(band_count)):
        low, high = distinct_risks[band_by_risk == index][[0, -1]]
        bands.append(
            RejectBand(
                float(low),
                float(mean_risks[index]),
                float(high),
                float(accepted[index]),
                float(rejected[index]),
                float(bads[index] / accepted[index]) if accepted[index] else None,
                float(assumed_bad_rates[index]),
                *(float(bound[index]) for bound in bounds),
            )
        )
    return bands, assumed_bad_rates[reject_bands]


def serialize_reject_band(band: RejectBand, scale: Scale) -> RejectBandSummary:
    low, middle, high = scale.compute_scores(
        np.array([band.log_odds_high, band.log_odds, band.log_odds_low])
    ).tolist()
    return {
        "score_low": low,
        "score": middle,
        "score_high": high,
        "accepted": band.accepted,
        "rejected": band.rejected,
        "accepted_bad_rate": band.accepted_bad_rate,
        "assumed_bad_rate": band.assumed_bad_rate,
        "lower": band.lower,
        "collapsed": band.collapsed,
        "upper": band.upper,
    }

"""The gates that compare a candidate's AUC and calibration with the live model's."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np

from app.errors import FieldError
from app.reports.formatting import format_percent
from app.schema.arrays import BoolArray, FloatArray
from app.services.evaluation.holdout import BaselinePredictions, HoldoutPredictions
from app.services.evaluation.schemas import (
    AucDifference,
    ComparisonBasis,
    GateAucComparison,
    GateCalibration,
    GateCalibrationCheck,
)
from app.services.registry.schemas import ModelMetrics
from app.statistics.calibration import CalibrationCheck, check_calibration, compute_brier_score
from app.statistics.histogram import OutcomeHistogram
from app.statistics.ranking import Z_95, AucComparison, compare_aucs
from app.statistics.scale import compute_pd

MAX_AUC_LOSS = 0.01
MIN_LOANS_PER_CLASS = 20  # for a paired comparison


class RunMetrics(NamedTuple):
    """A model's stored metrics, and the size of the test set that they were measured on."""

    metrics: ModelMetrics
    test_share: float  # of its run's loans

    @property
    def is_measured(self) -> bool:
        return self.metrics["auc"] is not None

    def estimate_auc(self, *, all_loans: bool) -> tuple[float, float]:
        """Return the AUC and its standard error: on the test set, or on it and the folds together."""
        test_auc, auc_low = self.metrics["auc"], self.metrics["auc_low"]
        assert test_auc is not None and auc_low is not None, "callers check `is_measured`"
        test_error = (test_auc - auc_low) / Z_95  # only the upper limit is ever clipped
        if not all_loans:
            return test_auc, test_error
        pooled_auc = self.test_share * test_auc + (1 - self.test_share) * (self.metrics["cv_auc"] or test_auc)
        return pooled_auc, test_error * math.sqrt(self.test_share)


@dataclass
class PerformanceAssessment:
    failures: list[FieldError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    comparison: GateAucComparison | None = None
    calibration: GateCalibration = field(default_factory=lambda: GateCalibration(candidate=None, live=None))


def has_enough_of_each_outcome(bad: BoolArray) -> bool:
    return bool(min(bad.sum(), (~bad).sum()) >= MIN_LOANS_PER_CLASS)


def serialize_auc_comparison(aucs: AucComparison, loan_count: int, bad_count: int) -> AucDifference:
    """`aucs.first` is the candidate's AUC, and `aucs.second` the live model's."""
    return {
        "loans": loan_count,
        "bads": bad_count,
        "candidate_auc": aucs.first,
        "live_auc": aucs.second,
        "difference": aucs.difference,
        "low": aucs.low,
        "high": aucs.high,
        "p_value": aucs.p_value,
    }


def _serialize_calibration(check: CalibrationCheck | None) -> GateCalibrationCheck | None:
    return None if check is None else cast(GateCalibrationCheck, check._asdict())


def _is_worse(aucs: AucComparison) -> bool:
    return aucs.high < 0 and aucs.difference < -MAX_AUC_LOSS


def _compare_unpaired(candidate: RunMetrics, live: RunMetrics, *, all_loans: bool) -> AucComparison:
    """Compare as independent samples, which overstates the error where the runs share loans."""
    candidate_auc, candidate_error = candidate.estimate_auc(all_loans=all_loans)
    live_auc, live_error = live.estimate_auc(all_loans=all_loans)
    difference, error = candidate_auc - live_auc, math.hypot(candidate_error, live_error)
    p_value = math.erfc(abs(difference) / max(error, 1e-12) / math.sqrt(2))
    interval = difference - Z_95 * error, difference + Z_95 * error
    return AucComparison(candidate_auc, live_auc, difference, *interval, p_value)


def _select_comparison(
    paired: AucComparison | None, candidate: RunMetrics, live: RunMetrics, *, is_resplit: bool
) -> tuple[ComparisonBasis, AucComparison]:
    """`is_resplit`: the runs have mostly the same loans, but few of them are in both test sets.

    The paired sample is then small enough to miss a loss or to show a false one, so all loans are consulted.
    """
    unpaired = _compare_unpaired(candidate, live, all_loans=is_resplit)
    if paired is None:
        return "cross_validation" if is_resplit else "own_figures", unpaired
    is_overruled = unpaired.difference >= -MAX_AUC_LOSS if _is_worse(paired) else _is_worse(unpaired)
    return ("cross_validation", unpaired) if is_resplit and is_overruled else ("same_loans", paired)


def _check_ranking(
    result: PerformanceAssessment, basis: ComparisonBasis, aucs: AucComparison, bad: BoolArray
) -> None:
    """`bad` has the labels of the loans that are out of sample for both models."""
    sample = {
        "same_loans": f"on {len(bad):,} loans that neither was fitted on",
        "cross_validation": "over each model's test set and cross-validation together",
        "own_figures": "on each model's own held-out loans",
    }[basis]
    detail = (
        f"{sample}, its AUC is {aucs.first:.3f} against the live model's {aucs.second:.3f} "
        f"(a difference of {aucs.low:+.3f} to {aucs.high:+.3f})"
    )
    text = f"{detail[0].upper()}{detail[1:]}."
    if basis != "same_loans":
        counts = f"{len(bad):,}, with {bad.sum():,} bad"
        text = f"Too few of its test loans are out of sample for the live model too: {counts}. {text}"
    result.comparison = {
        "basis": basis,
        **serialize_auc_comparison(aucs, len(bad), int(bad.sum())),
        "text": text,
    }
    if _is_worse(aucs):
        result.failures.append(FieldError("worse_than_live", detail))


def _check_calibration(
    result: PerformanceAssessment, candidate: OutcomeHistogram, live: OutcomeHistogram | None
) -> None:
    check, live_check = check_calibration(candidate), check_calibration(live) if live else None
    result.calibration = {
        "candidate": _serialize_calibration(check),
        "live": _serialize_calibration(live_check),
    }
    if check.passed:
        return
    detail = (
        f"PDs miss the bad rates of its test loans by {100 * check.gap:.1f} percentage points a band "
        f"({format_percent(check.predicted)} predicted in all, {format_percent(check.observed)} observed)"
    )
    if (
        live
        and live_check
        and live_check.passed
        and compute_brier_score(live) < compute_brier_score(candidate)
    ):
        result.failures.append(FieldError("worse_calibrated", f"its {detail}, and the live model's do not"))
    else:
        result.warnings.append(f"Its {detail}.")


def _build_histogram(
    predictions: HoldoutPredictions, log_odds: FloatArray, rows: BoolArray | slice
) -> OutcomeHistogram:
    return OutcomeHistogram.from_rows(
        predictions.bad[rows], compute_pd(log_odds[rows]), predictions.weight[rows]
    )


def assess_performance(
    predictions: HoldoutPredictions,
    family: str,
    candidate: RunMetrics,
    live: RunMetrics | None,
    baseline: BaselinePredictions | None,
) -> PerformanceAssessment:
    """`predictions` are the candidate's, and `baseline` has the live model's predictions on its test rows."""
    result, log_odds = PerformanceAssessment(), predictions.test_log_odds[family]
    if not candidate.is_measured:
        if live:
            result.warnings.append(
                "Its AUC was not compared with the live model's. A shadow run compares them on the log."
            )
        return result
    if not len(predictions.bad):  # the version was imported, or every test loan has been erased
        result.warnings.append(
            "None of its test loans is stored here, so its calibration and its labels were not checked, and "
            "its metrics are those recorded when it was trained."
        )
        if live and live.is_measured:
            aucs = _compare_unpaired(candidate, live, all_loans=False)
            _check_ranking(result, "own_figures", aucs, predictions.bad)
        return result
    if live and baseline:
        live_log_odds, overlap = baseline.out_of_sample, baseline.overlap
        rows = ~np.isnan(live_log_odds)
        bad, paired = predictions.bad[rows], None
        if has_enough_of_each_outcome(bad):
            paired = compare_aucs(bad, log_odds[rows], live_log_odds[rows], predictions.weight[rows])
        is_resplit = 2 * overlap.shared_count > overlap.loan_count and 2 * len(bad) < len(rows)
        if live.is_measured:
            _check_ranking(result, *_select_comparison(paired, candidate, live, is_resplit=is_resplit), bad)
        elif paired:
            _check_ranking(result, "same_loans", paired, bad)
        if paired:
            histograms = (_build_histogram(predictions, values, rows) for values in (log_odds, live_log_odds))
            _check_calibration(result, *histograms)
            return result
    _check_calibration(result, _build_histogram(predictions, log_odds, slice(None)), None)
    return result

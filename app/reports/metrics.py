"""Metrics shared by several sections of the model report, each computed once."""

from dataclasses import dataclass

from app.reports.report_data import ReportData
from app.schema.arrays import IntArray
from app.schema.fields import Field
from app.statistics.calibration import CalibrationCheck, check_calibration
from app.statistics.cutoffs import CutoffRow, build_cutoff_table
from app.statistics.fairness import GroupRate, compute_approval_by_group, is_protected
from app.statistics.histogram import OutcomeHistogram
from app.statistics.performance import compute_performance_metrics
from app.statistics.proxies import LoanScan, scan_loans
from app.statistics.ranking import AucComparison, compare_aucs
from app.statistics.scale import compute_pd


@dataclass(frozen=True)
class ReportMetrics:
    # On the test set.
    performance: dict[str, dict[str, float]]  # by family
    histograms: dict[str, OutcomeHistogram]  # of PDs, by family
    calibration: CalibrationCheck
    scorecard_comparison: (
        AucComparison | None
    )  # the champion first; None where it is the card, or there is none
    # On every loan, as the champion's family scored it when fitted without it.
    scores: IntArray
    cutoffs: list[CutoffRow]
    current_cutoff: CutoffRow
    groups: list[tuple[Field, list[GroupRate]]]
    proxy_scan: LoanScan  # of the champion's fields

    @classmethod
    def from_run(cls, run: ReportData) -> ReportMetrics:
        loans, champion = run.dataset, run.champion_family
        bad, weight = loans.bad[run.test_rows], loans.weight[run.test_rows]
        test_log_odds = {
            evaluation.family: evaluation.holdout_log_odds[run.test_rows] for evaluation in run.evaluations
        }
        histograms = {
            family: OutcomeHistogram.from_rows(bad, compute_pd(log_odds), weight)
            for family, log_odds in test_log_odds.items()
        }
        scores = run.scale.compute_scores(run.champion.holdout_log_odds)
        by_score = OutcomeHistogram.from_rows(loans.bad, scores, loans.weight)
        counts = by_score.risk, by_score.good, by_score.bad, run.loss_to_gain
        approved = scores >= run.cutoff
        has_other_scorecard = champion != "logit" and "logit" in test_log_odds
        return cls(
            {
                family: compute_performance_metrics(bad, log_odds, weight)
                for family, log_odds in test_log_odds.items()
            },
            histograms,
            check_calibration(histograms[champion]),
            compare_aucs(bad, test_log_odds[champion], test_log_odds["logit"], weight)
            if has_other_scorecard
            else None,
            scores,
            build_cutoff_table(*counts),
            build_cutoff_table(*counts, [run.cutoff])[0],
            [
                (
                    field,
                    compute_approval_by_group(
                        field, loans.values[:, column], approved, loans.weight, loans.days
                    ),
                )
                for column, field in enumerate(loans.schema.fields)
                if is_protected(field)
            ],
            scan_loans(loans, {field.name for field in run.champion.model.scored_fields}),
        )

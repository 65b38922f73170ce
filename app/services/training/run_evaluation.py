"""Measuring a training run's models under the product's policy."""

from dataclasses import dataclass
from typing import cast

from app.intake.datasets.invalid_rows import count_invalid_rows
from app.intake.datasets.loan_dataset import LoanDataset
from app.policy.schemas import Policy
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import resolve_cutoff_score
from app.services.registry.schemas import ModelMetrics
from app.services.training.referral_estimate import estimate_referrals
from app.services.training.schemas import ReferralEstimate
from app.statistics.chance_gate import compute_null_auc_error
from app.statistics.performance import compute_performance_metrics
from app.training.options import TrainOptions
from app.training.reject_inference import RejectInference
from app.training.run import TrainingRun
from app.training.schemas import RejectInferenceSummary


@dataclass(frozen=True)
class EvaluatedRun:
    loans: LoanDataset
    options: TrainOptions
    run: TrainingRun
    policy: Policy
    baseline: Baseline  # from the champion's hold-out predictions
    cutoff: int
    metrics: dict[str, ModelMetrics]  # by family
    referrals: ReferralEstimate
    rejects: RejectInferenceSummary | None


def evaluate_run(
    loans: LoanDataset,
    options: TrainOptions,
    run: TrainingRun,
    policy: Policy,
    inference: RejectInference | None,
) -> EvaluatedRun:
    champion = next(trained for trained in run.models if trained.family == run.champion)
    baseline = Baseline.from_dataset(loans.dataset, champion.holdout_log_odds)
    cutoff = resolve_cutoff_score(policy, baseline)
    rejects = inference.summarise(run, policy.scale, cutoff) if inference else None
    passing_log_odds = policy.scale.compute_passing_log_odds(cutoff + policy.review.above)
    return EvaluatedRun(
        loans=loans,
        options=options,
        run=run,
        policy=policy,
        baseline=baseline,
        cutoff=cutoff,
        metrics=_compute_metrics(loans, run, policy, cutoff),
        referrals=estimate_referrals(champion.model, loans.dataset, run.test_rows, passing_log_odds),
        rejects=rejects,
    )


def _compute_metrics(
    loans: LoanDataset, run: TrainingRun, policy: Policy, cutoff: int
) -> dict[str, ModelMetrics]:
    dataset = loans.dataset
    bad, weight = dataset.bad[run.test_rows], dataset.weight[run.test_rows]
    chance_error, refused_share = (
        compute_null_auc_error(dataset),
        count_invalid_rows(loans) / len(dataset.bad),
    )
    metrics_by_family = {}
    for trained in run.models:
        measurements = {
            **compute_performance_metrics(bad, trained.test_log_odds, weight),
            "cv_auc": trained.cv_auc,
            "chance_error": chance_error,
            **trained.reversals.compute_rates(policy.scale, cutoff),
            "refused_share": refused_share,
        }
        metrics = cast(ModelMetrics, {name: round(float(value), 6) for name, value in measurements.items()})
        metrics["keeps_directions"] = trained.keeps_directions
        metrics_by_family[trained.family] = metrics
    return metrics_by_family

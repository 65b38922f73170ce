"""Shadow scoring: running a candidate over the decision log, so that it adds no request latency."""

from datetime import date

import msgspec
import numpy as np

from app.clock import get_current_time
from app.services.context import Context
from app.services.evaluation.backtest import compute_backtest
from app.services.evaluation.holdout import load_training_loans
from app.services.evaluation.performance_gates import serialize_auc_comparison
from app.services.evaluation.schemas import AucDifference, BacktestRequest, ShadowResult
from app.services.identifiers import parse_product_name
from app.services.registry.loading import load_decision_engine
from app.services.subprocesses import run_in_subprocess
from app.statistics.ranking import compare_aucs
from app.storage import outcomes
lazy from app.intake.datasets.matching import TrainingLoanIndex

MAX_APPLICATIONS = 100_000


def _compare_on_outcomes(
    context: Context, product: str, version: int, since: date | None, until: date | None
) -> tuple[AucDifference | None, list[str]]:
    """Compare `version` with the logged PDs on mature loans that it was not fitted on. Also return notes."""
    engine = load_decision_engine(context, product, version)
    training_loans, scored_pages, in_sample_count = None, [], 0
    today = get_current_time().date()
    for page in outcomes.iter_mature_loans(context.database, product, today, since, until):
        if training_loans is None:
            loans = load_training_loans(context, product, version)
            training_loans = TrainingLoanIndex(loans, engine.normaliser)
        applications = [msgspec.json.decode(row.application) for row in page]
        matrix = engine.normaliser.normalise(applications, [row.decided_on for row in page])
        is_in_sample = training_loans.contains([row.application_id for row in page], matrix.values)
        is_comparable = ~is_in_sample & matrix.is_valid
        in_sample_count += int(is_in_sample.sum())
        if is_comparable.any():
            labels_and_pds = np.array([(row.label, row.pd) for row in page])[is_comparable]
            log_odds = engine.model.predict_log_odds(matrix.values[is_comparable])
            scored_pages.append(np.column_stack([labels_and_pds, log_odds]))
    notes = []
    if training_loans is not None and not len(loans.row_numbers):
        notes.append(
            f"The training loans of version {version} are not stored here, so any that are in the log could not "
            "be left out of the AUCs."
        )
    if in_sample_count:
        notes.append(
            f"Left out of the AUCs, because version {version} was fitted on them: {in_sample_count:,} loans."
        )
    bad, logged_pd, candidate_log_odds = np.concatenate(scored_pages).T if scored_pages else np.empty((3, 0))
    if not 0 < bad.sum() < len(bad):
        notes.append("AUCs can be compared once there are good and bad mature loans new to the candidate.")
        return None, notes
    aucs = compare_aucs(bad, candidate_log_odds, logged_pd)
    return serialize_auc_comparison(aucs, len(bad), int(bad.sum())), notes


def compare_on_decision_log(
    context: Context, product: str, version: int, since: date | None = None, until: date | None = None
) -> ShadowResult:
    """Compare model `version` with the logged decisions, whichever model made them."""
    product = parse_product_name(product)
    proposal = BacktestRequest(
        version=version, baseline="logged", since=since, until=until, limit=MAX_APPLICATIONS
    )
    backtest = compute_backtest(context, product, proposal)
    performance, notes = _compare_on_outcomes(context, product, version, since, until)
    return {
        **backtest,
        "version": version,
        "agreement": 1 - backtest["swaps"] / backtest["applications"] if backtest["applications"] else None,
        "performance": performance,
        "notes": [*backtest["notes"], *notes],
    }


def run_shadow_comparison(
    context: Context, product: str, version: int, since: date | None = None, until: date | None = None
) -> ShadowResult:
    """Call `compare_on_decision_log` for a serving process, in a child, since it loads polars."""
    product = parse_product_name(product)
    load_decision_engine(context, product, version)  # fail before starting a subprocess
    return run_in_subprocess(context, compare_on_decision_log, product, version, since, until)

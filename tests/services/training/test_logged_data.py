from datetime import timedelta

from app.clock import get_current_time
from app.schema.spec import Spec
from app.services.decision_log.reviews import review_decision
from app.services.decision_log.schemas import Review
from app.services.evaluation.promotion import promote_version
from app.services.outcomes.recording import record_outcomes
from app.services.outcomes.schemas import Outcome
from app.services.registry.loading import get_version_run
from app.services.training.logged_data import load_logged_rejects, load_retraining_loans
from benchmarks.log_seeding import seed_decisions
from tests.support.fixtures import PRODUCT


def load_training_loans(context):
    with context.database.read() as connection:
        spec = Spec.model_validate(get_version_run(connection, PRODUCT).spec)
    return load_retraining_loans(context, PRODUCT, spec)


def get_logged_ids(loans):
    return set(loans.origins.application_ids.filter(loans.origins.is_logged))


def test_retraining_uses_only_mature_loans(deployment):
    context, today = deployment.context, get_current_time().date()
    mature = seed_decisions(
        context, PRODUCT, 40, days=10, until=get_current_time() - timedelta(days=400), prefix="old"
    )
    immature = seed_decisions(
        context, PRODUCT, 40, days=10, until=get_current_time() - timedelta(days=150), seed=1, prefix="young"
    )
    dated_outcomes = [
        Outcome(application_id=application_id, days_past_due=120 * bad, as_of=today)
        for application_id, _, bad in mature + immature[1:]
    ]
    record_outcomes(
        context, PRODUCT, [*dated_outcomes, Outcome(application_id=immature[0][0], bad=False)], "test"
    )
    loans = load_training_loans(context)
    assert any(bad for _, _, bad in immature[1:])
    assert get_logged_ids(loans) == {application_id for application_id, _, _ in [*mature, immature[0]]}
    assert loans.dataset.bad[loans.origins.is_logged].sum() == sum(bad for _, _, bad in mature)


def test_retraining_counts_loan_once_and_applies_corrections(sqlite_deployment):
    context = sqlite_deployment.context
    decisions = seed_decisions(context, PRODUCT, 400, days=20)
    outcomes = [
        Outcome(application_id=application_id, bad=bad)
        for application_id, approved, bad in decisions
        if approved
    ]
    record_outcomes(context, PRODUCT, outcomes, "test")
    result = sqlite_deployment.run_cli_json(
        "retrain", "--product", PRODUCT, "--model", "logit", "--logged-rejects"
    )
    assert (result["rows"], result["live"]) == (3000 + len(outcomes), 1)
    assert (
        result["rejects"]["rejects"]
        == sqlite_deployment.execute_sql("SELECT count(*) FROM decisions WHERE decision = 'reject'")[0][0]
    )

    promote_version(context, PRODUCT, result["champion"], "test", "To train on its data next.")
    first, second = outcomes[:2]
    corrections = [
        Outcome(application_id=first.application_id, taken_up=False),
        Outcome(application_id=second.application_id, bad=not second.bad),
    ]
    record_outcomes(context, PRODUCT, corrections, "test")
    loans = load_training_loans(context)
    assert len(loans.dataset.bad) == result["rows"] - 1
    assert first.application_id not in get_logged_ids(loans)
    assert loans.dataset.bad[loans.origins.application_ids.index_of(second.application_id)] != second.bad


def test_logged_rejects_exclude_overridden_and_booked(deployment):
    context = deployment.context
    seed_decisions(context, PRODUCT, 60, days=0)
    overridden, booked, *other_rejections = deployment.execute_sql(
        "SELECT id, application_id FROM decisions WHERE decision = 'reject'"
    )
    review_decision(context, overridden.id, Review(decision="approve", reason="Known to us."), "officer")
    record_outcomes(context, PRODUCT, [Outcome(application_id=booked.application_id, bad=False)], "test")
    schema = load_training_loans(context).dataset.schema
    assert len(load_logged_rejects(context, PRODUCT, schema)) == len(other_rejections)

"""Comparing the arms of a challenge on everything that is logged so far."""

from app.clock import get_current_time
from app.errors import NotFound
from app.schema.spec import Spec
from app.services.challenger.applications import join_applications
from app.services.challenger.extracts import get_id_range, load_decision_records
from app.services.challenger.lifecycle import serialize_challenge
from app.services.challenger.metrics import OutcomeTerms, compare_arms
from app.services.challenger.schemas import ChallengeReport
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.loading import get_version_run, load_policy
from app.storage import challenges, registry
from app.storage.loan_arrays import load_outcome_arrays


def build_challenge_report(
    context: Context, product: str, challenge_id: int | None = None
) -> ChallengeReport:
    """Report on challenge `challenge_id`, by default the latest, whether or not it still runs."""
    product, today = parse_product_name(product), get_current_time().date()
    with context.database.read() as connection:
        registry.get_product(connection, product)
        rows = challenges.list_challenges(connection, product)
        challenge = next((row for row in rows if challenge_id in (None, row.id)), None)
        if challenge is None:
            subject = "has had no challenger" if challenge_id is None else f"has no challenge {challenge_id}"
            raise NotFound(f"Product '{product}' {subject}.", code="no_challenge")
        spec = Spec.model_validate(
            get_version_run(connection, product, challenge.champion_model_version).spec
        )
        review_verdicts = challenges.list_review_verdicts(connection, *get_id_range(challenge))
        outcomes = load_outcome_arrays(connection, product, today, challenge.started_at.date(), with_ids=True)
    applications, loans = join_applications(
        load_decision_records(context, challenge), review_verdicts, outcomes
    )
    policy = load_policy(context, product, challenge.champion_policy_version)
    terms = OutcomeTerms(today.toordinal(), spec.window_months, policy.loss_to_gain)
    return {**serialize_challenge(challenge), "comparison": compare_arms(applications, loans, terms)}

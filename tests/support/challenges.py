"""Starting challenges, and simulating their decisions, reviews and outcomes."""

from datetime import timedelta

from app.clock import get_current_time
from app.services.challenger.lifecycle import start_challenge
from app.services.challenger.schemas import ChallengeRequest
from app.storage.challenges import challenges
from tests.support.fixtures import PRODUCT


def start_challenger(context, *, share=0.5, days_ago=0, **request):
    """Start a challenger even if a gate fails. `days_ago` backdates the start."""
    challenge = start_challenge(
        context, PRODUCT, ChallengeRequest(share=share, **request), "admin", "A test."
    )
    if days_ago:
        with context.database.write() as connection:
            started_at = get_current_time() - timedelta(days=days_ago)
            connection.execute(
                challenges.update().filter_by(id=challenge["id"]).values(started_at=started_at)
            )
    return challenge

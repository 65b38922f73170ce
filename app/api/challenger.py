"""Starting, reading and stopping a product's challenger."""

from typing import Annotated

from fastapi import Query, Response

from app.api.changes import PENDING_RESPONSES, build_pending_response
from app.http.guards import Admin, Analyst, ContextDependency, ServerStateDependency, create_guarded_router
from app.http.schemas import ChallengeStart
from app.services.approvals.kinds import ChallengerChange
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.challenger.comparison import build_challenge_report
from app.services.challenger.lifecycle import stop_challenge
from app.services.challenger.schemas import Challenge, ChallengeReport, StartedChallenge

router = create_guarded_router("Challenger", "/admin")


@router.post("/products/{product}/challenger", response_model=StartedChallenge, responses=PENDING_RESPONSES)
def start_challenger(
    principal: Admin, server_state: ServerStateDependency, product: str, start: ChallengeStart
) -> StartedChallenge | Response:
    """Send a share of applicants to another model, policy or both, if it passes the gates."""
    change = ChallengerChange(product=product, request=start.request, force_reason=start.force_reason)
    result = submit_change(server_state.context, change, principal.name)
    if isinstance(result, PendingChange):
        return build_pending_response(result)
    server_state.refresh()
    return result


@router.get("/products/{product}/challenger")
def read_challenger(
    _: Analyst,
    context: ContextDependency,
    product: str,
    challenge_id: Annotated[int | None, Query(alias="id", description="Default: the latest.")] = None,
) -> ChallengeReport:
    """Compare the arms of a challenge, running or ended."""
    return build_challenge_report(context, product, challenge_id)


@router.delete("/products/{product}/challenger")
def stop_challenger(principal: Admin, server_state: ServerStateDependency, product: str) -> Challenge:
    """Return every applicant to the champion. It never waits for approval."""
    result = stop_challenge(server_state.context, product, principal.name)
    server_state.refresh()
    return result

"""Seeding a database with simulated decisions, decided and logged by the service's own code."""

from datetime import timedelta
from uuid import uuid4

from app.clock import get_current_time
from app.services.demo.backdating import open_backdated_executor
from app.services.online_scoring.schemas import ScoreRequest, Submission
from app.simulation.portfolio import generate_applications
from app.storage.decision_writer.writer import MAX_BATCH_SIZE

_GENERATION_BATCH_SIZE = 20_000


def seed_decisions(
    context,
    product,
    count,
    *,
    days=30,
    until=None,
    seed=0,
    prefix="A",
    shift=None,
    downturn=False,
    with_idempotency_keys=False,
    get_inputs=dict,
):
    """Logs `count` decisions, spread evenly over the `days` before `until` (now, unless given).

    The product must have been trained on the simulated portfolio. Application `i` has the id `A-0000123` and
    the borrower `A-B0000123`, with `prefix` for the A; `with_idempotency_keys` gives each a random idempotency key.
    `get_inputs` returns the policy inputs of one application.
    Returns (application id, approved, would go bad) for each.
    """
    until, span = until or get_current_time(), timedelta(days=days)
    batch_size = max(1, min(MAX_BATCH_SIZE, count // max(1, 2 * days)))
    seeded = []
    with open_backdated_executor(context) as decide:
        for offset in range(0, count, _GENERATION_BATCH_SIZE):
            size = min(_GENERATION_BATCH_SIZE, count - offset)
            applications, bads = generate_applications(
                size, seed * 10_000 + offset // _GENERATION_BATCH_SIZE, shift, downturn=downturn
            )
            for start in range(0, size, batch_size):
                requests = [
                    ScoreRequest(
                        product=product,
                        application=application | get_inputs(),
                        application_id=f"{prefix}-{number:07d}",
                        borrower_id=f"{prefix}-B{number:07d}",
                    )
                    for number, application in enumerate(
                        applications[start : start + batch_size], start=offset + start
                    )
                ]
                decided_at = until - span * (1 - (len(seeded) + len(requests)) / count)
                responses = decide(
                    [
                        Submission(request, "scorer", uuid4().hex if with_idempotency_keys else None)
                        for request in requests
                    ],
                    decided_at,
                )
                for request, response, bad in zip(
                    requests, responses, bads[start : start + batch_size], strict=True
                ):
                    if isinstance(response, Exception):
                        raise response
                    seeded.append((request.application_id, b'"decision":"approve"' in response, bad))
    return seeded

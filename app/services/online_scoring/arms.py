"""Deciding a batch during a challenge. Cost is per batch, so the two arms share each step that they can."""

from collections.abc import Sequence
from datetime import datetime

import numpy as np

from app.errors import InvalidInput
from app.schema.arrays import FloatArray
from app.services.online_scoring.borrower_history import BorrowerHistoryCache
from app.services.online_scoring.decision_rows import (
    SharedScores,
    build_decision_rows,
    generate_decision_ids,
    load_histories,
)
from app.services.online_scoring.schemas import Submission
from app.services.registry.live_products import LiveChallenge, LiveProduct
from app.storage.decision_writer.writer import DecisionRow


async def decide_arms(
    champion: LiveProduct,
    challenge: LiveChallenge,
    submissions: Sequence[Submission],
    values: FloatArray,
    histories: BorrowerHistoryCache | None,
    decided_at: datetime,
) -> list[DecisionRow | InvalidInput]:
    """Return one result per submission. `values` is their valid matrix, as the champion normalised it."""
    challenger, decision_ids = challenge.challenger, generate_decision_ids(len(submissions), decided_at)
    # A request with neither id has its decision id as its application id, which a correction then sends.
    is_challenger = challenge.split.assign_to_challenger(
        [
            request.borrower_id or request.application_id or decision_id
            for (request, _, _), decision_id in zip(submissions, decision_ids, strict=True)
        ]
    )
    if histories:
        await load_histories(histories, champion, submissions)
    if not any(is_challenger):
        return [*build_decision_rows(champion, submissions, values, histories, decided_at, decision_ids)]

    scores = None
    if challenge.shares_matrix and challenger.version == champion.version:
        engine = champion.engine
        log_odds = engine.model.predict_log_odds(values) if challenge.shares_model else None
        scores = SharedScores(log_odds, engine.baseline.assign_bins(values))
    results: dict[int, DecisionRow | InvalidInput] = {}
    for arm in (champion, challenger):
        indices = [index for index, flag in enumerate(is_challenger) if flag is (arm is challenger)]
        if not indices:
            continue
        if arm is champion or challenge.shares_matrix:
            arm_values = values.take(indices, axis=0)
        else:
            applications = [submissions[index].request.application for index in indices]
            matrix = arm.engine.normaliser.normalise(applications, decided_at.toordinal())
            arm_values = matrix.values
            if matrix.errors:  # a malformed value in a field that only the challenger reads
                for row, errors in matrix.errors.items():
                    results[indices[row]] = InvalidInput.from_field_errors(*errors)
                is_valid = matrix.is_valid
                indices, arm_values = np.compress(is_valid, indices).tolist(), arm_values[is_valid]
                if not indices:
                    continue
        arm_submissions = [submissions[index] for index in indices]
        if histories and arm.engine.policy.history.recent_days != champion.engine.policy.history.recent_days:
            await load_histories(histories, arm, arm_submissions)
        rows = build_decision_rows(
            arm,
            arm_submissions,
            arm_values,
            histories,
            decided_at,
            [decision_ids[index] for index in indices],
            scores and scores.select(indices),
        )
        results.update(zip(indices, rows, strict=True))
    return [results[index] for index in range(len(submissions))]

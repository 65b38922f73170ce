"""Look up the decisions stored under idempotency keys, and build the response to a retry."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec

from app.errors import FieldError, InvalidInput
from app.services.online_scoring.schemas import DecisionResponse, ScoreRequest, Submission
from app.storage import decisions
from app.storage.database import Database
from app.storage.decisions import StoredDecisionRow

_ScopedKey = tuple[str, str]  # (caller, idempotency key)


def _query_decisions(
    database: Database, scoped_keys: Iterable[_ScopedKey]
) -> dict[_ScopedKey, StoredDecisionRow]:
    keys_by_caller: defaultdict[str, set[str]] = defaultdict(set)
    for caller, key in scoped_keys:
        keys_by_caller[caller].add(key)
    with database.read() as connection:
        return {
            (caller, row.idempotency_key): row
            for caller, keys in keys_by_caller.items()
            for row in decisions.list_by_idempotency_keys(connection, caller, keys)
            if row.idempotency_key
        }


async def load_stored_decisions(
    database: Database, submissions: Sequence[Submission], indices: Iterable[int]
) -> dict[int, StoredDecisionRow]:
    """Return, by index, the decision stored under the idempotency key of each submission in `indices`."""
    scoped_keys = {
        index: (submissions[index].caller, key)
        for index in indices
        if (key := submissions[index].idempotency_key)
    }
    if not scoped_keys:
        return {}
    rows = await asyncio.to_thread(_query_decisions, database, scoped_keys.values())
    return {index: rows[scoped_key] for index, scoped_key in scoped_keys.items() if scoped_key in rows}


async def find_retry_indices(database: Database, submissions: Sequence[Submission]) -> set[int]:
    """Find the retries that would count as new applications in another submission's borrower history.

    A retry with an `application_id` needs no look-up, because the history counts distinct ids.
    """
    indices = [
        index
        for index, (request, _, _) in enumerate(submissions)
        if request.borrower_id and not request.application_id
    ]
    return set(await load_stored_decisions(database, submissions, indices))


def _is_same_request(request: ScoreRequest, row: StoredDecisionRow) -> bool:
    return (
        (request.product or row.product).lower() == row.product
        and (request.application_id or row.id) == row.application_id
        and (request.borrower_id or None) == row.borrower_id
        and request.test == row.test
        and request.application == msgspec.json.decode(row.application)
        and request.metadata == (row.metadata and msgspec.json.decode(row.metadata))
    )


def build_retry_response(request: ScoreRequest, row: StoredDecisionRow) -> DecisionResponse:
    """Return the response stored in `row`, or an error if `request` differs from the stored request."""
    if _is_same_request(request, row):
        return row.reply.encode()
    error = FieldError("Idempotency-Key", "was already used for a different request")
    return InvalidInput.from_field_errors(error, code="idempotency_key_reused")

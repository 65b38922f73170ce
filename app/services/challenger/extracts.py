"""A challenge's decisions as one array, cached in the database in ranges of decision ids.

A stored extract is valid only while the log has exactly its number of decisions in its range, so a decision
that is committed late or erased causes that range to be read again.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from app.errors import Unavailable
from app.scoring.decision_engine import DECISIONS
from app.services.context import Context
from app.services.subprocesses import run_in_subprocess
from app.storage import challenges, registry
from app.storage.challenges import ArmDecisionRow, ChallengeRow, ExtractRange
from app.storage.daily_counts import count_decisions_in_ranges, get_decision_day
from app.storage.decisions import compute_min_id_at

EXTRACT_SIZE = 2000  # decisions
_MAX_IN_PROCESS_EXTRACTS = 5
_MAX_ID = "g"  # sorts after every decision id

# A stored format: changing it needs a migration that empties `challenge_extracts`.
DECISION_DTYPE = np.dtype(
    [
        ("id", "S16"),
        ("application", "<u8"),  # a salted hash of the application id
        ("applicant", "<u8"),  # of the borrower id, else of the application id
        ("day", "<i4"),
        ("is_challenger", "?"),
        ("decision", "i1"),  # an index into DECISIONS
    ]
)
type DecisionRecords = NDArray[np.void]


def pack_decision_ids(decision_ids: Iterable[str]) -> NDArray[np.bytes_]:
    return np.frombuffer(bytes.fromhex("".join(decision_ids).replace("-", "")), "S16")


def get_id_range(challenge: ChallengeRow) -> tuple[str, str]:
    end_id = challenge.ended_at and compute_min_id_at(challenge.ended_at + timedelta(milliseconds=1))
    return compute_min_id_at(challenge.started_at), end_id or _MAX_ID


def _encode_decisions(challenge: ChallengeRow, rows: Sequence[ArmDecisionRow]) -> bytes:
    """Omit tests, and decisions by a replica that had not yet loaded `challenge`."""
    arms = {
        ("champion", challenge.champion_model_version, challenge.champion_policy_version),
        ("challenger", challenge.model_version, challenge.policy_version),
    }
    rows = [row for row in rows if not row.test and (row.arm, row.model_version, row.policy_version) in arms]

    def hash_ids(ids: Iterable[str]) -> NDArray[np.uint64]:
        digests = (blake2b((challenge.salt + text).encode(), digest_size=8).digest() for text in ids)
        return np.frombuffer(b"".join(digests), "<u8")

    records = np.empty(len(rows), DECISION_DTYPE)
    records["id"] = pack_decision_ids(row.id for row in rows)
    records["application"] = hash_ids(row.application_id for row in rows)
    records["applicant"] = hash_ids(row.borrower_id or row.application_id for row in rows)
    records["day"] = [get_decision_day(row.id) for row in rows]
    records["is_challenger"] = [row.arm == "challenger" for row in rows]
    records["decision"] = [DECISIONS.index(row.decision) for row in rows]
    return records.tobytes()


def _extract_range(context: Context, challenge: ChallengeRow, after_id: str, last_id: str) -> Iterator[bytes]:
    """Read the decisions with `after_id` < id <= `last_id`, and store each extract that can no longer grow."""
    while after_id < last_id:
        with context.database.read() as connection:
            rows = challenges.list_arm_decisions(
                connection, challenge.product, after_id, last_id, EXTRACT_SIZE
            )
        id_range = ExtractRange(after_id, rows[-1].id if len(rows) == EXTRACT_SIZE else last_id, len(rows))
        content, after_id = _encode_decisions(challenge, rows), id_range.last_id
        if after_id != _MAX_ID:
            # The comparison must still work when the disk is full.
            with suppress(Unavailable), context.database.write() as connection:
                challenges.save_extract(connection, challenge.id, id_range, content)
        yield content


def _store_extracts(context: Context, challenge: ChallengeRow, id_ranges: Iterable[tuple[str, str]]) -> None:
    for id_range in id_ranges:
        for _ in _extract_range(context, challenge, *id_range):
            pass


def _partition_ids(context: Context, challenge: ChallengeRow) -> dict[ExtractRange, bool]:
    """Split the challenge's ids into ranges, each True if it has a valid extract. Delete invalid extracts."""
    after_id, end_id = get_id_range(challenge)
    with context.database.read() as connection:
        stored_ranges = set(challenges.list_extract_ranges(connection, challenge.id))
        bounds = []
        for stored_range in sorted(stored_ranges):
            if after_id <= stored_range.after_id and stored_range.last_id <= end_id:  # writers may overlap
                bounds += [(after_id, stored_range.after_id), (stored_range.after_id, stored_range.last_id)]
                after_id = stored_range.last_id
        bounds = [(start, end) for start, end in (*bounds, (after_id, end_id)) if start < end]
        counts = count_decisions_in_ranges(connection, challenge.product, bounds)
    id_ranges = [ExtractRange(*bound, count) for bound, count in zip(bounds, counts, strict=True)]
    for invalid_range in stored_ranges.difference(id_ranges):
        with suppress(Unavailable), context.database.write() as connection:
            challenges.delete_extract(connection, challenge.id, invalid_range)
    return {id_range: id_range in stored_ranges for id_range in id_ranges}


def load_decision_records(context: Context, challenge: ChallengeRow) -> DecisionRecords:
    """Return the decisions of both arms, oldest first."""
    id_ranges = _partition_ids(context, challenge)
    missing_ranges = [id_range for id_range, is_stored in id_ranges.items() if not is_stored]
    if sum(id_range.decision_count for id_range in missing_ranges) > _MAX_IN_PROCESS_EXTRACTS * EXTRACT_SIZE:
        run_in_subprocess(context, _store_extracts, challenge, [id_range[:2] for id_range in missing_ranges])
        id_ranges = _partition_ids(context, challenge)
    with context.database.read() as connection:
        stored_contents = [
            challenges.find_extract(connection, challenge.id, id_range) for id_range in id_ranges
        ]
    contents: list[bytes] = []
    for (after_id, last_id, _), content in zip(id_ranges, stored_contents, strict=True):
        contents += _extract_range(context, challenge, after_id, last_id) if content is None else [content]
    return np.frombuffer(b"".join(contents), DECISION_DTYPE)


def extend_extracts(context: Context) -> None:
    """Extract the new decisions of each running challenge, so that a comparison has few left to read."""
    with context.database.read() as connection:
        pending = []
        for product in registry.list_products(connection):
            if product.challenge_id is not None:
                challenge = challenges.get_challenge(connection, product.challenge_id)
                after_id, end_id = get_id_range(challenge)
                stored_ranges = challenges.list_extract_ranges(connection, challenge.id)
                pending.append((challenge, stored_ranges[-1].last_id if stored_ranges else after_id, end_id))
    for challenge, after_id, end_id in pending:
        _store_extracts(context, challenge, [(after_id, end_id)])

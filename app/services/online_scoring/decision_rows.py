"""Score one product's applications, and build the rows that hold their decisions and responses."""

import itertools
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from uuid_utils import uuid7

from app.clock import format_timestamp
from app.schema.arrays import FloatArray
from app.scoring.serialization import serialize_decisions
from app.services.online_scoring.borrower_history import UNKNOWN_HISTORY, BorrowerHistoryCache, HistoryValues
from app.services.online_scoring.schemas import Submission
from app.services.registry.live_products import LiveProduct
from app.storage.decision_writer.writer import MAX_BATCH_SIZE, DecisionRow

_ID_SUFFIXES = [f"{index:03x}" for index in range(MAX_BATCH_SIZE)]
_encode_json = msgspec.json.Encoder().encode


class _ResponseIdentifiers(msgspec.Struct, gc=False):
    """The first JSON keys of a response. A struct is faster to build and encode than a dict."""

    decision_id: str
    application_id: str
    product: str


class SharedScores(NamedTuple):
    """What was computed once for a whole batch whose arms have the same model."""

    log_odds: FloatArray | None
    bins: NDArray[np.uint8]

    def select(self, indices: list[int]) -> SharedScores:
        log_odds = None if self.log_odds is None else self.log_odds.take(indices)
        return SharedScores(log_odds, self.bins.take(indices, axis=0))


@lru_cache(maxsize=64)
def _get_batch_counter(milliseconds: int) -> Iterator[int]:
    return itertools.count()


def generate_decision_ids(count: int, decided_at: datetime) -> list[str]:
    """Generate ascending UUIDv7s that share their timestamp and random bits, and end in a counter.

    The batches of one millisecond are numbered too, because an application's greatest id stands.
    """
    milliseconds = round(decided_at.timestamp() * 1000)
    random_id = str(uuid7(nanoseconds=milliseconds * 1_000_000))
    prefix = f"{random_id[:15]}{next(_get_batch_counter(milliseconds)) & 0xFFF:03x}{random_id[18:-3]}"
    return [prefix + suffix for suffix in _ID_SUFFIXES[:count]]


def list_borrower_application_ids(submissions: Sequence[Submission]) -> list[str]:
    """List the application ids that were sent with a borrower id: only these can change borrower."""
    return [
        request.application_id
        for request, _, _ in submissions
        if request.application_id and request.borrower_id
    ]


async def load_histories(
    histories: BorrowerHistoryCache, product: LiveProduct, submissions: Sequence[Submission]
) -> None:
    await histories.load_histories(
        product.name,
        product.engine.policy,
        [submission.request.borrower_id for submission in submissions],
        list_borrower_application_ids(submissions),
    )


def _get_history_values(
    submissions: Sequence[Submission], decision_ids: Sequence[str], histories: BorrowerHistoryCache
) -> list[HistoryValues]:
    # Requests with the same idempotency key are one application, and only the first will be stored.
    first_id_by_key: dict[tuple[str, str], str] = {}
    return [
        histories.get_history_values(
            request.borrower_id,
            request.application_id or first_id_by_key.setdefault((caller, key or decision_id), decision_id),
            record_application=not request.test,
        )
        for (request, caller, key), decision_id in zip(submissions, decision_ids, strict=True)
    ]


def build_decision_rows(
    product: LiveProduct,
    submissions: Sequence[Submission],
    values: FloatArray,
    histories: BorrowerHistoryCache | None,
    decided_at: datetime,
    decision_ids: Sequence[str],
    scores: SharedScores | None = None,
) -> list[DecisionRow]:
    """Decide `values`, one matrix row per submission. `histories` is None if none has a `borrower_id`."""
    engine, product_name, timestamp = product.engine, product.name, format_timestamp(decided_at)
    model_version, policy_version = product.version, product.policy_version
    history_values = (
        _get_history_values(submissions, decision_ids, histories)
        if histories
        else [UNKNOWN_HISTORY] * len(submissions)
    )
    history = np.array(history_values, dtype=np.float64) if histories else None
    log_odds, bin_matrix = scores or (None, engine.baseline.assign_bins(values))
    batch = engine.decide(values, history, log_odds=log_odds)
    bins_by_row = bin_matrix.view(f"V{bin_matrix.shape[1]}").ravel().tolist()
    model = {"version": model_version, "family": engine.model.family}
    common_keys = {"model": model, "policy_version": policy_version, "decided_at": timestamp}
    if product.arm:
        common_keys["arm"] = product.arm
    # A response concatenates three JSON objects: the identifiers, the result, and the batch's common keys.
    common_json = _encode_json(common_keys)[1:]

    rows = []
    for (request, caller, key), decision_id, result, (default_count, recent_count), bins in zip(
        submissions,
        decision_ids,
        serialize_decisions(engine, batch),
        history_values,
        bins_by_row,
        strict=True,
    ):
        application_id = request.application_id or decision_id
        identifiers_json = _encode_json(_ResponseIdentifiers(decision_id, application_id, product_name))
        row = (
            decision_id,
            timestamp,
            product_name,
            application_id,
            request.borrower_id or None,
            caller,
            key,
            request.test,
            model_version,
            policy_version,
            result["decision"],
            result["score"],
            result["pd"],
            default_count,
            recent_count,
            bins,
            _encode_json(request.application),
            b",".join((identifiers_json[:-1], _encode_json(result)[1:-1], common_json)),
            None if request.metadata is None else _encode_json(request.metadata),
        )
        rows.append(
            tuple.__new__(DecisionRow, row)
        )  # `DecisionRow(*row)` without its slow Python constructor
    return rows

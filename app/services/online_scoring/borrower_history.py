"""Borrower history from the decision log and recorded outcomes, for one batch of applications."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from app.policy.namespace import MAX_HISTORY_COUNT
from app.policy.schemas import Policy
from app.storage.decision_writer.history import (
    ApplicationKey,
    BorrowerHistory,
    HistoryLookup,
    Resubmission,
)
from app.storage.decision_writer.writer import DecisionWriter

HistoryValues = tuple[int, int] | tuple[None, None]  # in the order of HISTORY_FACTS
UNKNOWN_HISTORY: HistoryValues = (None, None)
_EMPTY_HISTORY = BorrowerHistory(frozenset(), frozenset())


class BorrowerHistoryCache:
    """Also tracks uncommitted applications, so that those in one batch count and correct each other."""

    def __init__(self, writer: DecisionWriter, decided_at: datetime) -> None:
        self._writer, self._decided_at = writer, decided_at
        self._product, self._lookup = "", HistoryLookup({}, {})
        self._borrower_by_uncommitted_key: dict[ApplicationKey, str] = {}
        self._uncommitted_keys_by_borrower: dict[str, set[ApplicationKey]] = {}
        self._uncommitted_defaults: set[ApplicationKey] = set()
        self.resubmissions: set[Resubmission] = set()  # to commit with the batch

    async def load_histories(
        self,
        product: str,
        policy: Policy,
        borrower_ids: Iterable[str | None],
        application_ids: Iterable[str] = (),
    ) -> None:
        """Prepare for applications to `product`. `application_ids` must include any that will be recorded."""
        self._product = product
        if unique_ids := set(filter(None, borrower_ids)):
            since = self._decided_at - timedelta(days=policy.history.recent_days)
            self._lookup = await self._writer.fetch_histories(
                unique_ids, since, product, set(application_ids)
            )

    def get_history_values(
        self, borrower_id: str | None, application_id: str, *, record_application: bool
    ) -> HistoryValues:
        """Count the borrower's defaulted and recent applications, other than this one."""
        if not borrower_id:
            return UNKNOWN_HISTORY
        key, values = (self._product, application_id), (0, 0)
        if borrower_id in self._lookup.histories or borrower_id in self._uncommitted_keys_by_borrower:
            values = self._count_other_applications(borrower_id, key)
        if record_application:
            self._record_application(borrower_id, key)
        return values

    def _count_other_applications(self, borrower_id: str, key: ApplicationKey) -> tuple[int, int]:
        defaulted_keys, recent_keys = self._lookup.histories.get(borrower_id, _EMPTY_HISTORY)
        uncommitted_keys = self._uncommitted_keys_by_borrower.get(borrower_id, set())
        # An uncommitted decision takes its application from the stored borrower.
        defaulted_keys = defaulted_keys.difference(self._borrower_by_uncommitted_key)
        defaulted_keys |= uncommitted_keys & self._uncommitted_defaults
        recent_keys = recent_keys.difference(self._borrower_by_uncommitted_key) | uncommitted_keys
        return (
            min(len(defaulted_keys) - (key in defaulted_keys), MAX_HISTORY_COUNT),
            min(len(recent_keys) - (key in recent_keys), MAX_HISTORY_COUNT),
        )

    def _record_application(self, borrower_id: str, key: ApplicationKey) -> None:
        stored_application = self._lookup.decided_applications.get(key[1])
        previous_borrower_id = self._borrower_by_uncommitted_key.get(key)
        if previous_borrower_id:
            self._uncommitted_keys_by_borrower[previous_borrower_id].remove(key)
        if stored_application:
            self.resubmissions.add(Resubmission(*key, stored_application.has_outcome))
            if stored_application.has_defaulted:
                self._uncommitted_defaults.add(key)
        elif previous_borrower_id:
            self.resubmissions.add(Resubmission(*key, has_outcome=False))
        self._borrower_by_uncommitted_key[key] = borrower_id
        self._uncommitted_keys_by_borrower.setdefault(borrower_id, set()).add(key)

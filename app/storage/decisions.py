"""The decision log and review tables, and their queries."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import (
    Boolean,
    Column,
    ColumnElement,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
    TextClause,
    case,
    exists,
    false,
    func,
    literal_column,
    or_,
    select,
    text,
    true,
)

from app.storage import bulk
from app.storage.columns import Identifier, UtcDateTime, metadata
from app.storage.database import Connection, Database
from app.storage.id_search import find_spellings
from app.storage.standing_decisions import STANDING_ID

_PAGE_SIZE = 2000
# NULL for a decision that is not part of its borrower's history. Only `decisions_by_borrower` has this expression.
HISTORY_TIMESTAMP_SQL = "(CASE WHEN NOT (test OR borrower_superseded) THEN decided_at END)"


def _build_partial_index(name: str, *columns: str | TextClause, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


# No foreign keys: checking them would lock the model's row for every decision, and versions are never deleted.
decisions = Table(
    "decisions",
    metadata,
    Column("id", Identifier, primary_key=True),  # a UUIDv7, so ids sort by time
    Column("decided_at", UtcDateTime, nullable=False),
    Column("product", Identifier, nullable=False),
    Column("application_id", Identifier, nullable=False),
    Column("borrower_id", Identifier),
    Column("caller", Identifier, nullable=False),
    Column("idempotency_key", Identifier),
    Column("test", Boolean, nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("policy_version", Integer, nullable=False),
    Column("decision", Text, nullable=False),
    Column("score", Integer, nullable=False),
    Column("pd", Float, nullable=False),
    Column("earlier_defaults", Integer),  # the borrower's history as the rules saw it
    Column("recent_applications", Integer),
    Column("bins", LargeBinary, nullable=False),  # one byte per field, from the model's Baseline
    Column("application", Text, nullable=False),  # JSON, as received
    Column("reply", Text, nullable=False),  # JSON: the response, as sent
    Column("metadata", Text),  # JSON, as received; never scored
    # A later decision on the application names a borrower too. No other column is ever updated.
    Column("borrower_superseded", Boolean, nullable=False, server_default=false()),
    Index("decisions_by_product", "product", "id"),
    Index("decisions_by_application", "application_id", "test", "borrower_superseded", "id"),
    _build_partial_index(
        "decisions_by_borrower", "borrower_id", text(HISTORY_TIMESTAMP_SQL), where="borrower_id IS NOT NULL"
    ),
    _build_partial_index(
        "decisions_by_key", "caller", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True
    ),
    _build_partial_index("referrals", "id", where="decision = 'refer'"),
)
reviews = Table(
    "reviews",
    metadata,
    Column("id", Integer, primary_key=True),
    Column(
        "decision_id", Identifier, ForeignKey("decisions.id", ondelete="CASCADE"), nullable=False, index=True
    ),
    Column("decision", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("reviewer", Text, nullable=False),
    Column("reviewed_at", UtcDateTime, nullable=False),
    Column("note", Text),  # internal: never shown to the applicant or a scorer
    Column("terms", Text),  # JSON: the terms that the officer changed
    Column("final_terms", Text),  # JSON: the terms of an approval, with those changes
    Column("notice", Text),  # of a rejection, as rendered then; NULL in a review by release 0.1.0
)

# NULL for a standing decision and for a test.
_SUPERSEDED_BY = case((~decisions.c.test, func.nullif(STANDING_ID, decisions.c.id)))
# Adding 0 disables the primary key of `reviews`, which PostgreSQL could scan backwards.
FINAL_DECISION = func.coalesce(
    select(reviews.c.decision)
    .where(reviews.c.decision_id == decisions.c.id)
    .order_by((reviews.c.id + 0).desc())
    .limit(1)
    .scalar_subquery(),
    decisions.c.decision,
)


class StoredDecisionRow(NamedTuple):
    """A row of `decisions`, as read."""

    id: str
    decided_at: datetime
    product: str
    application_id: str
    borrower_id: str | None
    caller: str
    idempotency_key: str | None
    test: bool
    model_version: int
    policy_version: int
    decision: Literal["approve", "refer", "reject"]
    score: int
    pd: float
    earlier_defaults: int | None
    recent_applications: int | None
    bins: bytes
    application: str
    reply: str
    metadata: str | None


class DecisionInputRow(NamedTuple):
    """The columns of `decisions` that re-scoring needs. It omits the response, the largest column."""

    id: str
    decided_at: datetime
    application_id: str
    decision: Literal["approve", "refer", "reject"]
    model_version: int
    policy_version: int
    earlier_defaults: int | None
    recent_applications: int | None
    application: str


class DecisionKeyRow(NamedTuple):
    """The columns of `decisions` that identify a decision and its outcome."""

    id: str
    product: str
    application_id: str


class ReviewRow(NamedTuple):
    decision_id: str
    decision: Literal["approve", "reject"]
    reason: str
    reviewer: str
    reviewed_at: datetime
    note: str | None
    terms: str | None
    final_terms: str | None
    notice: str | None


def compute_min_id_at(timestamp: datetime) -> str:
    """Return an id prefix that sorts before the id of every decision made at or after `timestamp`."""
    digits = f"{max(0, round(timestamp.timestamp() * 1000)):012x}"
    return f"{digits[:8]}-{digits[8:]}"


def _build_any_id_condition(connection: Connection, any_id: str) -> ColumnElement[bool]:
    conditions = [decisions.c.id == any_id.lower()]
    for column in (decisions.c.application_id, decisions.c.borrower_id):
        conditions += [column == spelling for spelling in find_spellings(connection, column, any_id)]
    return or_(*conditions)


@dataclass(frozen=True)
class DecisionQuery:
    product: str | None = None
    decision: str | None = None
    application_id: str | None = None
    borrower_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None  # exclusive
    test: bool | None = None
    unsettled: bool = False  # only referrals that no officer has reviewed and no later decision has replaced
    final_decision: str | None = None
    superseded: bool | None = None
    any_id: str | None = None  # a decision, application or borrower id, in any letter case

    @property
    def is_selective(self) -> bool:
        """Whether an index on an id finds the few matches."""
        return any(value is not None for value in (self.application_id, self.borrower_id, self.any_id))

    def build_conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        columns = decisions.c
        filters = {"application_id": self.application_id, "borrower_id": self.borrower_id, "test": self.test}
        conditions = [columns[name] == value for name, value in filters.items() if value is not None]
        if self.any_id is not None:
            conditions.append(_build_any_id_condition(connection, self.any_id))
        only_referrals = self.unsettled or "refer" in (self.decision, self.final_decision)
        only_overrides = not only_referrals and {self.decision, self.final_decision} == {"approve", "reject"}
        if (
            only_overrides and not self.is_selective
        ):  # read the reviews, which are far fewer than the decisions
            reviewed_ids = select(reviews.c.decision_id).where(reviews.c.decision == self.final_decision)
            conditions.append(columns.id.in_(reviewed_ids.correlate(None)))
        if self.product is not None:
            # Concatenating '' disables the product index, which SQLite would prefer to a more selective one.
            is_selective = self.is_selective or only_referrals or only_overrides
            conditions.append((columns.product + "" if is_selective else columns.product) == self.product)
        if only_referrals:  # a literal, because a bound parameter cannot use the partial index
            conditions.append(columns.decision == literal_column("'refer'"))
        if self.decision not in (None, "refer"):
            conditions.append(columns.decision == self.decision)
        if self.since is not None:
            conditions.append(columns.id >= compute_min_id_at(self.since))
        if self.until is not None:
            conditions.append(columns.id < compute_min_id_at(self.until))
        # CASE fixes the order of evaluation, and hides a subquery's selectivity, which PostgreSQL underestimates.
        if self.unsettled:
            is_reviewed = exists().where(reviews.c.decision_id == columns.id)
            conditions.append(case((is_reviewed, false()), else_=_SUPERSEDED_BY.is_(None)))
        if self.final_decision is not None:
            conditions.append(case((FINAL_DECISION.in_([self.final_decision]), true()), else_=false()))
        if self.superseded is not None:
            conditions.append(case((_SUPERSEDED_BY.is_(None), not self.superseded), else_=self.superseded))
        return conditions


def select_decision_rows[RowT: (StoredDecisionRow, DecisionInputRow, DecisionKeyRow)](
    connection: Connection,
    row_type: type[RowT],
    *conditions: ColumnElement[bool],
    order_by: ColumnElement[str] | None = None,
    limit: int | None = None,
) -> list[RowT]:
    """Read the columns that `row_type` names from the decisions that match `conditions`."""
    statement = select(*(decisions.c[name] for name in row_type._fields)).where(*conditions)
    return [
        row_type._make(row) for row in connection.execute(statement.order_by(order_by).limit(limit)).all()
    ]


def find_decision(connection: Connection, decision_id: str) -> StoredDecisionRow | None:
    return next(
        iter(select_decision_rows(connection, StoredDecisionRow, decisions.c.id == decision_id)), None
    )


def list_decisions[RowT: (StoredDecisionRow, DecisionInputRow)](
    connection: Connection, row_type: type[RowT], query: DecisionQuery, before_id: str | None, limit: int
) -> list[RowT]:
    """Return up to `limit` matching decisions with an id below `before_id`, newest first."""
    conditions = query.build_conditions(connection)
    if before_id is not None:
        conditions.append(decisions.c.id < before_id)
    # Concatenating '' prevents a backward scan of the primary key in search of a few rows.
    sort_key = decisions.c.id + "" if query.any_id is not None else decisions.c.id
    return select_decision_rows(connection, row_type, *conditions, order_by=sort_key.desc(), limit=limit)


def count_decisions(connection: Connection, query: DecisionQuery, limit: int) -> int:
    """Count the matching decisions, up to `limit`."""
    ids = select(decisions.c.id).where(*query.build_conditions(connection))
    return len(connection.scalars(ids.order_by(decisions.c.id.desc()).limit(limit)).all())


def list_stored_ids(connection: Connection, decision_ids: Collection[str]) -> set[str]:
    has_id = bulk.build_in_condition(connection, decisions.c.id, decision_ids)
    return set(connection.scalars(select(decisions.c.id).where(has_id)))


def find_superseding_ids(connection: Connection, decision_ids: Collection[str]) -> dict[str, str]:
    """Map each of `decision_ids` that is replaced to the id of its application's standing decision."""
    has_id = bulk.build_in_condition(connection, decisions.c.id, decision_ids)
    rows = connection.execute(select(decisions.c.id, _SUPERSEDED_BY).where(has_id))
    return {decision_id: standing_id for decision_id, standing_id in rows if standing_id}


def find_first_caller(connection: Connection, product: str, application_id: str) -> str | None:
    """Return the caller of the application's first decision that is not a test."""
    conditions = DecisionQuery(product, application_id=application_id, test=False).build_conditions(
        connection
    )
    caller: str | None = connection.scalar(
        select(decisions.c.caller).where(*conditions).order_by(decisions.c.id + "").limit(1)
    )
    return caller


def iter_decisions[RowT: (StoredDecisionRow, DecisionInputRow)](
    database: Database, row_type: type[RowT], query: DecisionQuery, page_size: int = _PAGE_SIZE
) -> Iterator[list[RowT]]:
    """Yield pages of matching decisions, newest first, holding no connection between pages."""
    before_id = None
    while True:
        with database.read() as connection:
            page = list_decisions(connection, row_type, query, before_id, page_size)
        if page:
            yield page
        if len(page) < page_size:
            return
        before_id = page[-1].id


def has_metadata(connection: Connection, query: DecisionQuery) -> bool:
    """Return whether any matching decision has metadata."""
    conditions = [*query.build_conditions(connection), decisions.c.metadata.is_not(None)]
    return bool(connection.scalar(select(exists().where(*conditions))))


def list_by_idempotency_keys(
    connection: Connection, caller: str, keys: Collection[str]
) -> list[StoredDecisionRow]:
    key = decisions.c.idempotency_key
    has_key = bulk.build_in_condition(connection, key, keys)
    return select_decision_rows(
        connection, StoredDecisionRow, decisions.c.caller == caller, has_key, key.is_not(None)
    )


def add_review(connection: Connection, review: ReviewRow) -> int:
    """Return the id of the new row."""
    statement = reviews.insert().values(review._asdict()).returning(reviews.c.id)
    return int(connection.execute(statement).scalar_one())


def list_reviews(connection: Connection, decision_ids: Collection[str]) -> list[ReviewRow]:
    """Return the reviews of these decisions, oldest first."""
    has_id = bulk.build_in_condition(connection, reviews.c.decision_id, decision_ids)
    statement = select(*(reviews.c[name] for name in ReviewRow._fields)).where(has_id).order_by(reviews.c.id)
    return [ReviewRow._make(row) for row in connection.execute(statement)]

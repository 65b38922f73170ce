"""Daily aggregates of the decision log, and the queries that compute and verify them."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

from sqlalchemy import JSON, Column, ColumnElement, Integer, Table, Text, case, cast, func, null, select, text

from app.storage import bulk
from app.storage.columns import Identifier, metadata
from app.storage.database import Connection, build_upsert
from app.storage.decisions import compute_min_id_at, decisions

_UNIX_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

daily_counts = Table(
    "daily_counts",
    metadata,
    Column("product", Identifier, primary_key=True),
    Column("segment_field", Text, primary_key=True),  # empty for the whole product
    Column("day", Integer, primary_key=True),  # an ordinal (`date.toordinal`)
    Column("last_id", Identifier, nullable=False),  # the last decision in the aggregate
    Column("decisions", Integer, nullable=False),  # the number aggregated, test decisions included
    Column("counts", Text, nullable=False),  # JSON
)


class DailyAggregateRow(NamedTuple):
    product: str
    segment_field: str
    day: int
    last_id: str
    decisions: int
    counts: str


class MonitoredDecisionRow(NamedTuple):
    id: str
    model_version: int
    policy_version: int
    decision: str
    score: int
    pd: float
    earlier_defaults: int | None
    recent_applications: int | None
    bins: bytes
    test: bool
    application: str | None  # JSON; None for an approval, unless it was requested
    reason: str | None  # the first reason's code
    has_offer: bool | None


def get_decision_day(decision_id: str) -> int:
    """Return the UTC day, as an ordinal, of the timestamp in `decision_id`."""
    return _UNIX_EPOCH_ORDINAL + int(decision_id[:8] + decision_id[9:13], 16) // 86_400_000


def compute_day_start_id(day: int) -> str:
    """Return an id prefix that sorts after the ids of earlier days and before those of `day`."""
    return compute_min_id_at(datetime.fromordinal(day).replace(tzinfo=UTC))


def list_aggregates(
    connection: Connection, product: str, segment_field: str, first_day: int, last_day: int
) -> list[DailyAggregateRow]:
    statement = select(daily_counts).where(
        daily_counts.c.product == product,
        daily_counts.c.segment_field == segment_field,
        daily_counts.c.day.between(first_day, last_day),
    )
    return [DailyAggregateRow._make(row) for row in connection.execute(statement)]


def list_segment_fields(connection: Connection, product: str) -> list[str]:
    """Return the fields that have stored aggregates."""
    columns = daily_counts.c
    statement = select(columns.segment_field).where(columns.product == product, columns.segment_field != "")
    return list(connection.scalars(statement.distinct()))


def save_aggregate(connection: Connection, row: DailyAggregateRow) -> None:
    changes = {"last_id": row.last_id, "decisions": row.decisions, "counts": row.counts}
    insert = build_upsert(connection, daily_counts).values(row._asdict())
    connection.execute(
        insert.on_conflict_do_update(index_elements=list(daily_counts.primary_key), set_=changes)
    )


def delete_aggregate(connection: Connection, product: str, day: int) -> None:
    connection.execute(
        daily_counts.delete().where(daily_counts.c.product == product, daily_counts.c.day == day)
    )


def get_id_range(connection: Connection, product: str) -> tuple[str, str] | None:
    """Return the ids of the product's first and last decisions."""
    ids = select(decisions.c.id).where(decisions.c.product == product).limit(1)
    first, last = (
        connection.scalar(ids.order_by(order)) for order in (decisions.c.id, decisions.c.id.desc())
    )
    return (first, last) if first and last else None


def has_more_decisions_than(connection: Connection, product: str, count: int) -> bool:
    ids = select(decisions.c.id).where(decisions.c.product == product)
    return connection.scalar(ids.offset(count).limit(1)) is not None


def count_decisions_in_ranges(
    connection: Connection, product: str, id_ranges: Sequence[tuple[str, str]]
) -> list[int]:
    """Count the decisions in each (exclusive, inclusive) range of ids, with an index-only scan."""
    range_index, after_id, last_id = (
        bulk.build_json_cell_sql(connection, *cell) for cell in ((0, "integer"), (1,), (2,))
    )
    sql = f"""
        SELECT (SELECT count(*) FROM decisions WHERE product = :product AND id > {after_id} AND id <= {last_id})
        FROM {bulk.build_json_rows_sql(connection)} ORDER BY {range_index}
    """
    # After many inserts, PostgreSQL would otherwise choose the primary key and read the table.
    if not bulk.is_sqlite(connection):
        connection.execute(text("SET LOCAL random_page_cost = 0"))
    rows = bulk.dump_json([(index, *id_range) for index, id_range in enumerate(id_ranges)])
    return list(connection.scalars(text(sql), {"product": product, "rows": rows}))


_STORED_COLUMNS = [decisions.c[name] for name in MonitoredDecisionRow._fields[:-3]]


def list_decisions_in_range(
    connection: Connection, product: str, after_id: str, last_id: str, limit: int, *, with_applications: bool
) -> list[MonitoredDecisionRow]:
    """Return the first `limit` decisions with `after_id` < id <= `last_id`."""
    columns = decisions.c
    first_reason: ColumnElement[str] = (
        func.json_extract(columns.reply, "$.reasons[0].code")
        if bulk.is_sqlite(connection)
        else func.json_extract_path_text(cast(columns.reply, JSON), "reasons", "0", "code")
    )
    is_adverse = columns.decision != "approve"
    statement = (
        select(
            *_STORED_COLUMNS,
            columns.application if with_applications else case((is_adverse, columns.application)),
            case((is_adverse, first_reason)),
            # A response has no spaces, and a quote inside one of its strings is escaped.
            case((is_adverse, columns.reply.contains('"offer":{'))),
        )
        .where(columns.product == product, columns.id > after_id, columns.id <= last_id)
        .order_by(columns.id)
        .limit(limit)
    )
    return list(map(MonitoredDecisionRow._make, connection.execute(statement).all()))


def list_decisions_by_id(connection: Connection, decision_ids: Sequence[str]) -> list[MonitoredDecisionRow]:
    """Return these decisions with their applications, and without `reason` and `has_offer`."""
    statement = select(*_STORED_COLUMNS, decisions.c.application, null(), null()).where(
        bulk.build_in_condition(connection, decisions.c.id, decision_ids)
    )
    return list(map(MonitoredDecisionRow._make, connection.execute(statement).all()))

"""The outcome of each application. Days are stored as ordinals (`date.toordinal`)."""

from collections.abc import Collection, Iterator, Sequence
from datetime import date
from typing import NamedTuple

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Index,
    Integer,
    Table,
    Text,
    false,
    func,
    literal_column,
    select,
    text,
)

from app.policy.loan_status import GOOD
from app.storage import bulk
from app.storage.columns import Identifier, metadata
from app.storage.database import Connection, Database
from app.storage.decisions import DecisionKeyRow, decisions

RISK_UNITS = 1000  # per unit of log-odds
MAX_RISK = 30 * RISK_UNITS
_PAGE_SIZE = 5000

outcomes = Table(
    "outcomes",
    metadata,
    Column("product", Identifier, primary_key=True),
    Column("application_id", Identifier, primary_key=True),
    # Copied from the decision that the outcome is attributed to, so that monitoring needs no join.
    Column("decision_id", Identifier, nullable=False),
    Column("borrower_id", Identifier),
    Column("decided_on", Integer, nullable=False),
    Column("model_version", Integer, nullable=False),
    Column("risk", Integer, nullable=False),
    Column("status", Text, nullable=False),
    Column("bad", Boolean),  # at any time; NULL where the loan is neither good nor bad
    Column("days_past_due", Integer),
    Column("as_of", Integer),
    Column("label", Boolean),  # bad within the outcome window; NULL until that is known
    Column("counts_from", Integer, nullable=False),  # the end of an early bad's window; otherwise 0
    Column("revision", Integer, nullable=False),
    Column("reports", Text, nullable=False),  # JSON: every report received, oldest first
    Column("decision", Text, nullable=False, server_default="approve"),  # copied: the automatic decision
    Column("bins", Text, nullable=False, server_default=""),  # copied, in hexadecimal
    # The fields of `ArrearsHistory`, derived from `reports`.
    Column("month_30", Integer),
    Column("month_90", Integer),
    Column("reported_months", BigInteger, nullable=False, server_default="0"),
    Column("is_final", Boolean, nullable=False, server_default=false()),
    Index(
        "good_outcomes_by_date",
        "product",
        "as_of",
        sqlite_where=text("status = 'good'"),
        postgresql_where=text("status = 'good'"),
    ),
    Index("defaults_by_borrower", "borrower_id", sqlite_where=text("bad"), postgresql_where=text("bad")),
)
revisions = Table(
    "outcome_revisions",
    metadata,
    Column("product", Text, primary_key=True),
    Column("revision", BigInteger, nullable=False),
)


class StaleOutcomeError(Exception):
    """An outcome was changed, or its decision erased, after it was read."""


class OutcomeRow(NamedTuple):
    """A row of `outcomes`, in column order."""

    product: str
    application_id: str
    decision_id: str
    borrower_id: str | None
    decided_on: int
    model_version: int
    risk: int
    status: str
    bad: bool | None
    days_past_due: int | None
    as_of: int | None
    label: bool | None
    counts_from: int
    revision: int
    reports: str
    decision: str
    bins: str
    month_30: int | None
    month_90: int | None
    reported_months: int
    is_final: bool


class ApplicationDecisionRow(NamedTuple):
    """The columns of `decisions` that an outcome copies."""

    application_id: str
    id: str
    borrower_id: str | None
    model_version: int
    pd: float
    decision: str
    bins: bytes


class MatureLoanRow(NamedTuple):
    """A mature outcome, joined to its decision."""

    application_id: str
    borrower_id: str | None
    decided_on: int
    label: bool
    pd: float
    application: str  # JSON
    policy_version: int


def get_revision(connection: Connection, product: str) -> int:
    """Return a counter that increases whenever the product's outcomes change."""
    return connection.scalar(select(revisions.c.revision).where(revisions.c.product == product)) or 0


def _increment_revision(connection: Connection, product: str) -> None:
    insert = "INSERT INTO outcome_revisions VALUES (:product, 1)"
    update = "ON CONFLICT (product) DO UPDATE SET revision = outcome_revisions.revision + 1"
    connection.execute(text(f"{insert} {update}"), {"product": product})


def list_outcomes(connection: Connection, product: str, application_ids: Collection[str]) -> list[OutcomeRow]:
    sql = f"SELECT {', '.join(OutcomeRow._fields)} FROM outcomes WHERE product = :product"
    return _query_by_application_ids(connection, OutcomeRow, sql, product, application_ids)


def list_application_decisions(
    connection: Connection, product: str, application_ids: Collection[str]
) -> list[ApplicationDecisionRow]:
    """Return the decisions on these applications, excluding test decisions."""
    # Concatenating '' disables the product index, in favour of the application index.
    sql = (
        f"SELECT {', '.join(ApplicationDecisionRow._fields)} FROM decisions "
        "WHERE product || '' = :product AND NOT test"
    )
    return _query_by_application_ids(connection, ApplicationDecisionRow, sql, product, application_ids)


def _query_by_application_ids[RowT: (OutcomeRow, ApplicationDecisionRow)](
    connection: Connection, row_type: type[RowT], sql: str, product: str, application_ids: Collection[str]
) -> list[RowT]:
    if bulk.is_sqlite(connection):
        sql += " AND application_id IN (SELECT value FROM json_each(:ids))"
    else:  # force one index look-up per id, even while the planner's statistics show an empty table
        sql = (
            "SELECT matched.* FROM json_array_elements_text(CAST(:ids AS json)) AS requested, "
            f"LATERAL ({sql} AND application_id = requested.value OFFSET 0) AS matched"
        )
    statement = text(sql).columns(
        bad=Boolean, label=Boolean, is_final=Boolean
    )  # SQLite returns booleans as integers
    rows = connection.execute(statement, {"product": product, "ids": bulk.dump_json(list(application_ids))})
    return [row_type._make(row) for row in rows.all()]


def save_outcomes(connection: Connection, product: str, rows: list[OutcomeRow]) -> None:
    """Upsert `rows`. Raise `StaleOutcomeError` unless each `revision` follows the stored one."""
    if bulk.is_sqlite(connection):  # unpacking JSON would hold the write lock for longer
        statement = _build_upsert_sql([f"?{index + 1}" for index in range(len(outcomes.c))], "")
        result = connection.exec_driver_sql(statement, rows)
    else:
        sql_types = {Integer: "integer", BigInteger: "bigint", Boolean: "boolean"}
        cells = [
            bulk.build_json_cell_sql(connection, index, sql_types.get(type(column.type), "text"))
            for index, column in enumerate(outcomes.c)
        ]
        statement = _build_upsert_sql(cells, f"FROM {bulk.build_json_rows_sql(connection)}")
        result = connection.execute(text(statement), {"rows": bulk.dump_json(list(map(tuple, rows)))})
    if result.rowcount != len(rows):
        raise StaleOutcomeError
    _increment_revision(connection, product)


def _build_upsert_sql(values: Sequence[str], source: str) -> str:
    cells = dict(zip(outcomes.c.keys(), values, strict=True))
    assignments = ", ".join(
        f"{column.name} = excluded.{column.name}" for column in outcomes.c if not column.primary_key
    )
    return f"""
        INSERT INTO outcomes ({", ".join(cells)}) SELECT {", ".join(values)} {source}
        WHERE EXISTS (SELECT 1 FROM decisions WHERE id = {cells["decision_id"]} LIMIT 1 OFFSET 0) OR EXISTS (
            SELECT 1 FROM outcomes WHERE product = {cells["product"]} AND application_id = {cells["application_id"]}
            LIMIT 1 OFFSET 0
        )
        ON CONFLICT (product, application_id) DO UPDATE SET {assignments}
        WHERE outcomes.revision + 1 = excluded.revision
    """


def delete_outcomes(connection: Connection, product: str, decision_keys: Sequence[DecisionKeyRow]) -> None:
    """Delete the outcomes that are attributed to these decisions."""
    connection.execute(
        outcomes.delete().where(
            outcomes.c.product == product,
            bulk.build_in_condition(
                connection, outcomes.c.application_id, {key.application_id for key in decision_keys}
            ),
            bulk.build_in_condition(connection, outcomes.c.decision_id, (key.id for key in decision_keys)),
        )
    )
    _increment_revision(connection, product)


def build_period_conditions(
    product: str, since: date | None, until: date | None
) -> list[ColumnElement[bool]]:
    # One product is most of the table, so a table scan is much faster than the primary key index.
    conditions = [outcomes.c.product + "" == product]
    if since:
        conditions.append(outcomes.c.decided_on >= since.toordinal())
    if until:
        conditions.append(outcomes.c.decided_on <= until.toordinal())
    return conditions


def build_maturity_condition(product: str, today: date) -> ColumnElement[bool]:
    """Exclude an early bad until good loans of its age have been reported: it would inflate the bad rate."""
    good_loans = outcomes.alias()
    last_reported_day = select(func.coalesce(func.max(good_loans.c.as_of), today.toordinal())).where(
        good_loans.c.product == product,
        good_loans.c.status == literal_column(f"'{GOOD}'"),  # a bound parameter cannot use the partial index
    )
    maturity_day = outcomes.c.counts_from
    is_due = (maturity_day == 0) | (maturity_day <= last_reported_day.scalar_subquery())
    return outcomes.c.label.is_not(None) & is_due


def find_last_mature_day(connection: Connection, product: str, today: date) -> date | None:
    """Return the decision date of the latest mature loan."""
    conditions = *build_period_conditions(product, None, None), build_maturity_condition(product, today)
    day = connection.scalar(select(func.max(outcomes.c.decided_on)).where(*conditions))
    return date.fromordinal(day) if day else None


def iter_mature_loans(
    database: Database, product: str, today: date, since: date | None = None, until: date | None = None
) -> Iterator[list[MatureLoanRow]]:
    """Yield pages of the mature loans decided in the period."""
    statement = (
        select(
            outcomes.c.application_id,
            outcomes.c.borrower_id,
            outcomes.c.decided_on,
            outcomes.c.label,
            decisions.c.pd,
            decisions.c.application,
            decisions.c.policy_version,
        )
        .join(decisions, decisions.c.id == outcomes.c.decision_id)
        .where(*build_period_conditions(product, since, until), build_maturity_condition(product, today))
    )
    with database.read() as connection:
        for page in connection.execution_options(yield_per=_PAGE_SIZE).execute(statement).partitions():
            yield [MatureLoanRow._make(row) for row in page]


def list_unlabelled_applications(connection: Connection, product: str) -> list[str]:
    """Return the ids of applications that an update has left without a label."""
    statement = select(outcomes.c.application_id).where(
        outcomes.c.product == product, outcomes.c.label.is_(None), outcomes.c.revision > 1
    )
    return list(connection.scalars(statement))

"""Arrears by months on book, daily counts by segment, alert episodes, and `mature` in the flat view."""

import json

import sqlalchemy as sa
from alembic import op

from app.policy.arrears_history import summarise_arrears

revision = "0015"
down_revision = "0014"

IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
BATCH_SIZE = 5000


def upgrade() -> None:
    for column in (
        sa.Column("decision", sa.Text, nullable=False, server_default="approve"),
        sa.Column("bins", sa.Text, nullable=False, server_default=""),
        sa.Column("month_30", sa.Integer),
        sa.Column("month_90", sa.Integer),
        sa.Column("reported_months", sa.BigInteger, nullable=False, server_default="0"),
        sa.Column("is_final", sa.Boolean, nullable=False, server_default=sa.false()),
    ):
        op.add_column("outcomes", column)
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    hex_bins = "lower(hex(d.bins))" if is_sqlite else "encode(d.bins, 'hex')"
    op.execute(f"""
        UPDATE outcomes SET decision = d.decision, bins = {hex_bins}
        FROM decisions AS d WHERE d.id = outcomes.decision_id
    """)
    _summarise_reports()
    is_good = sa.text("status = 'good'")
    op.create_index(
        "good_outcomes_by_date",
        "outcomes",
        ["product", "as_of"],
        sqlite_where=is_good,
        postgresql_where=is_good,
    )
    op.drop_table("daily_counts")  # the worker rebuilds its rows, with rule hits and offers
    op.create_table(
        "daily_counts",
        sa.Column("product", IDENTIFIER, primary_key=True),
        sa.Column("segment_field", sa.Text, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("last_id", IDENTIFIER, nullable=False),
        sa.Column("decisions", sa.Integer, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
    )
    op.create_table(
        "alert_episodes",
        sa.Column("product", sa.Text, primary_key=True),
        sa.Column("alert", sa.Text, primary_key=True),
        sa.Column("first_day", sa.Integer, nullable=False),
        sa.Column("last_day", sa.Integer, nullable=False),
    )
    _extend_flat_view()


def _summarise_reports() -> None:
    connection = op.get_bind()
    page = sa.text(f"""
        SELECT product, application_id, decided_on, bad, reports FROM outcomes
        WHERE (product, application_id) > (:product, :application_id)
        ORDER BY product, application_id LIMIT {BATCH_SIZE}
    """)
    update = sa.text("""
        UPDATE outcomes
        SET month_30 = :month_30, month_90 = :month_90, reported_months = :reported_months, is_final = :is_final
        WHERE product = :product AND application_id = :application_id
    """)
    last_key = {"product": "", "application_id": ""}
    while rows := connection.execute(page, last_key).all():
        changes = []
        for product, application_id, decided_on, bad, reports in rows:
            last_key = {"product": product, "application_id": application_id}
            changes.append(last_key | summarise_arrears(json.loads(reports), decided_on, bool(bad))._asdict())
        connection.execute(update, changes)


def _extend_flat_view() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"

    def build_reply_sql(*path: str | int) -> str:
        if is_sqlite:
            steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
            return f"json_extract(d.reply, '${steps}')"
        return f"(d.reply::json #>> '{{{','.join(map(str, path))}}}')"

    reasons = ", ".join(
        f"{build_reply_sql('reasons', index, 'code')} AS reason_{index + 1}_code, "
        f"{build_reply_sql('reasons', index, 'text')} AS reason_{index + 1}"
        for index in range(4)
    )
    as_of = (
        "date('0001-01-01', (o.as_of - 1) || ' days')" if is_sqlite else "DATE '0001-01-01' + (o.as_of - 1)"
    )
    today = (
        "CAST(julianday('now') - julianday('0001-01-01') AS integer) + 1"
        if is_sqlite
        else "CAST(now() AT TIME ZONE 'UTC' AS date) - DATE '0001-01-01' + 1"
    )
    if is_sqlite:
        op.execute("DROP VIEW decisions_flat")
    # On PostgreSQL, replacing the view keeps its grants and the views that depend on it.
    op.execute(f"""
        CREATE {"" if is_sqlite else "OR REPLACE"} VIEW decisions_flat AS
        SELECT d.id AS decision_id, d.decided_at, d.product, d.application_id, d.borrower_id, d.caller, d.test,
            d.model_version, m.family AS model_family, d.policy_version,
            d.decision, coalesce(r.decision, d.decision) AS final_decision, d.score, d.pd,
            CAST({build_reply_sql("cutoff")} AS integer) AS cutoff, {build_reply_sql("grade")} AS grade, {reasons},
            d.earlier_defaults, d.recent_applications,
            r.reason AS review_reason, r.reviewer, r.reviewed_at,
            o.status AS outcome, o.bad, o.days_past_due, {as_of} AS outcome_as_of,
            {"d.application" if is_sqlite else "d.application::jsonb"} AS application,
            CASE WHEN NOT d.test THEN nullif((
                SELECT standing.id FROM decisions AS standing
                WHERE standing.application_id = d.application_id AND standing.product || '' = d.product
                    AND standing.test = false AND standing.borrower_superseded <= false
                ORDER BY standing.borrower_superseded DESC, standing.id DESC LIMIT 1
            ), d.id) END AS superseded_by,
            CASE WHEN o.status IS NULL THEN NULL WHEN o.label IS NULL THEN false WHEN o.counts_from = 0 THEN true
                ELSE o.counts_from <= coalesce((
                    SELECT max(good.as_of) FROM outcomes AS good WHERE good.product = o.product AND good.status = 'good'
                ), {today})
            END AS mature
        FROM decisions AS d
        LEFT JOIN models AS m ON m.product = d.product AND m.version = d.model_version
        LEFT JOIN reviews AS r ON r.id = (SELECT max(id) FROM reviews WHERE decision_id = d.id)
        LEFT JOIN outcomes AS o
            ON o.product = d.product AND o.application_id = d.application_id AND o.decision_id = d.id
    """)

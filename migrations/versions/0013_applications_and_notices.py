"""Notes, terms and notices of reviews; claims; rejected applications; the wording of each policy's notice."""

import tomllib

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"

IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")
RELEASED_DEFAULT_NOTICE = """\
Your application for credit
Reference: $application_id
Date: $date

Thank you for your application. We are sorry that we cannot offer you this credit.

The main reasons, most important first:

$reasons

We assessed your application with a credit scoring system. If any of the information you gave \
us was wrong or has changed, or you would like a person to look at this decision again, \
please contact us and quote the reference above.
"""


def upgrade() -> None:
    for name in ("note", "terms", "final_terms", "notice"):
        op.add_column("reviews", sa.Column(name, sa.Text))
    op.create_table(
        "referral_claims",
        sa.Column(
            "decision_id", IDENTIFIER, sa.ForeignKey("decisions.id", ondelete="CASCADE"), primary_key=True
        ),
        sa.Column("identity", sa.Text, nullable=False),
        sa.Column("officer", sa.Text, nullable=False),
        sa.Column("claimed_at", TIMESTAMP, nullable=False),
    )
    _create_rejected_applications()
    _store_notice_wording()
    _extend_flat_view()


def _create_rejected_applications() -> None:
    op.create_table(
        "rejected_applications",
        sa.Column("application_id", IDENTIFIER, primary_key=True),
        sa.Column("product", IDENTIFIER, primary_key=True),
        sa.Column(
            "review_id",
            sa.Integer,
            sa.ForeignKey("reviews.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
    )
    op.execute("""
        INSERT INTO rejected_applications (application_id, product, review_id)
        SELECT application_id, product, id FROM (
            SELECT d.application_id, d.product, r.id, r.decision,
                row_number() OVER (PARTITION BY d.product, d.application_id ORDER BY r.id DESC) AS recency
            FROM reviews AS r JOIN decisions AS d ON d.id = r.decision_id WHERE NOT d.test
        ) AS ranked WHERE recency = 1 AND decision = 'reject'
    """)


def _store_notice_wording() -> None:
    """Release 0.1.0 rendered every notice from the live policy, so its versions all get the last one's template."""
    op.add_column("policies", sa.Column("notice_wording", sa.JSON))
    connection = op.get_bind()
    rows = connection.execute(
        sa.text("SELECT product, version, format, toml FROM policies ORDER BY version")
    ).all()
    last_released_toml = {row.product: row.toml for row in rows if row.format == 1}
    update = sa.text(
        "UPDATE policies SET notice_wording = :wording WHERE product = :product AND version = :version"
    ).bindparams(sa.bindparam("wording", type_=sa.JSON))
    for product, version, policy_format, toml in rows:
        policy = tomllib.loads(
            (last_released_toml[product] if policy_format == 1 else toml).removeprefix("\ufeff")
        )
        wording = {"letter": policy.get("notice", RELEASED_DEFAULT_NOTICE), "offer": "", "bureau_score": ""}
        connection.execute(update, {"wording": wording, "product": product, "version": version})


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
            ), d.id) END AS superseded_by
        FROM decisions AS d
        LEFT JOIN models AS m ON m.product = d.product AND m.version = d.model_version
        LEFT JOIN reviews AS r ON r.id = (SELECT max(id) FROM reviews WHERE decision_id = d.id)
        LEFT JOIN outcomes AS o
            ON o.product = d.product AND o.application_id = d.application_id AND o.decision_id = d.id
    """)

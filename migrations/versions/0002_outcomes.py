"""Outcomes, and the daily counts that monitoring reads."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "outcomes",
        sa.Column("product", IDENTIFIER, primary_key=True),
        sa.Column("application_id", IDENTIFIER, primary_key=True),
        sa.Column("decision_id", IDENTIFIER, nullable=False),
        sa.Column("borrower_id", IDENTIFIER),
        sa.Column("decided_on", sa.Integer, nullable=False),
        sa.Column("model_version", sa.Integer, nullable=False),
        sa.Column("risk", sa.Integer, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("bad", sa.Boolean),
        sa.Column("days_past_due", sa.Integer),
        sa.Column("as_of", sa.Integer),
        sa.Column("label", sa.Boolean),
        sa.Column("counts_from", sa.Integer, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("reports", sa.Text, nullable=False),
    )
    bad = sa.text("bad")
    op.create_index(
        "defaults_by_borrower", "outcomes", ["borrower_id"], sqlite_where=bad, postgresql_where=bad
    )
    op.create_table(
        "daily_counts",
        sa.Column("product", IDENTIFIER, primary_key=True),
        sa.Column("day", sa.Integer, primary_key=True),
        sa.Column("last_id", IDENTIFIER, nullable=False),
        sa.Column("decisions", sa.Integer, nullable=False),
        sa.Column("counts", sa.Text, nullable=False),
    )

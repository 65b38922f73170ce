"""Challenges, each product's running challenge, and the cached extracts of their decisions."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def upgrade() -> None:
    op.add_column("products", sa.Column("challenge_id", sa.Integer))
    op.create_table(
        "challenges",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("product", sa.Text, sa.ForeignKey("products.name"), nullable=False),
        sa.Column("champion_model_version", sa.Integer, nullable=False),
        sa.Column("champion_policy_version", sa.Integer, nullable=False),
        sa.Column("model_version", sa.Integer, nullable=False),
        sa.Column("policy_version", sa.Integer, nullable=False),
        sa.Column("share", sa.Float, nullable=False),
        sa.Column("salt", sa.Text, nullable=False),
        sa.Column("started_by", sa.Text, nullable=False),
        sa.Column("started_at", TIMESTAMP, nullable=False),
        sa.Column("ended_by", sa.Text),
        sa.Column("ended_at", TIMESTAMP),
        sa.Column("end_reason", sa.Text),
    )
    op.create_table(
        "challenge_extracts",
        sa.Column("challenge_id", sa.Integer, sa.ForeignKey("challenges.id"), primary_key=True),
        sa.Column("after_id", IDENTIFIER, primary_key=True),
        sa.Column("last_id", IDENTIFIER, nullable=False),
        sa.Column("decision_count", sa.Integer, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )

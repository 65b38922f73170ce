"""The event feed and its webhooks."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")
IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
# A transaction releases its advisory locks after its rows become visible, so positions appear in order.
ASSIGN_POSITION_FUNCTION = """
    CREATE FUNCTION assign_event_position() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        PERFORM pg_advisory_xact_lock(1702260340);
        UPDATE events SET position = DEFAULT WHERE position = NEW.position;
        RETURN NULL;
    END $$
"""
ASSIGN_POSITION_TRIGGER = """
    CREATE CONSTRAINT TRIGGER events_in_commit_order AFTER INSERT ON events
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION assign_event_position()
"""


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("position", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("at", TIMESTAMP, nullable=False),
        sa.Column("product", sa.Text, nullable=False),
        sa.Column("decision_id", IDENTIFIER),
        sa.Column("data", sa.JSON, nullable=False),
        sa.Column("deduplication_key", sa.Text),
        sa.UniqueConstraint("product", "type", "deduplication_key", name="events_by_deduplication_key"),
    )
    if op.get_bind().dialect.name == "postgresql":
        op.execute(ASSIGN_POSITION_FUNCTION)
        op.execute(ASSIGN_POSITION_TRIGGER)
    op.create_table(
        "webhooks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("url", sa.Text, nullable=False),
        sa.Column("secret", sa.Text, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
        sa.Column("created_at", TIMESTAMP, nullable=False),
        sa.Column("position", sa.BigInteger, nullable=False),
        sa.Column("due_at", TIMESTAMP, nullable=False),
        sa.Column("lease_token", sa.Text),
        sa.Column("failure_count", sa.Integer, nullable=False),
        sa.Column("last_error", sa.Text),
        sa.Column("last_delivered_at", TIMESTAMP),
    )

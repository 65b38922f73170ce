"""Products that require approvals, and the changes proposed for approval."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def upgrade() -> None:
    op.add_column(
        "products", sa.Column("requires_approvals", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.create_table(
        "changes",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("product", sa.Text),
        *(sa.Column(name, sa.JSON, nullable=False) for name in ("request", "baseline", "description")),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("proposed_by", sa.Text, nullable=False),
        sa.Column("proposed_at", TIMESTAMP, nullable=False),
        sa.Column("closed_by", sa.Text),
        sa.Column("closed_at", TIMESTAMP),
        sa.Column("note", sa.Text),
    )
    op.create_index("changes_by_status", "changes", ["status", "proposed_at"])

"""Indexes for an application's standing decision and a bounded history look-up, and each application's borrower."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column(
        "decisions", sa.Column("borrower_superseded", sa.Boolean, nullable=False, server_default=sa.false())
    )
    op.drop_index("decisions_by_application", "decisions")
    op.drop_index("decisions_by_borrower", "decisions")
    op.execute("""
        UPDATE decisions SET borrower_superseded = true WHERE id IN (
            SELECT id FROM (
                SELECT id, row_number() OVER (PARTITION BY product, application_id ORDER BY id DESC) AS recency
                FROM decisions WHERE NOT test AND borrower_id IS NOT NULL
            ) AS ranked WHERE recency > 1
        )
    """)
    op.create_index(
        "decisions_by_application", "decisions", ["application_id", "test", "borrower_superseded", "id"]
    )
    # Concatenating '' disables the product index, with which SQLite's join would be quadratic.
    op.execute("""
        UPDATE outcomes SET borrower_id = latest.borrower_id FROM decisions AS latest
        WHERE latest.product || '' = outcomes.product AND latest.application_id = outcomes.application_id
            AND NOT latest.test AND NOT latest.borrower_superseded
            AND latest.borrower_id <> coalesce(outcomes.borrower_id, '')
    """)
    op.execute("""
        CREATE INDEX decisions_by_borrower
        ON decisions (borrower_id, (CASE WHEN NOT (test OR borrower_superseded) THEN decided_at END))
        WHERE borrower_id IS NOT NULL
    """)

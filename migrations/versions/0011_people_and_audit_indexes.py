"""People who sign in through OpenID Connect, their sessions, and indexes for filtering the audit trail."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

TIMESTAMP = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def _build_text_columns(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, nullable=False) for name in names]


def upgrade() -> None:
    op.create_table(
        "people",
        sa.Column("id", sa.Integer, primary_key=True),
        *_build_text_columns("issuer", "subject", "name", "csrf_secret"),
        sa.Column("groups", sa.JSON, nullable=False),
        sa.Column("signed_in_at", TIMESTAMP, nullable=False),
    )
    op.create_index("people_by_subject", "people", ["issuer", "subject"], unique=True)
    op.create_table(
        "sign_in_attempts",
        sa.Column("sha256", sa.Text, primary_key=True),
        *_build_text_columns("nonce", "code_verifier", "redirect_uri", "next_url"),
        sa.Column("expires_at", TIMESTAMP, nullable=False),
    )
    with op.batch_alter_table("sessions") as sessions:
        sessions.alter_column("key_sha256", existing_type=sa.Text, nullable=True)
        sessions.add_column(sa.Column("person_id", sa.Integer))
        sessions.add_column(sa.Column("encrypted_flash", sa.Text))
    op.create_index("audit_trail_by_time", "audit_trail", ["at", "id"])
    op.create_index("audit_trail_by_actor", "audit_trail", ["actor", "at", "id", "action", "product"])
    op.create_index("audit_trail_by_action", "audit_trail", ["action", "at", "id", "actor", "product"])
    op.create_index("audit_trail_by_product", "audit_trail", ["product", "at", "id", "actor", "action"])

"""The format of each stored policy and model, and a copy of each live policy in format 2."""

from datetime import UTC, datetime

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

ACTOR = "migration:0006"  # no key's name can contain a colon


def upgrade() -> None:
    for table in ("policies", "models"):
        op.add_column(table, sa.Column("format", sa.Integer, nullable=False, server_default="1"))
    _copy_live_policies()


def _copy_live_policies() -> None:
    """Logged decisions keep their policy version, and so its format. New decisions use the copy."""
    connection, now = op.get_bind(), datetime.now(UTC)
    timestamp: datetime | str = now
    if connection.dialect.name == "sqlite":
        timestamp = now.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    copy_policy = sa.text("""
        INSERT INTO policies (product, version, toml, format, created_by, created_at)
        SELECT product, version + 1, toml, 2, :actor, :at FROM policies
        WHERE product = :product AND version = :version
    """)
    activate_copy = sa.text("UPDATE products SET policy_version = :version + 1 WHERE name = :product")
    add_audit_entry = sa.text("""
        INSERT INTO audit_trail (at, actor, action, product, detail)
        VALUES (:at, :actor, 'policy.set', :product, :detail)
    """).bindparams(sa.bindparam("detail", type_=sa.JSON))
    products = sa.text("SELECT name, policy_version FROM products WHERE policy_version > 0 ORDER BY name")
    for product, version in connection.execute(products).all():
        detail = {"version": version + 1, "copy_of": version, "format": 2}
        parameters = {
            "product": product,
            "version": version,
            "actor": ACTOR,
            "at": timestamp,
            "detail": detail,
        }
        for statement in (copy_policy, activate_copy, add_audit_entry):
            connection.execute(statement, parameters)

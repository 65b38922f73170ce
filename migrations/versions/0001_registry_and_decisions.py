"""Keys, files, the registry, jobs, the decision log and the audit trail."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

IDENTIFIER = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MOMENT = sa.DateTime(timezone=True).with_variant(sa.Text(), "sqlite")


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _link(name: str, kind: Any, target: str, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, sa.ForeignKey(target, **options), nullable=False)


def _partial_index(name: str, *columns: str, where: str, unique: bool = False) -> None:
    condition = sa.text(where)
    op.create_index(
        name, "decisions", list(columns), unique=unique, sqlite_where=condition, postgresql_where=condition
    )


def upgrade() -> None:
    _keys_and_files()
    _registry()
    _jobs()
    _decisions()
    _audit_trail()


def _keys_and_files() -> None:
    op.create_table(
        "api_keys",
        sa.Column("name", sa.Text, primary_key=True),
        *_required(sa.Text, "role"),
        sa.Column("sha256", sa.Text, nullable=False, unique=True),
        *_required(MOMENT, "created_at"),
        sa.Column("rotated_at", MOMENT),
        sa.Column("revoked_at", MOMENT),
    )
    op.create_table(
        "files",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "name"),
        *_required(sa.Integer, "parts"),
        *_required(sa.Boolean, "kept"),
        *_required(MOMENT, "created_at"),
    )
    op.create_table(
        "file_parts",
        _link("file_id", sa.Text, "files.id", ondelete="CASCADE"),
        *_required(sa.Integer, "part"),
        *_required(sa.LargeBinary, "content"),
        sa.PrimaryKeyConstraint("file_id", "part"),
    )


def _registry() -> None:
    op.create_table(
        "products",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("live_version", sa.Integer),
        *_required(sa.Integer, "latest_version", "policy_version"),
        *_required(sa.JSON, "earlier_live", "field_names"),
        *_required(sa.Boolean, "is_default"),
        sa.Column("first_live_at", MOMENT),
    )
    op.create_table(
        "runs",
        sa.Column("id", sa.Integer, primary_key=True),
        _link("product", sa.Text, "products.name"),
        *_required(sa.Integer, "champion"),
        *_required(sa.JSON, "spec", "summary"),
        *(_link(name, sa.Text, "files.id") for name in ("data_file", "evidence_file", "report_file")),
        *_required(sa.Text, "created_by"),
        *_required(MOMENT, "created_at"),
    )
    op.create_table(
        "models",
        _link("product", sa.Text, "products.name"),
        *_required(sa.Integer, "version"),
        _link("run_id", sa.Integer, "runs.id"),
        *_required(sa.Text, "family", "sha256"),
        _link("artifact_file", sa.Text, "files.id"),
        *_required(sa.Boolean, "holds_rows"),
        *_required(sa.JSON, "metrics"),
        sa.PrimaryKeyConstraint("product", "version"),
    )
    op.create_table(
        "policies",
        _link("product", sa.Text, "products.name"),
        *_required(sa.Integer, "version"),
        *_required(sa.Text, "toml", "created_by"),
        *_required(MOMENT, "created_at"),
        sa.PrimaryKeyConstraint("product", "version"),
    )


def _jobs() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, primary_key=True),
        *_required(sa.Text, "product", "status", "step", "created_by"),
        *_required(sa.JSON, "request"),
        *_required(sa.Float, "progress"),
        *_required(sa.Integer, "attempt"),
        sa.Column("leased_until", MOMENT),
        sa.Column("result", sa.JSON),
        sa.Column("error", sa.Text),
        *_required(MOMENT, "created_at"),
        sa.Column("finished_at", MOMENT),
    )
    op.create_index("jobs_by_status", "jobs", ["status", "product"])


def _decisions() -> None:
    op.create_table(
        "decisions",
        sa.Column("id", IDENTIFIER, primary_key=True),
        *_required(MOMENT, "decided_at"),
        *_required(IDENTIFIER, "product", "application_id"),
        sa.Column("borrower_id", IDENTIFIER),
        *_required(IDENTIFIER, "caller"),
        sa.Column("idempotency_key", IDENTIFIER),
        *_required(sa.Boolean, "test"),
        *_required(sa.Integer, "model_version", "policy_version"),
        *_required(sa.Text, "decision"),
        *_required(sa.Integer, "score"),
        *_required(sa.Float, "pd"),
        sa.Column("earlier_defaults", sa.Integer),
        sa.Column("recent_applications", sa.Integer),
        *_required(sa.LargeBinary, "bins"),
        *_required(sa.Text, "application", "reply"),
    )
    op.create_index("decisions_by_product", "decisions", ["product", "id"])
    op.create_index("decisions_by_application", "decisions", ["application_id"])
    _partial_index("decisions_by_borrower", "borrower_id", "id", where="borrower_id IS NOT NULL")
    _partial_index(
        "decisions_by_key", "caller", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True
    )
    _partial_index("referrals", "id", where="decision = 'refer'")
    op.create_table(
        "reviews",
        sa.Column("id", sa.Integer, primary_key=True),
        _link("decision_id", IDENTIFIER, "decisions.id", ondelete="CASCADE"),
        *_required(sa.Text, "decision", "reason", "reviewer"),
        *_required(MOMENT, "reviewed_at"),
    )
    op.create_index("ix_reviews_decision_id", "reviews", ["decision_id"])


def _audit_trail() -> None:
    op.create_table(
        "audit_trail",
        sa.Column("id", sa.Integer, primary_key=True),
        *_required(MOMENT, "at"),
        *_required(sa.Text, "actor", "action"),
        sa.Column("product", sa.Text),
        *_required(sa.JSON, "detail"),
    )
    refusal = "'the audit trail is append-only'"
    if op.get_bind().dialect.name == "sqlite":
        for change in ("update", "delete"):
            op.execute(
                f"CREATE TRIGGER audit_trail_no_{change} BEFORE {change} ON audit_trail "
                f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )
    else:
        op.execute(
            "CREATE FUNCTION refuse_audit_change() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN RAISE EXCEPTION {refusal}; END $$"
        )
        op.execute(
            "CREATE TRIGGER audit_trail_append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_trail "
            "FOR EACH STATEMENT EXECUTE FUNCTION refuse_audit_change()"
        )

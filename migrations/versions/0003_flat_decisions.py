"""One row per decision with all that is known of it, for SQL and BI tools."""

from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    sqlite = op.get_bind().dialect.name == "sqlite"

    def from_reply(*path: str | int) -> str:
        if sqlite:
            steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
            return f"json_extract(d.reply, '${steps}')"
        return f"(d.reply::json #>> '{{{','.join(map(str, path))}}}')"

    reasons = ", ".join(
        f"{from_reply('reasons', place, 'code')} AS reason_{place + 1}_code, "
        f"{from_reply('reasons', place, 'text')} AS reason_{place + 1}"
        for place in range(4)
    )
    as_of = "date('0001-01-01', (o.as_of - 1) || ' days')" if sqlite else "DATE '0001-01-01' + (o.as_of - 1)"
    op.execute(f"""
        CREATE VIEW decisions_flat AS
        SELECT d.id AS decision_id, d.decided_at, d.product, d.application_id, d.borrower_id, d.caller, d.test,
            d.model_version, m.family AS model_family, d.policy_version,
            d.decision, coalesce(r.decision, d.decision) AS final_decision, d.score, d.pd,
            CAST({from_reply("cutoff")} AS integer) AS cutoff, {from_reply("grade")} AS grade, {reasons},
            d.earlier_defaults, d.recent_applications,
            r.reason AS review_reason, r.reviewer, r.reviewed_at,
            o.status AS outcome, o.bad, o.days_past_due, {as_of} AS outcome_as_of,
            {"d.application" if sqlite else "d.application::jsonb"} AS application
        FROM decisions AS d
        LEFT JOIN models AS m ON m.product = d.product AND m.version = d.model_version
        LEFT JOIN reviews AS r ON r.id = (SELECT max(id) FROM reviews WHERE decision_id = d.id)
        LEFT JOIN outcomes AS o
            ON o.product = d.product AND o.application_id = d.application_id AND o.decision_id = d.id
    """)

"""Where approvals are required, no one overrides the rejection of an application that they submitted."""

from app.errors import NotAllowed
from app.services.decision_log.search import serialize_decision_rows
from app.storage import privacy, registry
from app.storage.database import Connection
from app.storage.decisions import StoredDecisionRow


def check_independent_override(connection: Connection, row: StoredDecisionRow, identity: str) -> None:
    """Raise `NotAllowed` if reviewer `identity` may not approve decision `row`.

    Every decision of the application counts, so a correction that turns a rejection into a referral is covered.
    """
    if row.test or not registry.get_product(connection, row.product).requires_approvals:
        return
    application_rows = privacy.list_application_decisions(connection, row.product, [row.application_id])
    rows = [application_row for application_row in application_rows if not application_row.test]
    if any(application_row.caller == identity for application_row in rows) and any(
        step["decision"] == "reject"
        for decision in serialize_decision_rows(connection, rows)
        for step in (decision, *decision["reviews"])
    ):
        raise NotAllowed(
            "You submitted or corrected this application, so another officer must override its rejection.",
            code="own_application",
        )

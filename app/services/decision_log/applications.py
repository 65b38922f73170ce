"""Reading the decisions of one application."""

from app.errors import NotFound
from app.schema.validation import validate_model
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.decision_log.schemas import ApplicationRecord, DecisionFilters
from app.services.decision_log.search import is_readable, serialize_decision_rows
from app.services.registry.live_products import select_default_product
from app.storage import decisions, registry
from app.storage.decisions import StoredDecisionRow

MAX_DECISIONS = 100


def get_application(
    context: Context, product: str | None, application_id: str, principal: Principal | None = None
) -> ApplicationRecord:
    """Return the latest `MAX_DECISIONS` that `principal` may read. Raise `NotFound` if there is none."""
    with context.database.read() as connection:
        product = product or select_default_product(registry.list_products(connection))
        filters = {"product": product, "application_id": application_id, "test": False}
        query = validate_model(DecisionFilters, filters, "application").to_query()
        rows = []
        if query.product and query.application_id:
            rows = decisions.list_decisions(connection, StoredDecisionRow, query, None, MAX_DECISIONS)
        readable_rows = [row for row in reversed(rows) if is_readable(connection, row, principal)]
        if not readable_rows:
            raise NotFound("There is no such application.", code="unknown_application")
        logged_decisions = serialize_decision_rows(connection, readable_rows, principal)
    return {
        "current": logged_decisions[-1] if readable_rows[-1] is rows[0] else None,
        "decisions": logged_decisions,
    }

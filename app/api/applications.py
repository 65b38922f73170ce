"""Reading an application: its standing decision and the ones that it replaced."""

from typing import Annotated

from fastapi import Query

from app.http.guards import ContextDependency, DecisionOwner, create_guarded_router
from app.services.decision_log.applications import get_application
from app.services.decision_log.schemas import ApplicationRecord

router = create_guarded_router("Decisions", "/applications")


@router.get("/{application_id:path}")
def read_application(
    principal: DecisionOwner,
    context: ContextDependency,
    application_id: str,
    product: Annotated[str | None, Query(description="Defaults to the default product.")] = None,
) -> ApplicationRecord:
    """Return the application's standing decision, and all of its decisions that are not tests."""
    return get_application(context, product, application_id, principal)

"""The fairness report."""

from typing import Annotated

from fastapi import Query

from app.http.guards import Analyst, ContextDependency, create_guarded_router
from app.services.fairness.report import build_fairness_report
from app.services.fairness.schemas import FairnessPeriod, FairnessReport

router = create_guarded_router("Monitoring")


@router.get("/products/{product}/fairness", name="fairness")
def read_fairness_report(
    _: Analyst, context: ContextDependency, product: str, period: Annotated[FairnessPeriod, Query()]
) -> FairnessReport:
    """Return approval ratios by protected group, and the scored fields that predict a group."""
    return build_fairness_report(context, product, period)

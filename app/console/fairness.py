"""The fairness page."""

from fastapi import Response

from app.console.guards import Analyst, create_console_router
from app.errors import InvalidInput
from app.schema.validation import validate_model
from app.services.fairness.report import build_fairness_report
from app.services.fairness.schemas import FairnessPeriod

router = create_console_router()


@router.get("/fairness")
def show_fairness(request_context: Analyst) -> Response:
    parameters = request_context.get_query_values(*FairnessPeriod.model_fields)
    try:
        period = validate_model(FairnessPeriod, parameters, "period")
        report = build_fairness_report(request_context.context, request_context.product, period)
    except InvalidInput as error:
        return request_context.render_page("fairness", error, parameters=parameters, report=None)
    return request_context.render_page("fairness", parameters=parameters, report=report)

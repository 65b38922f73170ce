"""The audit trail page."""

from typing import Annotated

from fastapi import Query, Response

from app.console.guards import Analyst, create_console_router
from app.errors import InvalidInput
from app.schema.validation import validate_model
from app.services.audit import AuditFilters, AuditPage, list_audit_entries, list_filter_choices

router = create_console_router()
# In the console, `product` is the menu's selection, which does not filter the trail.
_FILTERS_BY_PARAMETER = {name: name for name in ("actor", "action", "since", "until")} | {
    "only_product": "product"
}


@router.get("/audit")
def show_audit_trail(
    request_context: Analyst, cursor: Annotated[int | None, Query(ge=0, lt=2**31)] = None
) -> Response:
    context, query = request_context.context, request_context.request.query_params
    parameters = {name: query[name] for name in _FILTERS_BY_PARAMETER if query.get(name)}
    page, filter_error = AuditPage(entries=[], next_cursor=None), None
    try:
        filter_values = {_FILTERS_BY_PARAMETER[name]: value for name, value in parameters.items()}
        page = list_audit_entries(context, validate_model(AuditFilters, filter_values, "filters"), cursor)
    except InvalidInput as error:
        filter_error = error
    return request_context.render_page(
        "audit", filter_error, page=page, parameters=parameters, choices=list_filter_choices(context)
    )

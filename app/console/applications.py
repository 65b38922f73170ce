"""The application form, empty or filled for a correction."""

import hashlib
import secrets
from contextlib import suppress

import msgspec
from fastapi import Response
from starlette.concurrency import run_in_threadpool

from app.console.application_form import build_form_inputs, format_form_value, read_sent_values
from app.console.guards import Scorer, create_console_router
from app.console.request_context import ConsoleRequestContext
from app.errors import Conflict, LendscoreError
from app.services.decision_log.claims import check_correctable, claim_referral
from app.services.decision_log.schemas import LoggedDecision
from app.services.decision_log.search import get_decision
from app.services.online_scoring.schemas import build_single_submission
from app.services.registry.products import build_example_application

router = create_console_router("/apply")
_FIELD_PREFIX = "field:"  # prevents collisions between product fields and the form's other inputs


def _render_form(
    request_context: ConsoleRequestContext,
    field_values: dict[str, str],
    error: LendscoreError | None = None,
    corrected: LoggedDecision | None = None,
) -> Response:
    live_product = request_context.server_state.live_products.get_product(request_context.product)
    nonce = request_context.get_form_value("nonce") or secrets.token_urlsafe(16)
    return request_context.render_page(
        "apply",
        error,
        live_product=live_product,
        inputs=build_form_inputs(live_product.engine),
        field_values=field_values,
        nonce=nonce,
        corrected=corrected,
    )


def _load_correction(
    request_context: ConsoleRequestContext, decision_id: str
) -> tuple[LoggedDecision, dict[str, object]]:
    """Select the decision's product. Return the decision, and its values for the live form's fields."""
    decision = get_decision(request_context.context, decision_id, request_context.caller)
    request_context.selected_product = decision["product"]
    engine = request_context.server_state.live_products.get_product(decision["product"]).engine
    return decision, read_sent_values(engine, decision["application"])


@router.get("")
def show_application_form(request_context: Scorer, example: bool = False, corrects: str = "") -> Response:
    if corrects:
        decision, sent_values = _load_correction(request_context, corrects)
        if decision["superseded_by"]:
            return request_context.redirect(f"/decisions/{corrects}")
        if "claim" in decision:
            check_correctable(request_context.context, corrects, request_context.caller)
        field_values = {name: format_form_value(value) for name, value in sent_values.items()}
        return _render_form(request_context, field_values, corrected=decision)
    field_values = {}
    if example:
        live_product = request_context.server_state.live_products.get_product(request_context.product)
        application = build_example_application(live_product)
        field_values = {
            name: format_form_value(value) for name, value in application.items() if value is not None
        }
    return _render_form(request_context, field_values)


@router.post("")
async def submit_application(request_context: Scorer) -> Response:
    context, caller = request_context.context, request_context.caller
    field_values = request_context.get_prefixed_values(_FIELD_PREFIX)
    body: dict[str, object] = {
        "application": field_values,
        "test": bool(request_context.get_form_value("test")),
    }
    body |= request_context.get_nonempty_values("application_id", "borrower_id")
    corrected = None
    if decision_id := request_context.get_form_value("corrects"):
        corrected, sent_values = await run_in_threadpool(_load_correction, request_context, decision_id)
        # An unedited value keeps its JSON type: as text, a number such as 1.234 could be ambiguous.
        unedited_values = {
            name: value
            for name, value in sent_values.items()
            if field_values.get(name) == format_form_value(value)
        }
        body |= {
            "application": {**field_values, **unedited_values},
            "application_id": corrected["application_id"],
            "metadata": corrected.get("metadata"),
            "test": corrected["test"],
        }
    body["product"] = request_context.product
    # Resubmitting an identical form returns the same decision; an edited form gets a new one.
    nonce = request_context.get_form_value("nonce")
    idempotency_key = hashlib.sha256(msgspec.json.encode([nonce, body])).hexdigest()
    try:
        if corrected and "claim" in corrected:
            await run_in_threadpool(check_correctable, context, decision_id, caller)
        submission = build_single_submission(body, caller.idempotency_scope, idempotency_key)
        response_body = await request_context.server_state.batcher.decide_one(submission)
    except LendscoreError as error:
        return await run_in_threadpool(_render_form, request_context, field_values, error, corrected)
    new_decision_id = msgspec.json.decode(response_body)["decision_id"]
    if corrected and "claim" in corrected:
        with suppress(Conflict):  # the new decision is not a referral, or another officer has claimed it
            await run_in_threadpool(claim_referral, context, new_decision_id, caller)
    return request_context.redirect(f"/decisions/{new_decision_id}")

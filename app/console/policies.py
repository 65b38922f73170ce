"""The policy editor and the policy's history."""

from contextlib import suppress

import msgspec
from fastapi import Response

from app.console.application_form import build_form_inputs, format_form_value
from app.console.backtests import BacktestRecord, start_backtest
from app.console.charts import render_cutoff_charts
from app.console.guards import Analyst, UploadingAnalyst, create_console_router
from app.console.policy_editor.cells import parse_cell
from app.console.policy_editor.drafts import Draft, compose_toml, open_tables
from app.console.policy_editor.errors import describe_errors, reword_detail
from app.console.policy_editor.forms import apply_action, read_draft
from app.console.request_context import ConsoleRequestContext
from app.console.stored_results import load_result, redirect_to_result, store_result
from app.errors import Conflict, InvalidInput, LendscoreError, TooLarge
from app.policy.schemas import PolicyTestHistory
from app.schema.validation import validate_model
from app.scoring.decision_engine import DecisionEngine
from app.scoring.inspection import DecisionTrace
from app.scoring.policy_tests import enforce_policy_tests
from app.services.evaluation.policy_trials import load_draft_engine, trace_application
from app.services.registry.loading import load_decision_engine
from app.services.registry.policies import get_cutoff_table, get_policy
from app.services.registry.policy_history import (
    compare_policy_versions,
    find_previous_version,
    list_policy_versions,
)
from app.services.registry.products import build_typical_application

router = create_console_router("/policy")


def _open_draft(toml: str, base_version: int) -> Draft:
    draft = Draft(toml, base_version)
    with suppress(InvalidInput):  # it opens in the TOML view
        open_tables(draft)
    return draft


def _check_draft(
    request_context: ConsoleRequestContext, draft: Draft
) -> tuple[DecisionEngine | None, LendscoreError | None]:
    """Return the draft's engine and its error. A draft whose tests fail has both."""
    engine = None
    try:
        engine = load_draft_engine(request_context.context, request_context.product, compose_toml(draft))
        enforce_policy_tests(engine, build_typical_application(engine.normaliser))
    except (InvalidInput, TooLarge) as error:
        return engine, error
    return engine, None


def _run_trial(engine: DecisionEngine, draft: Draft) -> DecisionTrace:
    names = {form_input.field.name for form_input in build_form_inputs(engine)}
    counts = {name: parse_cell("scalar", text) for name, text in draft.trial_history.items()}
    application = {name: text for name, text in draft.trial.items() if name in names}
    return trace_application(engine, application, validate_model(PolicyTestHistory, counts, "history"))


def _build_cutoff_variables(request_context: ConsoleRequestContext) -> dict[str, object]:
    try:
        table = get_cutoff_table(request_context.context, request_context.product)
    except Conflict as error:  # a model with no training loans
        return {"charts": None, "chart_error": error}
    return {**table, "charts": render_cutoff_charts(table["cutoffs"], table["cutoff"])}


@router.get("")
def show_policy(request_context: Analyst) -> Response:
    context, product = request_context.context, request_context.product
    policy = get_policy(context, product)
    content, action_error = load_result(request_context)
    draft = msgspec.convert(content, Draft) if content else _open_draft(policy["toml"], policy["version"])
    engine, draft_error = _check_draft(request_context, draft)
    trace, trial_errors, is_changed = None, {}, True
    if engine and (draft.trial or draft.trial_history):
        try:
            trace = _run_trial(engine, draft)
        except InvalidInput as error:
            trial_errors = {name: reword_detail(detail) for name, detail in error.errors}
    if engine:
        is_changed = engine.policy.toml.splitlines() != policy["toml"].splitlines()
    labelled_draft = draft if draft.rows else _open_draft(draft.source, draft.base_version)
    errors = [
        described_error
        for error in (action_error, draft_error)
        if error
        for described_error in describe_errors(error, labelled_draft, keeps_line=not draft.rows)
    ]
    is_stale = draft.base_version < policy["version"]
    field_engine = engine or load_decision_engine(context, product)
    return request_context.render_page(
        "policy",
        None,  # `errors` has them, in the editor's labels
        policy=policy,
        draft=draft,
        errors=list(dict.fromkeys(errors)),
        is_changed=is_changed,
        conflict=compare_policy_versions(context, product, draft.base_version) if is_stale else None,
        engine=engine,
        usable_names=field_engine.checked_policy.namespace.list_names(),
        inputs=build_form_inputs(field_engine),
        trace=trace,
        trial_errors=trial_errors,
        **_build_cutoff_variables(request_context),
    )


@router.post("/draft")
def update_draft(request_context: UploadingAnalyst) -> Response:
    """Every button of the editor submits the whole draft here, so none discards what was typed."""
    draft, action = read_draft(request_context), request_context.get_form_value("action")
    try:
        fragment = apply_action(draft, action, request_context.get_form_value("new_term").strip())
    except InvalidInput as error:
        return redirect_to_result(request_context, "/policy", draft, error)
    if action == "example":
        engine = _check_draft(request_context, draft)[0]
        engine = engine or load_decision_engine(request_context.context, request_context.product)
        application = build_typical_application(engine.normaliser)
        draft.trial = {
            name: format_form_value(value) for name, value in application.items() if value is not None
        }
    if action in ("example", "try"):
        fragment = "trial"
    elif action == "history":
        return request_context.redirect(
            "/policy/versions", draft=store_result(request_context, "/policy", draft)
        )
    elif action == "backtest" and _check_draft(request_context, draft)[1] is None:
        draft_id = store_result(request_context, "/policy", draft)
        return start_backtest(
            request_context, BacktestRecord(compose_toml(draft), draft.base_version, draft_id)
        )
    return redirect_to_result(request_context, "/policy", draft, fragment=fragment)


@router.get("/versions")
def show_policy_history(request_context: Analyst, draft: str | None = None) -> Response:
    history = list_policy_versions(request_context.context, request_context.product)
    return request_context.render_page(
        "policy_history",
        history=history,
        bases={row["version"]: find_previous_version(history, row["version"]) for row in history["policies"]},
        draft_id=draft,
    )


@router.get("/versions/{version}")
def show_policy_version(
    request_context: Analyst, version: int, base: int | None = None, draft: str | None = None
) -> Response:
    context, product = request_context.context, request_context.product
    policy, history = get_policy(context, product, version), list_policy_versions(context, product)
    if base is None:
        base = find_previous_version(history, version) if policy["live"] else history["live"]
    return request_context.render_page(
        "policy_version",
        policy=policy,
        history=history,
        draft=_open_draft(policy["toml"], version),
        comparison=compare_policy_versions(context, product, base, version),
        draft_id=draft,
    )


@router.post("/versions/{version}/backtest")
def backtest_policy_version(request_context: Analyst, version: int) -> Response:
    context, product = request_context.context, request_context.product
    toml, live_version = (
        get_policy(context, product, version)["toml"],
        get_policy(context, product)["version"],
    )
    draft_id = store_result(request_context, "/policy", _open_draft(toml, live_version))
    return start_backtest(request_context, BacktestRecord(toml, live_version, draft_id, version))

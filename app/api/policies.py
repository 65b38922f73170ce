"""Policy versions, cutoff tables and backtests."""

from typing import Annotated

from fastapi import Depends, Form, Header, Request, Response, UploadFile
from pydantic import ConfigDict, Field

from app.api.changes import PENDING_RESPONSES, build_pending_response
from app.errors import Conflict, FieldError, InvalidInput, PreconditionFailed
from app.http.guards import (
    Admin,
    Analyst,
    ContextDependency,
    ServerStateDependency,
    UploadingAnalyst,
    create_guarded_router,
)
from app.http.schemas import Promotion
from app.http.swaps import build_swaps_response
from app.schema.json_parsing import parse_json
from app.schema.spec import ReadOptions, parse_read_options
from app.schema.validation import validate_model
from app.services.approvals import kinds
from app.services.approvals.proposals import submit_change
from app.services.approvals.schemas import PendingChange
from app.services.evaluation import policy_changes
from app.services.evaluation.backtest import run_backtest
from app.services.evaluation.schemas import BacktestRequest, BacktestResult, PolicyChangeResult
from app.services.registry import policies
from app.services.registry.policy_history import (
    compare_policy_versions,
    list_policy_versions,
)
from app.services.registry.schemas import CutoffTable, PolicyDiff, PolicyHistory, PolicyVersion
from app.services.server_state import ServerState

router = create_guarded_router("Policy", "/admin/products/{product}")
IfMatch = Annotated[str | None, Header(description="The live policy's ETag. Any other value gives 412.")]


class PolicyChange(Promotion):
    force: bool = Field(default=False, description="Save even if the gate fails; requires `reason`.")


class PolicyRollback(PolicyChange):
    version: int = Field(description="The policy version to restore.")


class PolicyUpdate(PolicyChange):
    model_config = ConfigDict(extra="ignore")  # so that the response of a GET can be sent back

    toml: str


class BacktestForm(BacktestRequest, ReadOptions):
    file: UploadFile | None = None
    swaps: bool = Field(
        default=False, description="Respond with a CSV of every swap, instead of the summary."
    )


async def _read_policy_update(request: Request) -> PolicyUpdate:
    body = await request.body()
    if body.lstrip().startswith(b"{"):  # a TOML document cannot start with a brace
        return validate_model(PolicyUpdate, parse_json(body), "body")
    try:
        return PolicyUpdate(toml=body.decode())
    except UnicodeDecodeError:
        raise InvalidInput.from_field_errors(FieldError("policy", "must be UTF-8 text")) from None


_POLICY_BODY = {
    # The route ignores Content-Type, and client generators do not support application/toml.
    "application/octet-stream": {
        "schema": {"type": "string", "format": "binary", "description": "The policy as UTF-8 TOML."},
        "example": "[cutoff]\nscore = 540\n",
    },
    "application/json": {"schema": PolicyUpdate.model_json_schema()},
}


def _format_etag(version: int) -> str:
    return f'"{version}"'


def _change_policy(
    server_state: ServerState,
    change: kinds.PolicyChange,
    actor: str,
    if_match: str | None,
    response: Response,
) -> PolicyChangeResult | Response:
    """Submit `change`, on condition that the live policy version is the one that `if_match` requires."""
    if if_match is not None and if_match.strip() != "*":
        expected_version = policies.get_policy(server_state.context, change.product)["version"]
        change = change.model_copy(update={"expected_version": expected_version})
        # A compressing proxy adds the prefix W/ to an ETag.
        etags = [etag.strip().removeprefix("W/") for etag in if_match.split(",")]
        if (live_etag := _format_etag(expected_version)) not in etags:
            raise PreconditionFailed(
                f"If-Match does not name the live policy, whose ETag is {live_etag}.",
                code=policy_changes.VERSION_CONFLICT,
            )
    try:
        result = submit_change(server_state.context, change, actor)
    except Conflict as error:
        if error.code == policy_changes.VERSION_CONFLICT:
            raise PreconditionFailed(error.message, code=error.code) from None
        raise
    if isinstance(result, PendingChange):
        return build_pending_response(result)
    server_state.refresh()
    response.headers["ETag"] = _format_etag(result["version"])
    return result


@router.get("/policy")
def get_policy(
    _: Analyst, context: ContextDependency, response: Response, product: str, version: int | None = None
) -> PolicyVersion:
    """Get the live policy, or an earlier version. The `ETag` header names the version."""
    policy = policies.get_policy(context, product, version)
    response.headers["ETag"] = _format_etag(policy["version"])
    return policy


@router.put(
    "/policy",
    response_model=PolicyChangeResult,
    responses=PENDING_RESPONSES,
    openapi_extra={"requestBody": {"required": True, "content": _POLICY_BODY}},
)
def set_policy(
    principal: Admin,
    server_state: ServerStateDependency,
    response: Response,
    product: str,
    update: Annotated[PolicyUpdate, Depends(_read_policy_update)],
    if_match: IfMatch = None,
) -> PolicyChangeResult | Response:
    """Validate a policy, and make it live as a new version if it passes the gate on the approval rate."""
    change = kinds.PolicyChange(product=product, toml=update.toml, force_reason=update.force_reason)
    return _change_policy(server_state, change, principal.name, if_match, response)


@router.post("/policy/rollback", response_model=PolicyChangeResult, responses=PENDING_RESPONSES)
def roll_back_policy(
    principal: Admin,
    server_state: ServerStateDependency,
    response: Response,
    product: str,
    rollback: PolicyRollback,
    if_match: IfMatch = None,
) -> PolicyChangeResult | Response:
    """Save an earlier policy as a new version, through the same checks as any other."""
    toml = policies.get_policy(server_state.context, product, rollback.version)["toml"]
    change = kinds.PolicyChange(
        product=product, toml=toml, force_reason=rollback.force_reason, restored_version=rollback.version
    )
    return _change_policy(server_state, change, principal.name, if_match, response)


@router.get("/policies")
def list_policies(_: Analyst, context: ContextDependency, product: str) -> PolicyHistory:
    """List the policy versions, newest first."""
    return list_policy_versions(context, product)


@router.get("/policy/diff")
def compare_policies(
    _: Analyst, context: ContextDependency, product: str, base: int, version: int | None = None
) -> PolicyDiff:
    """Compare policy version `base` with `version`, by default the live one."""
    return compare_policy_versions(context, product, base, version)


@router.get("/cutoffs", name="cutoffs")
def list_cutoffs(
    _: Analyst, context: ContextDependency, product: str, version: int | None = None
) -> CutoffTable:
    """List the approval rate, bad rate and profit at each cutoff, on out-of-sample loans."""
    return policies.get_cutoff_table(context, product, version)


@router.post(
    "/backtest",
    name="run_backtest",
    response_model=BacktestResult,
    responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
def backtest_policy(
    _: UploadingAnalyst,
    context: ContextDependency,
    product: str,
    form: Annotated[BacktestForm, Form(media_type="multipart/form-data")],
) -> BacktestResult | Response:
    """Compare a proposed policy or model version with the live one, on the log, a file or the hold-out loans."""
    proposal = BacktestRequest(**form.model_dump(include=set(BacktestRequest.model_fields)))
    run = build_swaps_response if form.swaps else run_backtest
    return run(
        context, product, proposal, form.file.file if form.file else None, parse_read_options(dict(form))
    )

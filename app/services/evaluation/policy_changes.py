"""Assessing a policy against the live model and recent applications, and making it live."""

from typing import NamedTuple

from app.errors import Conflict, FieldError, InvalidInput
from app.policy.schemas import parse_policy
from app.scoring.decision_engine import DecisionEngine
from app.scoring.policy_tests import enforce_policy_tests
from app.services.approval_gate import Approval, enforce_approval
from app.services.context import Context
from app.services.evaluation.policy_fit import check_proposed_policy
from app.services.evaluation.schemas import PolicyChangeResult
from app.services.evaluation.traffic_gates import ApprovalRateChange, measure_approval_change
from app.services.identifiers import parse_product_name
from app.services.registry.challenges import end_challenge
from app.services.registry.deployments import Deployment, select_deployment
from app.services.registry.loading import get_current_version, load_decision_engine, load_policy
from app.services.registry.policies import get_policy
from app.services.registry.products import build_typical_application
from app.storage import audit, registry

VERSION_CONFLICT = "policy_version_conflict"


class PolicyAssessment(NamedTuple):
    deployment: Deployment  # the baseline: the current model under the live policy
    cutoff: int
    approval_change: ApprovalRateChange | None  # None where too few applications are logged


def load_proposed_engine(context: Context, product: str, version: int, toml: str) -> DecisionEngine:
    """Validate `toml` against model `version`, and run its tests."""
    if not toml.strip():  # it would be a valid policy, with every rule gone
        raise InvalidInput.from_field_errors(FieldError("policy", "is empty"))
    policy = parse_policy(toml)
    engine = load_decision_engine(context, product, version, policy)
    check_proposed_policy(policy, engine.model.schema)
    enforce_policy_tests(engine, build_typical_application(engine.normaliser))
    return engine


def assess_policy(context: Context, product: str, toml: str) -> PolicyAssessment:
    """Validate `toml` against the live model, run its tests, and measure its effect on the approval rate."""
    product = parse_product_name(product)
    with context.database.read() as connection:
        row = registry.get_product(connection, product)
    deployment = select_deployment(row, get_current_version(row))
    engine = load_proposed_engine(context, product, deployment.model_version, toml)
    approval_change = measure_approval_change(context, product, deployment, engine)
    return PolicyAssessment(deployment, engine.cutoff, approval_change)


def check_scale_is_stated(context: Context, product: str, toml: str, deployment: Deployment) -> None:
    """Raise if omitting `[scale]` would reset the scale that an import set, and so change every score."""
    policy, live_scale = parse_policy(toml), load_policy(context, product, deployment.policy_version).scale
    if "scale" in policy.model_fields_set or policy.scale == live_scale:
        return
    with context.database.read() as connection:
        if not registry.get_model(connection, product, deployment.model_version).imported_from:
            return
    settings = ", ".join(f"{key} = {value:.15g}" for key, value in live_scale.model_dump().items())
    detail = (
        "is required, since the default would change every score of the imported model. "
        f"To keep them, add [scale] with {settings}"
    )
    raise InvalidInput.from_field_errors(FieldError("scale", detail))


def _enforce_gate(change: ApprovalRateChange | None, force_reason: str | None) -> dict[str, object]:
    """Raise `Conflict` if the gate fails and is not forced. Return the audit detail of a forced save."""
    if change is None or (failure := change.failure) is None:
        return {}
    if force_reason is None:
        message = f"The policy was not saved: {failure.detail}. An admin may force it, with a reason."
        raise Conflict(message, code="policy_refused", errors=[failure])
    return {
        "forced": force_reason,
        "gates_failed": [failure.field],
        "previous_approval_rate": round(change.live_rate, 4),
        "approval_rate": round(change.proposed_rate, 4),
    }


def set_policy(
    context: Context,
    product: str,
    toml: str,
    actor: str,
    expected_version: int | None = None,
    force_reason: str | None = None,
    *,
    restored_version: int | None = None,
    approval: Approval | None = None,
) -> PolicyChangeResult:
    """Check the policy against the live model, and make it live as a new version. Every change comes here.

    Raise `Conflict` if `expected_version` is set and is not the live policy version.
    `force_reason` overrides the gate on the approval rate, and is audited, as is `restored_version`.
    """
    product = parse_product_name(product)
    if force_reason is not None and not force_reason.strip():
        raise InvalidInput.from_field_errors(FieldError("reason", "is required to force a policy change"))
    action, audit_detail = "policy.set", {}
    if restored_version is not None:
        action, audit_detail = "policy.rollback", {"restored": restored_version}
    while True:
        assessment = assess_policy(context, product, toml)
        live_policy_version = assessment.deployment.policy_version
        if expected_version not in (None, live_policy_version):
            raise Conflict(
                f"Policy version conflict for product '{product}': expected {expected_version}, but "
                f"{live_policy_version} went live meanwhile. Review the changes, then save again.",
                code=VERSION_CONFLICT,
            )
        if restored_version is None:
            check_scale_is_stated(context, product, toml, assessment.deployment)
        forced_detail = _enforce_gate(assessment.approval_change, force_reason)
        with context.database.write() as connection:
            row = registry.get_product(connection, product, lock=True)
            if get_current_version(row) != assessment.deployment.model_version:
                raise Conflict(
                    f"The live model of product '{product}' changed during the policy check. Set the policy again."
                )
            if row.policy_version != live_policy_version:
                continue  # the gate is too slow to run under the lock; repeat it against the new live policy
            enforce_approval(connection, approval, is_required=row.requires_approvals)
            end_challenge(connection, row, actor, "policy_change")
            version, cutoff = registry.add_policy(connection, product, toml, actor), assessment.cutoff
            audit.record_event(
                connection,
                actor,
                action,
                product,
                version=version,
                cutoff=cutoff,
                **audit_detail,
                **forced_detail,
            )
        return {**get_policy(context, product, version), "cutoff": cutoff, "forced": bool(forced_detail)}

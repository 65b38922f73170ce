"""Starting a challenge through the gates, stopping it, and listing a product's challenges."""

import secrets
from typing import NamedTuple

from app.clock import format_timestamp
from app.errors import Conflict, FieldError, InvalidInput
from app.services.approval_gate import Approval, enforce_approval
from app.services.challenger.compatibility import iter_incompatibilities
from app.services.challenger.schemas import Challenge, ChallengeRequest, StartedChallenge
from app.services.context import Context
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.policy_changes import check_scale_is_stated, load_proposed_engine
from app.services.evaluation.promotion import check_policy_compatibility
from app.services.evaluation.traffic_gates import measure_approval_change
from app.services.identifiers import parse_product_name
from app.services.registry.challenges import end_challenge
from app.services.registry.deployments import Deployment, select_deployment
from app.services.registry.loading import load_decision_engine
from app.storage import audit, challenges, registry
from app.storage.challenges import ChallengeRow
from app.storage.registry import ProductRow


class ChallengerAssessment(NamedTuple):
    champion: Deployment
    model_version: int
    failures: list[FieldError]  # of the gates that an admin may force
    warnings: list[str]


def serialize_challenge(row: ChallengeRow) -> Challenge:
    return {
        "id": row.id,
        "product": row.product,
        "running": row.ended_at is None,
        "share": row.share,
        "champion": {
            "model_version": row.champion_model_version,
            "policy_version": row.champion_policy_version,
        },
        "challenger": {"model_version": row.model_version, "policy_version": row.policy_version},
        "started_by": row.started_by,
        "started_at": format_timestamp(row.started_at),
        "ended_by": row.ended_by,
        "ended_at": format_timestamp(row.ended_at) if row.ended_at else None,
        "end_reason": row.end_reason,
    }


def list_challenges(context: Context, product: str) -> list[Challenge]:
    """Return the newest first."""
    with context.database.read() as connection:
        return list(map(serialize_challenge, challenges.list_challenges(connection, product)))


def _check_no_challenge(product: ProductRow) -> None:
    if product.challenge_id is not None:
        raise Conflict(
            f"Product '{product.name}' already has a challenger. Stop it first.", code="challenge_running"
        )


def assess_challenger(context: Context, product: str, request: ChallengeRequest) -> ChallengerAssessment:
    """Run a promotion's gates on a new model, and a policy change's on a new policy.

    Raise for what cannot be forced: an invalid policy, a failed policy test, or incompatible fields.
    """
    with context.database.read() as connection:
        row = registry.get_product(connection, product)
    champion = select_deployment(row)
    _check_no_challenge(row)
    version = champion.model_version if request.version is None else request.version
    if version == champion.model_version and request.policy is None:
        detail = f"must differ from the live version, {version}, unless a policy is given"
        raise InvalidInput.from_field_errors(FieldError("version", detail))
    if request.policy is None:
        check_policy_compatibility(context, row, version, run_tests=True)
        engine = load_decision_engine(context, product, version, champion.policy_version)
    else:
        engine = load_proposed_engine(context, product, version, request.policy)
        check_scale_is_stated(context, product, request.policy, select_deployment(row, version))
    champion_engine = load_decision_engine(context, product, *champion)
    if problems := list(iter_incompatibilities(champion_engine.normaliser, engine.normaliser)):
        raise Conflict(
            f"The challenger must accept every application that the champion does, but {'; '.join(problems)}.",
            code="incompatible_challenger",
        )
    failures, warnings = [], []
    if version != champion.model_version:
        assessment = assess_candidate(context, product, version)
        warnings = assessment["warnings"]
        failures = [
            FieldError(failure["code"], failure["detail"])
            for failure in assessment["refusals"]
            if failure["code"] != "policy_does_not_fit"  # the live policy; its own was checked above
        ]
    if request.policy is not None:
        rate_change = measure_approval_change(context, product, champion, engine)
        if rate_change and rate_change.failure:
            failures.append(rate_change.failure)
    return ChallengerAssessment(champion, version, failures, warnings)


def start_challenge(
    context: Context,
    product: str,
    request: ChallengeRequest,
    actor: str,
    force_reason: str | None = None,
    approval: Approval | None = None,
) -> StartedChallenge:
    """Start sending `request.share` of applicants to the challenger. `force_reason` overrides the gates."""
    product = parse_product_name(product)
    if force_reason is not None and not force_reason.strip():
        raise InvalidInput.from_field_errors(FieldError("reason", "is required to force a challenger"))
    champion, version, failures, warnings = assess_challenger(context, product, request)
    if failures and force_reason is None:
        details = "; ".join(failure.detail for failure in failures)
        message = f"The challenger was not started: {details}. An admin may force it, with a reason."
        raise Conflict(message, code="challenger_refused", errors=failures)
    forced_detail = (
        {"forced": force_reason, "gates_failed": [failure.field for failure in failures]} if failures else {}
    )
    with context.database.write() as connection:
        row = registry.get_product(connection, product, lock=True)
        _check_no_challenge(row)
        if select_deployment(row) != champion:
            raise Conflict(
                f"The live model or policy of product '{product}' changed during this request. Repeat the request."
            )
        enforce_approval(connection, approval, is_required=row.requires_approvals)
        policy_version = champion.policy_version
        if request.policy is not None:
            policy_version = registry.add_policy(connection, product, request.policy, actor, is_live=False)
        challenge = challenges.add_challenge(
            connection,
            product=product,
            champion_model_version=champion.model_version,
            champion_policy_version=champion.policy_version,
            model_version=version,
            policy_version=policy_version,
            share=request.share,
            salt=secrets.token_hex(8),
            started_by=actor,
        )
        registry.update_product(connection, product, challenge_id=challenge.id)
        audit.record_event(
            connection,
            actor,
            "challenger.start",
            product,
            challenge=challenge.id,
            version=version,
            policy_version=policy_version,
            share=request.share,
            **forced_detail,
        )
    return {**serialize_challenge(challenge), "forced": bool(failures), "warnings": warnings}


def stop_challenge(context: Context, product: str, actor: str) -> Challenge:
    """Return every applicant to the champion. It never waits for approval."""
    with context.database.write() as connection:
        row = registry.get_product(connection, parse_product_name(product), lock=True)
        if row.challenge_id is None:
            raise Conflict(f"Product '{row.name}' has no running challenger.", code="no_challenge")
        end_challenge(connection, row, actor, "stopped")
        return serialize_challenge(challenges.get_challenge(connection, row.challenge_id))

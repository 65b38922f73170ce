"""Promoting a model version through the gates, and rolling back."""

from typing import Literal

from app.errors import Conflict, FieldError, InvalidInput
from app.scoring.policy_tests import enforce_policy_tests
from app.services.approval_gate import Approval, enforce_approval
from app.services.context import Context
from app.services.evaluation.gates import assess_candidate, resolve_candidate_version
from app.services.evaluation.policy_fit import check_stored_policy_levels
from app.services.evaluation.schemas import LiveVersionChange, PromotionResult
from app.services.identifiers import parse_product_name
from app.services.registry.challenges import end_challenge
from app.services.registry.loading import load_decision_engine
from app.services.registry.products import build_typical_application
from app.services.registry.versions import set_live_version
from app.storage import audit, registry
from app.storage.registry import ProductRow


def promote_version(
    context: Context,
    product: str,
    version: int | None,
    actor: str,
    force_reason: str | None = None,
    approval: Approval | None = None,
) -> PromotionResult:
    """Make `version` live, by default the latest champion. `force_reason` overrides the gates and is audited."""
    product = parse_product_name(product)
    if force_reason is not None and not force_reason.strip():
        raise InvalidInput.from_field_errors(FieldError("reason", "is required to force a promotion"))
    version = resolve_candidate_version(context, product, version)
    with context.database.read() as connection:
        row = registry.get_product(connection, product)
    check_policy_compatibility(context, row, version, run_tests=True)
    if version == row.live_version:
        return {"product": product, "live": version, "previous": version, "forced": False}
    assessment = assess_candidate(context, product, version)
    failures = [FieldError(failure["code"], failure["detail"]) for failure in assessment["refusals"]]
    if failures and force_reason is None:
        details = "; ".join(failure.detail for failure in failures)
        message = f"Version {version} was not promoted: {details}. An admin may force it, with a reason."
        raise Conflict(message, code="promotion_refused", errors=failures)
    earlier_versions = row.earlier_live if row.live_version is None else [*row.earlier_live, row.live_version]
    audit_detail = (
        {"forced": force_reason, "gates_failed": [failure.field for failure in failures]} if failures else {}
    )
    change = _switch_live_version(
        context, row, version, earlier_versions, actor, "model.promote", approval, **audit_detail
    )
    return {**change, "forced": bool(failures), "assessment": assessment}


def roll_back_version(context: Context, product: str, version: int | None, actor: str) -> LiveVersionChange:
    """Restore the previously live `version`, by default the most recent one. It never waits for approval."""
    with context.database.read() as connection:
        row = registry.get_product(connection, parse_product_name(product))
    earlier_versions = list(row.earlier_live)
    if not earlier_versions or (version is not None and version not in earlier_versions):
        target = "earlier live version" if version is None else f"earlier live version {version}"
        raise Conflict(f"Product '{row.name}' has no {target} to roll back to.", code="nothing_to_roll_back")
    if version is not None and version == row.live_version:  # a repeated request keeps the history
        return {"product": row.name, "live": version, "previous": version}
    restored_version = earlier_versions.pop()
    while version not in (None, restored_version):
        restored_version = earlier_versions.pop()
    check_policy_compatibility(
        context, row, restored_version, run_tests=False
    )  # a rollback must stay possible
    return _switch_live_version(context, row, restored_version, earlier_versions, actor, "model.rollback")


def check_policy_compatibility(
    context: Context, product: ProductRow, version: int, *, run_tests: bool
) -> None:
    """Raise if model `version` fails to load or the live policy cannot run on it. This cannot be forced."""
    try:
        engine = load_decision_engine(context, product.name, version, product.policy_version)
        check_stored_policy_levels(context, product.name, engine, product.live_version)
        if run_tests:
            enforce_policy_tests(engine, build_typical_application(engine.normaliser))
    except InvalidInput as error:
        message = (
            f"Version {version} does not fit the live policy ({error.message}). Change the policy first."
        )
        raise Conflict(message, code="policy_does_not_fit", errors=error.errors) from None


def _switch_live_version(
    context: Context,
    expected_row: ProductRow,
    version: int,
    earlier_versions: list[int],
    actor: str,
    action: Literal["model.promote", "model.rollback"],
    approval: Approval | None = None,
    **detail: object,
) -> LiveVersionChange:
    with context.database.write() as connection:
        row = registry.get_product(connection, expected_row.name, lock=True)
        if (row.live_version, row.policy_version) != (expected_row.live_version, expected_row.policy_version):
            raise Conflict(
                f"The live model or policy of product '{row.name}' changed during this request. Repeat the request."
            )
        enforce_approval(
            connection, approval, is_required=row.requires_approvals and action != "model.rollback"
        )
        end_challenge(connection, row, actor, "rollback" if action == "model.rollback" else "promotion")
        set_live_version(connection, row, version, earlier_versions)
        audit.record_event(
            connection, actor, action, row.name, version=version, previous=row.live_version, **detail
        )
    return {"product": row.name, "live": version, "previous": row.live_version}

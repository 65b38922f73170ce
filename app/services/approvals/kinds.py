"""The kinds of change that can wait for approval.

To add one, subclass `Change` or `ProductChange`, list it in `CHANGE_TYPES`, and have its service call
`enforce_approval`. Requests are stored, so a field that is added later needs a default.
"""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, override

from pydantic import AfterValidator, JsonValue

from app.errors import InvalidInput
from app.schema.spec import ReadOptions
from app.schema.validation import StrictModel
from app.services.approval_gate import Approval
from app.services.approvals.requirement import set_requirement
from app.services.approvals.schemas import ApprovalRequirement, ChangeBacktest, ChangeDescription
from app.services.auth.api_keys import create_key, find_key, rotate_key
from app.services.challenger.lifecycle import assess_challenger, start_challenge
from app.services.challenger.schemas import ChallengeRequest, StartedChallenge
from app.services.context import Context
from app.services.evaluation.backtest import run_backtest
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.policy_changes import assess_policy, set_policy
from app.services.evaluation.promotion import promote_version
from app.services.evaluation.schemas import BacktestRequest, PolicyChangeResult, PromotionResult
from app.services.identifiers import parse_product_name
from app.services.registry.live_products import select_default_product
from app.services.registry.loading import get_current_version
from app.services.registry.policies import get_policy
from app.services.registry.policy_history import diff_policy_texts
from app.services.registry.products import set_default_product
from app.services.subprocesses import MAX_IN_PROCESS_DECISIONS
from app.storage import challenges, registry
from app.storage.database import Connection

type Baseline = dict[str, JsonValue]  # each key completes "the ... changed"


class Change[ResultT](StrictModel):
    kind: ClassVar[str]

    @abstractmethod
    def read_baseline(self, connection: Connection) -> Baseline:
        """Return the state that the change depends on. A proposal is stale once this differs."""

    @abstractmethod
    def describe(self, context: Context) -> ChangeDescription:
        """Return what the approver is shown. Called once, after `apply` has raised `ApprovalRequired`."""

    @abstractmethod
    def apply(self, context: Context, author: str, approval: Approval | None) -> ResultT:
        """Validate the change, and make it in one transaction that calls `enforce_approval`."""


class ProductChange[ResultT](Change[ResultT]):
    product: Annotated[str, AfterValidator(parse_product_name)]

    @override
    def read_baseline(self, connection: Connection) -> Baseline:
        row = registry.get_product(connection, self.product)
        return {
            "live model": [row.live_version, get_current_version(row)],
            "live policy": row.policy_version,
            "requirement of approvals": row.requires_approvals,
        }

    def run_backtest(
        self, context: Context, *, policy: str | None = None, version: int | None = None
    ) -> ChangeBacktest | None:
        """Back-test on the latest logged applications, or else on the hold-out loans. None if neither is usable."""
        sources: tuple[Literal["log", "holdout"], ...] = ("log", "holdout")
        for source in sources:
            request = BacktestRequest(
                policy=policy, version=version, source=source, limit=MAX_IN_PROCESS_DECISIONS
            )
            try:
                result = run_backtest(context, self.product, request, None, ReadOptions())
            except InvalidInput:  # an imported model has no hold-out loans
                continue
            if result["applications"]:
                return {
                    "source": source,
                    "applications": result["applications"],
                    "swaps": result["swaps"],
                    "approval_rate": result["approval_rate"],
                    "groups": [{**group, "examples": []} for group in result["groups"]],
                    "notes": result["notes"],
                }
        return None


class PromotionChange(ProductChange[PromotionResult]):
    kind = "promotion"
    version: int
    force_reason: str | None = None

    @override
    def describe(self, context: Context) -> ChangeDescription:
        assessment = assess_candidate(context, self.product, self.version)
        with context.database.read() as connection:
            diff = [
                f"{sign}model version {version} ({registry.get_model(connection, self.product, version).family})"
                for sign, version in (("-", assessment["live"]), ("+", self.version))
                if version
            ]
        return {
            "summary": f"Promote model version {self.version}",
            "diff": diff,
            "force_reason": self.force_reason,
            "assessment": assessment,
            "backtest": self.run_backtest(context, version=self.version) if assessment["live"] else None,
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> PromotionResult:
        return promote_version(context, self.product, self.version, author, self.force_reason, approval)


class PolicyChange(ProductChange[PolicyChangeResult]):
    kind = "policy"
    toml: str
    expected_version: int | None = None
    force_reason: str | None = None
    restored_version: int | None = None

    @override
    def describe(self, context: Context) -> ChangeDescription:
        rate_change = assess_policy(context, self.product, self.toml).approval_change
        failure = rate_change.failure if rate_change else None
        return {
            "summary": f"Restore policy version {self.restored_version}"
            if self.restored_version
            else "Change the policy",
            "diff": diff_policy_texts(get_policy(context, self.product)["toml"], self.toml),
            "warnings": [f"It fails a gate: {failure.detail}."] if failure else [],
            "force_reason": self.force_reason,
            "backtest": self.run_backtest(context, policy=self.toml),
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> PolicyChangeResult:
        return set_policy(
            context,
            self.product,
            self.toml,
            author,
            self.expected_version,
            self.force_reason,
            restored_version=self.restored_version,
            approval=approval,
        )


class ChallengerChange(ProductChange[StartedChallenge]):
    kind = "challenger"
    request: ChallengeRequest
    force_reason: str | None = None

    @override
    def read_baseline(self, connection: Connection) -> Baseline:
        latest_ids = [row.id for row in challenges.list_challenges(connection, self.product)[:1]]
        return super().read_baseline(connection) | {"challenger": [*latest_ids]}

    @override
    def describe(self, context: Context) -> ChangeDescription:
        champion, version, failures, warnings = assess_challenger(context, self.product, self.request)
        toml, diff = self.request.policy, []
        if version != champion.model_version:
            diff += [f"-model version {champion.model_version}", f"+model version {version}"]
        if toml is not None:
            diff += diff_policy_texts(get_policy(context, self.product)["toml"], toml)
        return {
            "summary": f"Start a challenger on {100 * self.request.share:g}% of applicants",
            "diff": diff,
            "warnings": [*(f"It fails a gate: {failure.detail}." for failure in failures), *warnings],
            "force_reason": self.force_reason,
            "backtest": self.run_backtest(context, policy=toml, version=version),
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> StartedChallenge:
        return start_challenge(context, self.product, self.request, author, self.force_reason, approval)


class DefaultProductChange(ProductChange[None]):
    """It waits if the current default requires approvals, whose traffic it would send to another model."""

    kind = "default_product"

    @override
    def read_baseline(self, connection: Connection) -> Baseline:
        default_product = select_default_product(registry.list_products(connection))
        return super().read_baseline(connection) | {"default product": default_product}

    @override
    def describe(self, context: Context) -> ChangeDescription:
        with context.database.read() as connection:
            baseline = self.read_baseline(connection)
        warning = "It does not require approvals, so one admin could then change its model and policy."
        return {
            "summary": f"Make '{self.product}' the default product",
            "diff": [f"-default product {baseline['default product']}", f"+default product {self.product}"],
            "warnings": [] if baseline["requirement of approvals"] else [warning],
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> None:
        set_default_product(context, self.product, author, approval)


class RequirementChange(ProductChange[ApprovalRequirement]):
    kind = "requirement"
    required: bool

    @override
    def describe(self, context: Context) -> ChangeDescription:
        return {
            "summary": "Stop requiring approvals",
            "diff": ["-approvals required", "+approvals not required"],
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> ApprovalRequirement:
        return set_requirement(context, self.product, self.required, author, approval)


class KeyChange(Change[str]):
    """Create key `name` with `role`, or rotate it if `role` is None. The result is its secret."""

    kind = "admin_key"
    name: str
    role: str | None = None

    @override
    def read_baseline(self, connection: Connection) -> Baseline:
        key = find_key(connection, self.name)
        return {"key": key and [str(key.rotated_at and key.rotated_at.timestamp()), bool(key.revoked_at)]}

    @override
    def describe(self, context: Context) -> ChangeDescription:
        added_line = f"+admin key {self.name}, with a secret that the author collects"
        return {
            "summary": f"{'Create' if self.role else 'Rotate'} the admin key '{self.name}'",
            "diff": [added_line]
            if self.role
            else [f"-admin key {self.name}, with its current secret", added_line],
        }

    @override
    def apply(self, context: Context, author: str, approval: Approval | None) -> str:
        if self.role is None:
            return rotate_key(context, self.name, author, approval)
        return create_key(context, self.name, self.role, author, approval)


CHANGE_TYPES: dict[str, type[Change[Any]]] = {
    change_type.kind: change_type
    for change_type in (
        PromotionChange,
        PolicyChange,
        ChallengerChange,
        DefaultProductChange,
        RequirementChange,
        KeyChange,
    )
}

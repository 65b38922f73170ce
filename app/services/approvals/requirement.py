"""Turning a product's requirement of approvals on and off."""

from app.errors import Conflict
from app.services.approval_gate import Approval, enforce_approval
from app.services.approvals.independence import has_two_independent_admins
from app.services.approvals.schemas import ApprovalRequirement
from app.services.context import Context
from app.storage import audit, registry


def set_requirement(
    context: Context, product: str, required: bool, actor: str, approval: Approval | None = None
) -> ApprovalRequirement:
    """Turning it on is immediate and needs two independent admins. Turning it off needs `approval`."""
    with context.database.write() as connection:
        row = registry.get_product(connection, product, lock=True)
        if row.requires_approvals != required:
            enforce_approval(connection, approval, is_required=row.requires_approvals)
            if required and not has_two_independent_admins(context, connection):
                raise Conflict(
                    "Approvals need at least two independent admins, or no change could be approved. A key that "
                    "one admin created or rotated in the console does not count as a second admin. Run "
                    "`lendscore keys create --role admin --name NAME`, or have another admin use single sign-on.",
                    code="too_few_admins",
                )
            registry.update_product(connection, product, requires_approvals=required)
            action = "approvals.require" if required else "approvals.disable"
            audit.record_event(connection, actor, action, product)
    return {"product": product, "required": required}

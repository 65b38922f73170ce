"""The check that a service makes inside the transaction of a change that may need a second admin."""

from collections.abc import Callable
from typing import NamedTuple

from app.errors import Conflict
from app.storage.database import Connection


class ApprovalRequired(Conflict):
    """`approvals.proposals.submit_change` handles this by storing a proposal."""

    code = "approval_required"


class Approval(NamedTuple):
    change_id: int
    record: Callable[[Connection], None]  # raises unless the change can still be approved


def enforce_approval(connection: Connection, approval: Approval | None, *, is_required: bool) -> None:
    """Record `approval` in this transaction. Without one, raise `ApprovalRequired` if `is_required`.

    Call it after locking the rows that the change affects, and before writing to them.
    """
    if approval:
        approval.record(connection)
    elif is_required:
        raise ApprovalRequired("This change needs a second admin's approval, so it must be proposed.")

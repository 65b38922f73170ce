"""Submitting a change, and approving, rejecting or withdrawing a proposed one."""

from app.errors import Conflict, LendscoreError, NotAllowed
from app.services.approval_gate import Approval, ApprovalRequired
from app.services.approvals.independence import CredentialHolders
from app.services.approvals.kinds import Change, ProductChange
from app.services.approvals.records import find_stale_reason, get_change, list_approvable_rows, parse_change
from app.services.approvals.schemas import ChangeRecord, CollectedKey, PendingChange
from app.services.auth.api_keys import issue_approved_key
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.identifiers import parse_actor_identity
from app.storage import audit, changes
from app.storage.changes import ChangeRow, ClosedStatus
from app.storage.database import Connection

_AUDIT_ACTIONS = {"approved": "change.approve", "rejected": "change.reject", "withdrawn": "change.withdraw"}


def submit_change[ResultT](context: Context, change: Change[ResultT], actor: str) -> ResultT | PendingChange:
    """Apply `change`, or store it as a proposal if it is valid and needs approval.

    A repeated submission returns the proposal that is already pending.
    """
    with context.database.read() as connection:
        baseline = change.read_baseline(
            connection
        )  # first, so that any later change makes the proposal stale
    try:
        return change.apply(context, actor, None)
    except ApprovalRequired:
        pass
    description, request = change.describe(context), change.model_dump(mode="json")
    product = change.product if isinstance(change, ProductChange) else None
    with context.database.write() as connection:
        for row in list_approvable_rows(connection):
            if (row.kind, row.request, row.proposed_by) == (change.kind, request, actor):
                return PendingChange(row.id)
        change_id = changes.add_change(
            connection,
            kind=change.kind,
            product=product,
            request=request,
            baseline=baseline,
            description=description,
            proposed_by=actor,
        )
        audit.record_event(
            connection, actor, "change.propose", product, change_id=change_id, summary=description["summary"]
        )
    return PendingChange(change_id)


def is_author(proposed_by: str, actor: str) -> bool:
    return parse_actor_identity(proposed_by) == parse_actor_identity(actor)


def _check_author(row: ChangeRow, actor: str, verb: str) -> None:
    if not is_author(row.proposed_by, actor):
        raise NotAllowed(
            f"Only the author of change {row.id}, {row.proposed_by}, may {verb}.", code="not_author"
        )


def _check_pending(row: ChangeRow) -> None:
    if row.status != "pending":
        raise Conflict(f"Change {row.id} was already {row.status} by {row.closed_by}.", code="change_closed")


def _check_approvable(connection: Connection, row: ChangeRow, approver: Principal) -> None:
    _check_pending(row)
    if is_author(row.proposed_by, approver.name):
        raise NotAllowed(
            f"You proposed change {row.id}, so another admin must approve it.", code="own_change"
        )
    author = parse_actor_identity(row.proposed_by)
    if holders := CredentialHolders(connection).find_shared_holders(author, approver.identity):
        raise NotAllowed(
            f"You are not independent of the author of change {row.id}: '{holders[0]}' created or rotated a key "
            "that one of you uses, and so could act as both. Another admin must approve it.",
            code="own_change",
        )
    if stale_reason := find_stale_reason(connection, row):
        raise Conflict(f"Change {row.id} is stale: {stale_reason}. Propose it again.", code="stale_change")


def find_approval_error(context: Context, change_id: int, approver: Principal) -> LendscoreError | None:
    """Return the reason why `approver` cannot approve the change now, or None."""
    with context.database.read() as connection:
        try:
            _check_approvable(connection, changes.get_change(connection, change_id), approver)
        except (Conflict, NotAllowed) as error:
            return error
    return None


def _close_change(
    connection: Connection, row: ChangeRow, status: ClosedStatus, actor: str, note: str | None
) -> None:
    changes.close_change(connection, row.id, status, actor, note)
    detail = {"change_id": row.id, "summary": row.description["summary"], "proposed_by": row.proposed_by}
    audit.record_event(connection, actor, _AUDIT_ACTIONS[status], row.product, **detail)


def approve_change(
    context: Context, change_id: int, approver: Principal, note: str | None = None
) -> ChangeRecord:
    """Apply the change in its author's name, and record the approval in the same transaction.

    The gates run again. It takes a `Principal`, which the command line does not have.
    """
    if error := find_approval_error(context, change_id, approver):
        raise error
    with context.database.read() as connection:
        row = changes.get_change(connection, change_id)
    is_recorded = False

    def record_approval(connection: Connection) -> None:
        nonlocal is_recorded
        _check_approvable(connection, changes.get_change(connection, change_id, lock=True), approver)
        _close_change(connection, row, "approved", approver.name, note)
        is_recorded = True

    try:
        parse_change(row).apply(context, row.proposed_by, Approval(change_id, record_approval))
    except Conflict as conflict:  # a concurrent approval is the more useful cause to report
        raise find_approval_error(context, change_id, approver) or conflict from None
    if not is_recorded:  # a concurrent request had already made the same change
        raise find_approval_error(context, change_id, approver) or Conflict(
            f"Change {change_id} was not applied, because of a concurrent change. Repeat the request."
        )
    return get_change(context, change_id)


def reject_change(context: Context, change_id: int, actor: str, note: str | None = None) -> ChangeRecord:
    """Close a pending or stale change. If `actor` is its author, it counts as withdrawn."""
    with context.database.write() as connection:
        row = changes.get_change(connection, change_id, lock=True)
        _check_pending(row)
        _close_change(
            connection, row, "withdrawn" if is_author(row.proposed_by, actor) else "rejected", actor, note
        )
    return get_change(context, change_id)


def withdraw_change(context: Context, change_id: int, actor: str, note: str | None = None) -> ChangeRecord:
    with context.database.read() as connection:
        _check_author(changes.get_change(connection, change_id), actor, "withdraw it")
    return reject_change(context, change_id, actor, note)


def collect_key(context: Context, change_id: int, actor: str) -> CollectedKey:
    """Generate the secret of an approved admin key, once, for the change's author."""
    with context.database.write() as connection:
        _check_author(changes.get_change(connection, change_id), actor, "collect its key")
        name, key = issue_approved_key(connection, change_id)
        audit.record_event(connection, actor, "key.collect", name=name, change_id=change_id)
    return {"name": name, "key": key}

"""Claiming and releasing a referral, so that two officers do not work on it."""

from app.clock import get_current_time
from app.errors import Conflict
from app.services.auth.permissions import Permission
from app.services.auth.principal import Principal
from app.services.context import Context
from app.services.decision_log.schemas import LoggedDecision
from app.services.decision_log.search import get_decision_row, serialize_decision_rows
from app.storage import applications, audit, decisions, registry
from app.storage.applications import ClaimRow
from app.storage.database import Connection
from app.storage.decisions import StoredDecisionRow


def lock_decision(connection: Connection, decision_id: str) -> StoredDecisionRow:
    """Return the decision, and serialize this transaction with other reviews and claims of its product."""
    row = get_decision_row(connection, decision_id)
    registry.get_product(connection, row.product, lock=True)
    return row


def check_standing(connection: Connection, decision_id: str) -> None:
    if standing_id := decisions.find_superseding_ids(connection, [decision_id]).get(decision_id):
        raise Conflict(f"This decision was replaced by decision {standing_id}.", code="superseded")


def check_claim(connection: Connection, decision_id: str, identity: str) -> None:
    """Raise `Conflict` if an officer other than `identity` has claimed the decision."""
    claim = applications.list_claims(connection, [decision_id]).get(decision_id)
    if claim and claim.identity != identity:
        raise Conflict(
            f"{claim.officer} has taken this referral. They or an admin can release it.", code="claimed"
        )


def check_correctable(context: Context, decision_id: str, principal: Principal) -> None:
    """Raise `Conflict` if another officer has claimed the decision, as a correction would replace it."""
    with context.database.read() as connection:
        check_claim(connection, decision_id, principal.identity)


def is_claimed_by(context: Context, decision_id: str, principal: Principal) -> bool:
    with context.database.read() as connection:
        claim = applications.list_claims(connection, [decision_id]).get(decision_id)
    return claim is not None and claim.identity == principal.identity


def claim_referral(context: Context, decision_id: str, principal: Principal) -> LoggedDecision:
    """Claim an unsettled referral. Claiming it again has no effect."""
    with context.database.write() as connection:
        row = lock_decision(connection, decision_id)
        check_standing(connection, row.id)
        (decision,) = serialize_decision_rows(connection, [row])
        if (final_decision := decision["final_decision"]) != "refer":
            message = f"Only a referral can be taken, and the final decision is '{final_decision}'."
            raise Conflict(message, code="already_decided")
        check_claim(connection, row.id, principal.identity)
        if "claim" not in decision:
            applications.add_claim(
                connection, ClaimRow(row.id, principal.identity, principal.name, get_current_time())
            )
            audit.record_event(connection, principal.name, "referral.claim", row.product, decision_id=row.id)
        return serialize_decision_rows(connection, [row])[0]


def release_referral(context: Context, decision_id: str, principal: Principal) -> LoggedDecision:
    """Delete the claim of `principal`, or any claim if it is an admin. Without a claim, it has no effect."""
    with context.database.write() as connection:
        row = lock_decision(connection, decision_id)
        if not principal.has_permission(Permission.ADMINISTER):
            check_claim(connection, row.id, principal.identity)
        if applications.list_claims(connection, [row.id]):
            applications.delete_claim(connection, row.id)
            audit.record_event(
                connection, principal.name, "referral.release", row.product, decision_id=row.id
            )
        return serialize_decision_rows(connection, [row])[0]

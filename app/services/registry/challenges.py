"""Ending a challenge. Every change of the live deployment does, so that no challenge has two champions."""

from app.storage import audit, challenges, registry
from app.storage.challenges import EndReason
from app.storage.database import Connection
from app.storage.registry import ProductRow


def end_challenge(connection: Connection, product: ProductRow, actor: str, reason: EndReason) -> None:
    """End the running challenge, if any. The transaction must have locked `product`."""
    if product.challenge_id is not None:
        challenges.mark_ended(connection, product.challenge_id, actor, reason)
        registry.update_product(connection, product.name, challenge_id=None)
        audit.record_event(
            connection, actor, "challenger.stop", product.name, challenge=product.challenge_id, cause=reason
        )

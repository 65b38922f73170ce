"""Selecting the model version and the policy version that make a product's decisions, or one applicant's."""

import math
from collections.abc import Iterable
from hashlib import sha256
from typing import NamedTuple

from app.errors import Conflict
from app.storage.registry import ProductRow


class Deployment(NamedTuple):
    model_version: int
    policy_version: int


class TrafficSplit:
    """Assigns ids to the arms of a challenge by a salted hash, so every replica agrees without a query."""

    def __init__(self, salt: str, share: float) -> None:
        self._salt, self._threshold = salt, math.floor(share * 2**64).to_bytes(8)

    def assign_to_challenger(self, ids: Iterable[str]) -> list[bool]:
        salt, threshold = self._salt, self._threshold
        return [sha256((salt + text).encode()).digest() < threshold for text in ids]


def find_deployment(product: ProductRow) -> Deployment | None:
    """Return the live deployment, or None if `product` has no live model."""
    return None if product.live_version is None else Deployment(product.live_version, product.policy_version)


def select_deployment(
    product: ProductRow, model_version: int | None = None, policy_version: int | None = None
) -> Deployment:
    """Return the live deployment, overridden by `model_version` and `policy_version` where they are set.

    Raise `Conflict` if `model_version` is None and `product` has no live model.
    """
    if model_version is None:
        model_version = product.live_version
    if model_version is None:
        raise Conflict(f"Product '{product.name}' has no live model. Promote one.", code="no_live_model")
    return Deployment(model_version, policy_version or product.policy_version)

"""A serving process's cache of decision engines. A new engine is fully loaded before it is swapped in."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from app.errors import Conflict, LendscoreError, NotFound, Unavailable
from app.logs import log_event, log_failure
from app.schema.normaliser import Normaliser
from app.scoring.decision_engine import DecisionEngine
from app.scoring.results import Arm
from app.services.context import Context
from app.services.identifiers import DEMO_PRODUCT, parse_product_name
from app.services.registry.deployments import Deployment, TrafficSplit, find_deployment, select_deployment
from app.services.registry.loading import load_decision_engine
from app.storage import challenges, registry
from app.storage.registry import ProductRow


@dataclass(frozen=True, eq=False)
class LiveProduct:
    name: str
    version: int
    policy_version: int
    engine: DecisionEngine
    arm: Arm | None = None  # set during a challenge
    challenge: LiveChallenge | None = None  # set on the champion


class LiveChallenge(NamedTuple):
    challenger: LiveProduct
    split: TrafficSplit
    shares_matrix: bool  # both arms normalise every application to the same row
    shares_model: bool  # and give it the same log-odds


class _EngineKey(NamedTuple):
    deployment: Deployment
    latest_version: int  # a new model version may add field names, which the engine must accept
    challenge_id: int | None


def _describe_encoding(normaliser: Normaliser) -> tuple[object, ...]:
    codes = {column: reader.codes for column, reader in normaliser.readers.items()}
    return normaliser.fields, codes, normaliser.decision_columns, normaliser.today_column, normaliser.sources


def _attach_challenge(context: Context, champion: LiveProduct, challenge_id: int) -> LiveProduct:
    with context.database.read() as connection:
        row = challenges.get_challenge(connection, challenge_id)
    engine = load_decision_engine(context, row.product, row.model_version, row.policy_version)
    shares_matrix = _describe_encoding(engine.normaliser) == _describe_encoding(champion.engine.normaliser)
    challenge = LiveChallenge(
        LiveProduct(row.product, row.model_version, row.policy_version, engine, "challenger"),
        TrafficSplit(row.salt, row.share),
        shares_matrix,
        # A policy's format decides how a model of format 1 searches unseen levels.
        shares_matrix
        and row.model_version == champion.version
        and engine.policy.format == champion.engine.policy.format,
    )
    return replace(champion, arm="champion", challenge=challenge)


def select_default_product(products: Sequence[ProductRow]) -> str | None:
    """Return the default product's name. The demo qualifies only if no other product exists, live or not."""
    non_demo_rows = [row for row in products if row.name != DEMO_PRODUCT]
    live_rows = [row for row in non_demo_rows or products if find_deployment(row)]
    return min(live_rows, key=lambda row: (not row.is_default, row.first_live_at)).name if live_rows else None


class LiveProductCache:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._refresh_lock = threading.Lock()
        self._loaded_keys: dict[str, _EngineKey] = {}
        self._failed_keys: dict[str, _EngineKey] = {}
        self.products: dict[str, LiveProduct] = {}
        self.default_name: str | None = None

    @property
    def unavailable_products(self) -> list[str]:
        """Live products for which no model could be loaded."""
        return [name for name in self._failed_keys if name not in self.products]

    def refresh(self) -> None:
        with self._refresh_lock:
            with self._context.database.read() as connection:
                rows = registry.list_products(connection)
            for row in rows:
                if deployment := find_deployment(row):
                    key = _EngineKey(deployment, row.latest_version, row.challenge_id)
                    if self._loaded_keys.get(row.name) != key:
                        self._load_product(row.name, key)
            self.default_name = select_default_product(rows)

    def _load_product(self, name: str, key: _EngineKey) -> None:
        version, policy_version = key.deployment
        product = None
        try:
            engine = load_decision_engine(self._context, name, version, policy_version)
            product = LiveProduct(name, version, policy_version, engine)
            if key.challenge_id is not None:
                product = _attach_challenge(self._context, product, key.challenge_id)
        except Exception as error:  # after any load failure, the previous engine keeps serving
            if product:  # only the challenger failed: the champion decides everything, with no arm
                self.products = self.products | {name: product}
            if self._failed_keys.get(name) != key:
                log_failure(
                    "model_not_loaded", error, product=name, version=version, policy_version=policy_version
                )
            self._failed_keys = self._failed_keys | {name: key}
            return
        self.products = self.products | {name: product}
        self._loaded_keys[name] = key
        log_event("model_loaded", product=name, version=version, policy_version=policy_version)

    def find_product(self, requested_name: str | None) -> LiveProduct | None:
        """Look up a product as of the last refresh, without blocking."""
        return self.products.get(requested_name.lower() if requested_name else self.default_name or "")

    def get_product(self, requested_name: str | None) -> LiveProduct:
        """Look up a product. On a miss, block to refresh: it may have gone live since the last refresh."""
        name = parse_product_name(requested_name) if requested_name else None
        if product := self.find_product(name):
            return product
        self.refresh()
        if product := self.find_product(name):
            return product
        raise self._build_unavailable_error(name or self.default_name)

    def _build_unavailable_error(self, name: str | None) -> LendscoreError:
        if name is None:
            return Conflict("No product is the default yet. Train one, or name one.", code="no_live_model")
        try:
            with self._context.database.read() as connection:
                select_deployment(registry.get_product(connection, name))
        except (NotFound, Conflict) as error:
            return error
        return Unavailable(f"The live model of '{name}' could not be loaded.", code="model_unavailable")

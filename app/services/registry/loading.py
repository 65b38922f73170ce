"""Loading stored models and policies, and building decision engines from them."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from app.artifacts.cache import ArtifactCache
from app.artifacts.format import Artifact, compute_checksum, load_artifact
from app.errors import DamagedArtifact
from app.policy.schemas import Policy, parse_policy
from app.scoring.decision_engine import DecisionEngine
from app.services.context import Context
from app.services.registry.deployments import select_deployment
from app.storage import files, registry
from app.storage.database import Connection
from app.storage.registry import ModelRow, ProductRow, RunRow


def get_current_version(product: ProductRow) -> int:
    """Return the live model version, or the latest if none is live."""
    return product.live_version or product.latest_version


def get_version_run(connection: Connection, product: str, version: int | None = None) -> RunRow:
    """Return the training run of model `version`, by default of the current version."""
    if version is None:
        version = get_current_version(registry.get_product(connection, product))
    return registry.get_run(connection, registry.get_model(connection, product, version).run_id)


def get_artifact_path(context: Context, model: ModelRow) -> Path:
    artifact_cache = ArtifactCache(context.settings.models_dir)
    return artifact_cache.get_model_path(model.product, model.version, model.family, model.sha256)


def load_model_file(context: Context, connection: Connection, model: ModelRow) -> bytes:
    """Read from the artifact cache, or else from the database. Either must match the registry's checksum."""
    artifact_cache, path = ArtifactCache(context.settings.models_dir), get_artifact_path(context, model)
    content = artifact_cache.read(path, model.sha256)
    if content is None:
        content = files.load_file(connection, model.artifact_file)
        if compute_checksum(content) != model.sha256:
            raise DamagedArtifact(
                f"Version {model.version} of '{model.product}' does not match its checksum."
            )
        with suppress(OSError):  # the cache is optional: a read-only disk must not stop scoring
            artifact_cache.write(path, content)
    return content


@lru_cache(maxsize=4)
def load_model(context: Context, product: str, version: int) -> Artifact:
    with context.database.read() as connection:
        content = load_model_file(context, connection, registry.get_model(connection, product, version))
    return load_artifact(content)


def load_policy(context: Context, product: str, version: int) -> Policy:
    with context.database.read() as connection:
        row = registry.get_policy(connection, product, version)
    return parse_policy(row.toml, row.format, row.expression_trees)


def load_decision_engine(
    context: Context, product: str, version: int | None = None, policy: Policy | int | None = None
) -> DecisionEngine:
    """Load the live deployment, overridden by model `version` and by `policy` (a version or a proposal)."""
    with context.database.read() as connection:
        row = registry.get_product(connection, product)
    deployment = select_deployment(row, version, None if isinstance(policy, Policy) else policy)
    artifact = load_model(context, product, deployment.model_version)
    if not isinstance(policy, Policy):
        policy = load_policy(context, product, deployment.policy_version)
    return DecisionEngine(artifact.model, artifact.baseline, policy, row.field_names)

"""Storing a training run and all of its model versions in one transaction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from app.artifacts.cache import ArtifactCache
from app.artifacts.format import FORMAT_VERSION, compute_checksum
from app.policy.schemas import DEFAULT_POLICY_TOML
from app.schema.spec import Spec
from app.services.context import Context
from app.services.registry.schemas import ModelMetrics
from app.services.registry.versions import set_live_version
from app.services.training.schemas import TrainingResult, TrainingRunSummary
from app.storage import audit, files, registry
from app.storage.database import Connection
from app.storage.registry import ProductRow

CommitCallback = Callable[[Connection, TrainingResult], None]


@dataclass(frozen=True)
class NewModel:
    family: str
    artifact: bytes
    holds_rows: bool
    metrics: ModelMetrics
    format: int = FORMAT_VERSION  # of `artifact`


@dataclass(frozen=True)
class NewRun:
    product: str
    models: list[NewModel]
    champion: str  # a family
    field_names: list[str]
    spec: Spec
    summary: TrainingRunSummary
    serialized_loans: bytes
    holdout_predictions: bytes
    render_report: Callable[[Mapping[str, int]], str]  # takes the model versions by family
    activation_blockers: list[str]  # reasons not to activate the champion, even as a first model


def store_run(
    context: Context, run: NewRun, actor: str, on_commit: CommitCallback | None = None
) -> TrainingResult:
    """Store `run`. `on_commit` runs inside the transaction, and may raise to roll it back."""
    database = context.database
    file_ids = {
        model.family: files.save_file(database, f"{model.family}.joblib", model.artifact)
        for model in run.models
    }
    file_ids["data"] = files.save_file(database, "loans.parquet", run.serialized_loans)
    file_ids["evidence"] = files.save_file(database, "evidence.npz", run.holdout_predictions)
    while True:
        # The report contains the version numbers and is too slow to render under the product's lock.
        # Retry if a concurrent run has taken those numbers in the meantime.
        with database.read() as connection:
            product = registry.find_product(connection, run.product)
        latest_version = product.latest_version if product else 0
        versions = {
            model.family: version for version, model in enumerate(run.models, start=latest_version + 1)
        }
        report = run.render_report(versions).encode()
        file_ids["report"] = files.save_file(database, "report.html", report)
        with database.write() as connection:
            product = registry.ensure_product(connection, run.product)
            if product.latest_version == latest_version:
                result = _register_run(context, connection, product, run, versions, file_ids, actor)
                if on_commit:
                    on_commit(connection, result)
                break
    try:
        _write_artifact_cache(context, run, versions, report)
    except OSError as error:
        result["notes"].append(
            f"The run is stored in the database, but its models and report could not be copied to "
            f"{context.settings.models_dir}: {error.strerror}. The console and the API serve both from the database."
        )
    return result


def add_model_versions(
    connection: Connection,
    product: ProductRow,
    models_by_version: Mapping[int, NewModel],
    *,
    champion: int,
    spec: Spec,
    summary: Mapping[str, object],
    field_names: list[str],
    file_ids: Mapping[str, str],
    actor: str,
) -> None:
    """Insert a run and its models. `file_ids` has the keys "data", "evidence", "report" and each family."""
    files.mark_permanent(connection, list(file_ids.values()))
    file_columns = {f"{kind}_file": file_ids[kind] for kind in ("data", "evidence", "report")}
    run_id = registry.add_run(
        connection,
        product=product.name,
        champion=champion,
        spec=spec.model_dump(mode="json"),
        summary=summary,
        created_by=actor,
        **file_columns,
    )
    for version, model in models_by_version.items():
        registry.add_model(
            connection,
            product=product.name,
            version=version,
            run_id=run_id,
            family=model.family,
            sha256=compute_checksum(model.artifact),
            artifact_file=file_ids[model.family],
            holds_rows=model.holds_rows,
            metrics=model.metrics,
            format=model.format,
        )
    registry.update_product(
        connection,
        product.name,
        latest_version=max(models_by_version),
        field_names=list(dict.fromkeys([*product.field_names, *field_names])),
    )


def ensure_default_policy(connection: Connection, product: ProductRow, actor: str) -> None:
    if product.policy_version == 0:
        registry.add_policy(connection, product.name, DEFAULT_POLICY_TOML, actor)
        audit.record_event(connection, actor, "policy.set", product.name, version=1)


def _register_run(
    context: Context,
    connection: Connection,
    product: ProductRow,
    run: NewRun,
    versions: Mapping[str, int],
    file_ids: Mapping[str, str],
    actor: str,
) -> TrainingResult:
    name, champion = run.product, versions[run.champion]
    add_model_versions(
        connection,
        product,
        {versions[model.family]: model for model in run.models},
        champion=champion,
        spec=run.spec,
        summary=run.summary,
        field_names=run.field_names,
        file_ids=file_ids,
        actor=actor,
    )
    audit.record_event(
        connection, actor, "model.train", name, versions=list(versions.values()), champion=champion
    )
    ensure_default_policy(connection, product, actor)

    live_version, held_back = product.live_version, run.activation_blockers
    if live_version is not None:
        held_back = ["only a product's first model goes live by itself"]
    elif product.requires_approvals:
        held_back = [*held_back, "the product requires a second admin's approval"]
    elif _has_custom_policy(connection, product):
        held_back = [*held_back, "the product's own policy must be checked against it"]
    if not held_back:
        live_version = champion
        set_live_version(connection, product, champion, [])
        audit.record_event(connection, actor, "model.promote", name, version=champion, previous=None)
    return {
        "product": name,
        "champion": champion,
        "live": live_version,
        "models": [
            {"version": versions[model.family], "family": model.family, **model.metrics}
            for model in run.models
        ],
        "report": str(ArtifactCache(context.settings.models_dir).get_report_path(name, champion).absolute()),
        "held_back": held_back,
        **run.summary,  # type: ignore[typeddict-item]  # mypy expects the optional `assessment` here
    }


def _has_custom_policy(connection: Connection, product: ProductRow) -> bool:
    """Version 1 is the default policy. A migration may have copied it, so compare texts and not versions."""
    if product.policy_version <= 1:
        return False
    default_toml = registry.get_policy(connection, product.name, 1).toml
    live_toml = registry.get_policy(connection, product.name, product.policy_version).toml
    return live_toml != default_toml


def _write_artifact_cache(context: Context, run: NewRun, versions: Mapping[str, int], report: bytes) -> None:
    cache = ArtifactCache(context.settings.models_dir)
    for model in run.models:
        path = cache.get_model_path(
            run.product, versions[model.family], model.family, compute_checksum(model.artifact)
        )
        cache.write(path, model.artifact)
    cache.write(cache.get_report_path(run.product, versions[run.champion]), report)

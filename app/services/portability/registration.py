"""Registering a model that was not trained here as a candidate version of a new or an existing product."""

from dataclasses import dataclass

from app.artifacts.format import compute_checksum
from app.intake.datasets.applications import list_field_names
from app.intake.datasets.serialization import serialize_no_loans
from app.policy.schemas import DEFAULT_POLICY_TOML
from app.schema.fields import Schema
from app.schema.spec import Spec
from app.services.context import Context
from app.services.evaluation.gates import assess_candidate
from app.services.evaluation.holdout import HoldoutPredictions
from app.services.portability.schemas import ImportResult, PolicyOutcome
from app.services.training.registration import NewModel, add_model_versions, ensure_default_policy
from app.storage import audit, files, registry
from app.storage.database import Connection
from app.storage.registry import ProductRow, RunLoanCounts


@dataclass(frozen=True)
class ImportedModel:
    model: NewModel
    schema: Schema
    spec: Spec
    summary: RunLoanCounts
    origin: str  # a phrase such as "version 3 of 'consumer'"
    report: bytes
    policy_toml: str  # valid; only a new product takes it
    # Without these, the run is stored like one whose loans have all been purged.
    serialized_loans: bytes | None = None
    holdout_predictions: HoldoutPredictions | None = None


def register_imported_model(
    context: Context, product: str, imported: ImportedModel, actor: str
) -> ImportResult:
    """Store `imported` as the next version of `product`. No existing live model or policy changes."""
    model = imported.model
    predictions = imported.holdout_predictions or HoldoutPredictions.build_empty(model.family)
    stored_files = {
        model.family: (f"{model.family}.joblib", model.artifact),
        "data": ("loans.parquet", imported.serialized_loans or serialize_no_loans(imported.schema)),
        "evidence": ("evidence.npz", predictions.to_bytes()),
        "report": ("report.html", imported.report),
    }
    file_ids = {kind: files.save_file(context.database, *file) for kind, file in stored_files.items()}
    with context.database.write() as connection:
        product_row = registry.ensure_product(connection, product)
        version = product_row.latest_version + 1
        add_model_versions(
            connection,
            product_row,
            {version: model},
            champion=version,
            spec=imported.spec,
            summary={**imported.summary, "imported_from": imported.origin},
            field_names=list_field_names(imported.schema),
            file_ids=file_ids,
            actor=actor,
        )
        audit.record_event(
            connection,
            actor,
            "model.import",
            product,
            version=version,
            origin=imported.origin,
            sha256=compute_checksum(model.artifact),
        )
        policy_outcome = _reconcile_policy(connection, product_row, imported.policy_toml, actor)
    notes = ["It holds rows of its training data, which an erasure here cannot find."] * model.holds_rows
    return {
        "product": product,
        "version": version,
        "family": model.family,
        "policy": policy_outcome,
        "notes": notes,
        "assessment": assess_candidate(context, product, version),
    }


def _reconcile_policy(connection: Connection, product: ProductRow, toml: str, actor: str) -> PolicyOutcome:
    if product.policy_version:
        live_toml = registry.get_policy(connection, product.name, product.policy_version).toml
        return "identical" if live_toml == toml else "different"
    # Version 1 is always the default policy: under any other, no model goes live without an admin.
    ensure_default_policy(connection, product, actor)
    if toml != DEFAULT_POLICY_TOML:
        registry.add_policy(connection, product.name, toml, actor)
        audit.record_event(connection, actor, "policy.set", product.name, version=2, imported=True)
    return "adopted"

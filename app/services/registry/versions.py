"""Listing a product's model versions, and setting the live version."""

from typing import Literal

from app.clock import format_timestamp, get_current_time
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.loading import get_version_run
from app.services.registry.schemas import ModelVersion, ModelVersionList
from app.storage import events, files, registry
from app.storage.database import Connection
from app.storage.registry import ProductRow

_FIRST_FORMAT_WITH_SAFE_DEFAULTS = 2


def _get_status(product: ProductRow, version: int) -> Literal["live", "retired", "candidate"]:
    if version == product.live_version:
        return "live"
    return "retired" if version in product.earlier_live else "candidate"


def list_models(context: Context, product: str) -> ModelVersionList:
    product = parse_product_name(product)
    with context.database.read() as connection:
        row, models = registry.get_product(connection, product), registry.list_models(connection, product)
    versions: list[ModelVersion] = [
        {
            "version": model.version,
            "family": model.family,
            "status": _get_status(row, model.version),
            "champion": model.version == model.champion,
            **model.metrics,  # type: ignore[typeddict-item]  # mypy expects the optional `imported_from` here
            "run": model.run_id,
            "sha256": model.sha256,
            "format": model.format,
            "predates_safe_defaults": model.format < _FIRST_FORMAT_WITH_SAFE_DEFAULTS,
            "holds_rows": model.holds_rows,
            "created_by": model.created_by,
            "created_at": format_timestamp(model.created_at),
        }
        for model in models
    ]
    for summary, model in zip(versions, models, strict=True):
        if model.imported_from:
            summary["imported_from"] = model.imported_from
    warnings = [
        f"Live version {model['version']} predates the safe defaults: it may score a worse value better, and "
        "may approve an application because of a blank or an implausible value. Retrain and promote to get them."
        for model in versions
        if model["status"] == "live" and model["predates_safe_defaults"]
    ]
    return {"product": product, "live": row.live_version, "models": versions, "warnings": warnings}


def load_model_report(context: Context, product: str, version: int | None) -> bytes:
    """Load the HTML report of the run that trained `version`, by default the current version."""
    with context.database.read() as connection:
        run = get_version_run(connection, parse_product_name(product), version)
        return files.load_file(connection, run.report_file)


def set_live_version(
    connection: Connection, product: ProductRow, version: int, earlier_versions: list[int]
) -> None:
    first_live_at = product.first_live_at or get_current_time()
    registry.update_product(
        connection,
        product.name,
        live_version=version,
        earlier_live=earlier_versions,
        first_live_at=first_live_at,
    )
    is_rollback = len(earlier_versions) < len(product.earlier_live)
    events.record_event(
        connection,
        "model.promoted",
        product.name,
        {"version": version, "previous": product.live_version, "rollback": is_rollback},
    )

"""Exporting a stored model version."""

from app.errors import Conflict, InvalidInput
from app.exports.pmml import render_card_pmml
from app.exports.points_card import OMISSIONS, build_points_card
from app.exports.sql import render_card_sql
from app.schema.spec import Spec
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.portability.bundle_format import Bundle, BundleRun, BundleSummary, dump_bundle
from app.services.portability.schemas import ExportedFile, ExportOptions
from app.services.registry.loading import get_current_version, load_model, load_model_file, load_policy
from app.storage import audit, files, registry
from app.storage.registry import ModelRow

_ROWS_WARNING = "holds rows of its training data, from which applicants' values can be recovered"


def export_model(
    context: Context, product: str, version: int | None, options: ExportOptions, actor: str
) -> ExportedFile:
    """Export `version`, by default the current version."""
    with context.database.read() as connection:
        product_row = registry.get_product(connection, parse_product_name(product))
        model = registry.get_model(
            connection, product_row.name, get_current_version(product_row) if version is None else version
        )
    export = _export_bundle if options.format == "bundle" else _export_points_card
    exported_file = export(context, model, product_row.policy_version, options)
    with context.database.write() as connection:
        audit.record_event(
            connection,
            actor,
            "model.export",
            model.product,
            version=model.version,
            format=options.format,
            holds_rows=model.holds_rows,
        )
    return exported_file


def _export_points_card(
    context: Context, model: ModelRow, policy_version: int, options: ExportOptions
) -> ExportedFile:
    artifact = load_model(context, model.product, model.version)
    if artifact.model.scorecard is None:
        raise InvalidInput(
            f"Only a points card can be exported as {options.format.upper()}, and version {model.version} is "
            f"{model.family}. {_suggest_points_card(context, model)}",
            code="not_a_points_card",
        )
    title = f"Lendscore points card, version {model.version} of '{model.product}'"
    policy = load_policy(context, model.product, policy_version)
    card = build_points_card(title, artifact.model, artifact.baseline, policy)
    is_sql = options.format == "sql"
    content = render_card_sql(card, options.dialect).encode() if is_sql else render_card_pmml(card)
    name = f"{model.product}-v{model.version}.{options.format}"
    return ExportedFile(model.product, model.version, name, content, list(OMISSIONS))


def _suggest_points_card(context: Context, model: ModelRow) -> str:
    """Name the points card of the run of `model`, or else the latest."""
    with context.database.read() as connection:
        cards = [row for row in registry.list_models(connection, model.product) if row.family == "logit"]
    if not cards:
        return "The product has none: train one with --model logit."
    card = max(cards, key=lambda row: (row.run_id == model.run_id, row.version))
    return f"Version {card.version} is a points card."


def _export_bundle(
    context: Context, model: ModelRow, policy_version: int, options: ExportOptions
) -> ExportedFile:
    subject = f"Version {model.version} ({model.family})"
    if model.holds_rows and not options.include_rows:
        raise Conflict(
            f"{subject} {_ROWS_WARNING}. To export it, pass --include-rows (include_rows=true over HTTP).",
            code="model_holds_rows",
        )
    with context.database.read() as connection:
        run = registry.get_run(connection, model.run_id)
        policy = registry.get_policy(connection, model.product, policy_version)
        report = files.load_file(connection, run.report_file)
        artifact = load_model_file(context, connection, model)
    bundle_run = BundleRun(
        product=model.product,
        version=model.version,
        metrics=model.metrics,
        summary=BundleSummary.model_validate(run.summary),
        policy_format=policy.format,
    )
    content = dump_bundle(Bundle(artifact, bundle_run, Spec.model_validate(run.spec), report, policy.toml))
    notes = [f"{subject} {_ROWS_WARNING}. Protect the file as personal data."] if model.holds_rows else []
    name = f"{model.product}-v{model.version}.zip"
    return ExportedFile(model.product, model.version, name, content, notes)

"""Exporting a stored scorecard as CSV."""

from app.errors import NotFound
from app.reports.scorecard import render_scorecard_csv
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.loading import get_version_run, load_model, load_policy
from app.storage import registry


def export_scorecard_csv(context: Context, product: str, version: int | None) -> bytes:
    """Export on the live policy's scale. `version` defaults to the scorecard of the live model's run."""
    product = parse_product_name(product)
    with context.database.read() as connection:
        policy_version = registry.get_product(connection, product).policy_version
        if version is None:
            run = get_version_run(connection, product)
            scorecard_versions = (
                model.version
                for model in registry.list_models(connection, product)
                if (model.run_id, model.family) == (run.id, "logit")
            )
            version = next(scorecard_versions, None)
    if version is None:
        raise NotFound("No points card was trained with the live model. Name a version.")
    scale = load_policy(context, product, policy_version).scale
    return render_scorecard_csv(load_model(context, product, version).model, scale).encode()

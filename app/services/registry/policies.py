"""Reading a product's policy and its cutoff table."""

from typing import cast

from app.clock import format_timestamp
from app.errors import Conflict
from app.services.context import Context
from app.services.identifiers import parse_product_name
from app.services.registry.loading import load_decision_engine
from app.services.registry.schemas import CutoffMetrics, CutoffTable, PolicyVersion
from app.statistics.cutoffs import build_cutoff_table, find_most_profitable
from app.storage import registry

_MAX_CUTOFF_STEPS = 1000


def get_policy(context: Context, product: str, version: int | None = None) -> PolicyVersion:
    """Return policy `version`, by default the live one."""
    product = parse_product_name(product)
    with context.database.read() as connection:
        live_version = registry.get_product(connection, product).policy_version
        row = registry.get_policy(connection, product, live_version if version is None else version)
    return {
        "product": product,
        "version": row.version,
        "live": row.version == live_version,
        "toml": row.toml,
        "created_by": row.created_by,
        "created_at": format_timestamp(row.created_at),
    }


def get_cutoff_table(context: Context, product: str, version: int | None = None) -> CutoffTable:
    """Return the approval rate, bad rate and profit at each cutoff, from out-of-sample training scores."""
    engine = load_decision_engine(context, parse_product_name(product), version)
    baseline, policy = engine.baseline, engine.policy
    if not baseline.has_loans:
        raise Conflict(
            "This version was imported without past loans, so the approval rate, bad rate and profit at each cut-off "
            "cannot be shown. Import it again with --data, or back-test a cut-off on the log.",
            code="no_training_data",
        )
    scores = policy.scale.compute_scores(baseline.log_odds)
    score_range = range(min(int(scores.min()), engine.cutoff), max(int(scores.max()), engine.cutoff) + 1)
    cutoffs = sorted({*score_range[:: 1 + len(score_range) // _MAX_CUTOFF_STEPS], *engine.cutoffs.tolist()})
    table = build_cutoff_table(scores, baseline.good, baseline.bad, policy.loss_to_gain, cutoffs)
    result: CutoffTable = {
        "cutoff": engine.cutoff,
        "loss_to_gain": policy.loss_to_gain,
        "most_profitable": find_most_profitable(table).cutoff,
        "cutoffs": [cast(CutoffMetrics, row._asdict()) for row in table],
    }
    if segments := policy.cutoff.segments:
        result["segments"] = [
            {"when": segment.when, "cutoff": cutoff}
            for segment, cutoff in zip(segments, engine.cutoffs[:-1].tolist(), strict=True)
        ]
    return result

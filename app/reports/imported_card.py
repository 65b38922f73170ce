"""The report of a points card that was imported."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from app.reports.rendering import render_template
from app.reports.scorecard import build_scorecard_rows
from app.scoring.model import Model
from app.statistics.scale import Scale


def render_card_report(
    product: str,
    model: Model,
    scale: Scale,
    metrics: Mapping[str, float | None],
    notes: Sequence[str],
    sha256: str,
) -> str:
    """`sha256` is that of the card's file."""
    base, *rows = build_scorecard_rows(model, scale)
    return render_template(
        "imported_card.html",
        product=product,
        scale=scale,
        metrics=metrics,
        notes=notes,
        sha256=sha256,
        base_points=base.points,
        fields=[(name, list(bins)) for name, bins in groupby(rows, lambda row: row.field)],
    )

"""What each family learned: prototypes, relevances, generalised weights and importances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from app.reports.axes import Axis
from app.reports.bar_charts import Bar, render_bar_chart
from app.reports.formatting import format_decimal, format_percent
from app.reports.report_data import JsonObject, ModelEvaluation, ReportData

MAX_FIELDS = 15
MAX_PROTOTYPES_PER_CLASS = 4


@dataclass(frozen=True)
class ModelDetailsView:
    prototypes: list[JsonObject]  # each with outcome, share and values
    prototype_fields: list[str]
    relevance_chart: Markup | None
    importance_chart: Markup | None
    weights_chart: Markup | None


def build_model_details_view(
    run: ReportData, evaluations: Sequence[ModelEvaluation]
) -> ModelDetailsView | None:
    """Return None unless `contenders` includes a family with internals to show."""
    details = {evaluation.family: evaluation.details for evaluation in evaluations}
    lvq, mlp, boost = (details.get(family, {}) for family in ("lvq", "mlp", "boost"))
    if not (lvq or mlp or boost):
        return None
    by_share = sorted(lvq.get("prototypes") or (), key=lambda prototype: -prototype["share"])
    return ModelDetailsView(
        prototypes=[
            prototype
            for outcome in ("good", "bad")
            for prototype in [candidate for candidate in by_share if candidate["outcome"] == outcome][
                :MAX_PROTOTYPES_PER_CLASS
            ]
        ],
        prototype_fields=_select_largest(lvq.get("relevances", {})),
        relevance_chart=_draw_shares(run, "Relevance by field", lvq["relevances"]) if lvq else None,
        importance_chart=_draw_shares(run, "Importance by field", boost["importances"]) if boost else None,
        weights_chart=_draw_generalised_weights(run, mlp["generalised_weights"]) if mlp else None,
    )


def _draw_generalised_weights(run: ReportData, rows: Sequence[JsonObject]) -> Markup:
    weights = {row["field"]: row for row in rows}
    names = _select_largest({name: row["median"] ** 2 + row["variance"] for name, row in weights.items()})
    bars = [
        Bar(
            run.get_field_title(name),
            row["median"],
            format_decimal(row["median"], 2),
            low=row["low"],
            high=row["high"],
        )
        for name, row in ((name, weights[name]) for name in names)
    ]
    return render_bar_chart("Generalised weights", bars, Axis())


def _draw_shares(run: ReportData, title: str, shares: Mapping[str, float]) -> Markup:
    bars = [
        Bar(run.get_field_title(name), shares[name], format_percent(shares[name]))
        for name in _select_largest(shares)
    ]
    return render_bar_chart(title, bars, Axis(percent=True))


def _select_largest(sizes: Mapping[str, float]) -> list[str]:
    return sorted(sizes, key=lambda name: -sizes[name])[:MAX_FIELDS]

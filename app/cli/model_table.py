"""The table that compares model versions."""

from collections.abc import Sequence

from app.cli.output import format_percent, print_table
lazy from app.services.registry.schemas import ModelVersionSummary

_HEADER = (
    "Version", "Family", "CV AUC", "Test AUC", "Reversals", "AUC 95% interval", "KS", "Brier",
    "Goods right", "Bads right", "",
)  # fmt: skip


def print_model_table(models: Sequence[ModelVersionSummary]) -> None:
    print_table(_HEADER, map(_format_row, models))


def _format_metric(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _format_row(model: ModelVersionSummary) -> tuple[object, ...]:
    tags = ["champion"] * model["champion"] + [model["status"]] * (model["status"] != "candidate")
    return (
        model["version"],
        model["family"],
        _format_metric(model["cv_auc"], 4),
        _format_metric(model["auc"], 4),
        "never" if model.get("keeps_directions") else format_percent(model.get("reversal_rate")),
        "not measured" if model["auc"] is None else f"{model['auc_low']:.3f}-{model['auc_high']:.3f}",
        _format_metric(model["ks"], 3),
        _format_metric(model["brier"], 4),
        format_percent(model["goods_right"]),
        format_percent(model["bads_right"]),
        ", ".join(tags),
    )

"""Importing a points card as a candidate version whose score is the card's points."""

from typing import cast

import tomlkit

from app.artifacts.format import Artifact, compute_checksum, dump_artifact
from app.errors import FieldError, InvalidInput
from app.features.labels import format_number
from app.intake.cards import card_fields
from app.intake.cards.card_model import build_card_model, compute_cut_edges
from app.intake.cards.reading import read_card
from app.intake.cards.schemas import NumberBins, PointsCard
from app.intake.datasets.loans import read_loans
from app.intake.datasets.serialization import serialize_loans
from app.intake.formats.sources import Source
from app.policy.schemas import DEFAULT_POLICY_TOML, Policy
from app.reports.imported_card import render_card_report
from app.schema.spec import ReadOptions, Spec, build_spec
from app.scoring.baseline import Baseline
from app.scoring.decision_engine import resolve_cutoff_score
from app.services.context import Context
from app.services.evaluation.holdout import HoldoutPredictions
from app.services.portability.card_measurement import MeasuredCard, measure_card
from app.services.portability.registration import ImportedModel, register_imported_model
from app.services.portability.schemas import CardOptions, ImportResult
from app.services.registry.loading import load_policy
from app.services.registry.schemas import ModelMetrics
from app.services.training.registration import NewModel
from app.statistics.scale import Scale
from app.storage import registry
from app.storage.registry import RunLoanCounts

_NO_DATA_NOTE = (
    "It was imported without past loans: it has no metrics, no drift baseline and no cut-off table, its PDs rest "
    "on the stated scale, and reasons are measured from each field's best bin."
)
_BLANK_NOTE = "An approval that depends on a blank follows the policy's missing_value, by default a referral."


def _build_unmeasured_card(card: PointsCard, spec: Spec, scale: Scale) -> MeasuredCard:
    schema = card_fields.build_stated_schema(card, spec)
    model = build_card_model(card, schema, scale)
    cuts = {
        field.name: compute_cut_edges(field.bins)
        for field in card.fields
        if isinstance(field.bins, NumberBins)
    }
    metrics = cast(ModelMetrics, dict.fromkeys(sorted(ModelMetrics.__required_keys__)))
    predictions = HoldoutPredictions.build_empty(model.family)
    return MeasuredCard(
        Artifact(model, Baseline.build_empty(schema.fields, cuts)),
        scale,
        metrics,
        predictions,
        [_NO_DATA_NOTE],
    )


def _format_scale(scale: Scale) -> str:
    return ", ".join(f"{key} = {format_number(value)}" for key, value in scale.model_dump().items())


def _build_policy_toml(scale: Scale) -> str:
    document = tomlkit.parse(DEFAULT_POLICY_TOML)
    for key, value in scale.model_dump().items():
        document["scale"][key] = int(value) if float(value).is_integer() else value
    return tomlkit.dumps(document)


def _describe_scale_outcome(
    context: Context, product: str, result: ImportResult, measured: MeasuredCard
) -> str:
    """Also set `result["policy"]`: of a live policy, only the scale is compared with the card's."""
    scale = measured.scale
    if result["policy"] == "adopted":
        cutoff = resolve_cutoff_score(Policy(scale=scale), measured.artifact.baseline)
        return (
            f"The product is new, and its policy took the card's scale ({_format_scale(scale)}), so the card's points "
            f"are the served score. Its cut-off is the default break-even, {cutoff}: set your own in the policy."
        )
    with context.database.read() as connection:
        policy_version = registry.get_product(connection, product).policy_version
    live_scale = load_policy(context, product, policy_version).scale
    result["policy"] = "identical" if live_scale == scale else "different"
    if live_scale == scale:
        return "The card's scale is the product's, so its points are the served score."
    return (
        f"The card's scale ({_format_scale(scale)}) differs from the product's ({_format_scale(live_scale)}), so the "
        "served score is NOT the card's points: it has the same PD on the product's scale. To serve the points, "
        "put the card's scale in the policy's [scale], or import it with the product's scale as --scale."
    )


def import_card(
    context: Context, product: str, content: bytes, options: CardOptions, data: Source | None, actor: str
) -> ImportResult:
    spec = build_spec(options.spec, options.overrides)
    # With past loans, the reading options describe both files, except for these.
    data_only = {"no_header": False} | ({} if data is None else {"sheet": None, "separator": None})
    card = read_card(
        content,
        spec.model_copy(update={"reading": spec.reading.model_copy(update=data_only)}),
        has_data=data is not None,
    )
    spec, has_outcome = card_fields.add_card_to_spec(card, spec), bool(spec.target or spec.days_past_due)
    doubts, serialized_loans = card_fields.find_doubtful_fields(card, spec), None
    if data is not None:
        if not has_outcome:
            raise InvalidInput.from_field_errors(
                FieldError("target", "is required with --data: give a target and its bad value, or a spec")
            )
        loans = read_loans(data, spec)
        measured, spec, serialized_loans = (
            measure_card(card, loans, options.scale),
            loans.spec,
            serialize_loans(loans),
        )
        schema, totals = measured.artifact.model.schema, loans.summarise()
        scored_names = {schema.fields[column].name for column in schema.scored_input_indices}
        doubts = {name: doubt for name, doubt in loans.doubtful_columns.items() if name in scored_names}
        counts = {
            "rows": totals["rows"],
            "bad": totals["bad"],
            "good": totals["good"],
            "test_rows": len(loans.row_numbers),
        }
    elif options.scale:
        spec = spec.model_copy(update={"reading": ReadOptions()})
        measured = _build_unmeasured_card(card, spec, options.scale)
        counts = {"rows": 0, "bad": 0, "good": 0, "test_rows": 0}
    else:
        detail = (
            "is required for a card without --data: give its score, odds and points to double, as 600,50,20"
        )
        raise InvalidInput.from_field_errors(FieldError("scale", detail))
    model = measured.artifact.model
    notes = [*card.notes, _BLANK_NOTE, *card_fields.list_protected_notes(card, model.schema), *measured.notes]
    metrics = cast(dict[str, float | None], measured.metrics)
    imported = ImportedModel(
        NewModel(model.family, dump_artifact(measured.artifact), False, measured.metrics),
        model.schema,
        spec,
        cast(RunLoanCounts, counts | ({"doubtful_columns": doubts} if doubts else {})),
        "a points card",
        render_card_report(
            product, model, measured.scale, metrics, notes, compute_checksum(content)
        ).encode(),
        _build_policy_toml(measured.scale),
        serialized_loans,
        measured.predictions,
    )
    result = register_imported_model(context, product, imported, actor)
    result["notes"] += [_describe_scale_outcome(context, product, result, measured), *notes]
    return result

"""Calibrating and measuring a points card on past loans."""

import math
import re
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from app.artifacts.format import Artifact
from app.errors import FieldError, InvalidInput
from app.estimators.calibration import fit_calibration
from app.intake.cards.card_fields import restrict_schema
from app.intake.cards.card_model import (
    add_reference_population,
    build_card_model,
    compute_cut_edges,
    find_level_groups,
)
from app.intake.cards.schemas import CategoryBins, NumberBins, PointsCard
from app.intake.datasets.applications import read_applications
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.inference.notes import NoteCode
from app.schema.dataset import Dataset
from app.schema.normaliser import Normaliser
from app.schema.parsing import normalise_name
from app.schema.validation import format_name_list, sanitise_name, validate_model
from app.scoring.baseline import Baseline
from app.services.evaluation.holdout import HoldoutPredictions
from app.services.registry.schemas import ModelMetrics
from app.statistics.chance_gate import compute_null_auc_error
from app.statistics.performance import compute_performance_metrics
from app.statistics.scale import Scale

_SCALE_DIGITS = 5


@dataclass(frozen=True)
class MeasuredCard:
    artifact: Artifact
    scale: Scale
    metrics: ModelMetrics
    predictions: HoldoutPredictions
    notes: list[str]


def _fit_scale(card: PointsCard, dataset: Dataset) -> Scale:
    """Return the scale on which the card's points, unchanged, give calibrated PDs."""
    model = build_card_model(card, dataset.schema, Scale())
    points = Scale().compute_points(model.predict_log_odds(dataset.values))
    bad, weight = dataset.bad, dataset.weight
    if np.average(points[bad], weights=weight[bad]) >= np.average(points[~bad], weights=weight[~bad]):
        detail = "its bad loans score no lower than its good loans; check --bad, and that more points mean less risk"
        raise InvalidInput.from_field_errors(FieldError("data", detail))
    slope, intercept = fit_calibration(-points, bad, weight)
    score = round(float(points.mean()))
    odds, double = math.exp(slope * score - intercept), math.log(2) / slope
    if double < 1:
        detail = f"the odds double every {double:.2g} points, too few for whole scores; multiply the points"
        raise InvalidInput.from_field_errors(FieldError("data", detail))
    rounded = {"odds": float(f"{odds:.{_SCALE_DIGITS}g}"), "double": float(f"{double:.{_SCALE_DIGITS}g}")}
    return validate_model(Scale, {"score": score, **rounded}, "calibrated scale")


def _list_unlisted_level_notes(card: PointsCard, dataset: Dataset) -> list[str]:
    """Also raise if the loans show that a row's comma is inside a level, as release 0.1.0 could write it."""
    columns = {normalise_name(field.name): column for column, field in enumerate(dataset.schema.fields)}
    notes = []
    for card_field in card.fields:
        if not isinstance(bins := card_field.bins, CategoryBins):
            continue
        column = columns[normalise_name(card_field.name)]
        field, values = dataset.schema.fields[column], dataset.values[:, column]
        codes = np.flatnonzero(find_level_groups(field, bins) == len(bins.groups))
        levels, name = [field.levels[code] for code in codes], sanitise_name(field.name)
        for level in (level for level in levels if re.search("[,;] ", level)):
            if any(
                f", {level.replace('; ', ', ')}, " in f", {', '.join(group)}, " for group, _ in bins.groups
            ):
                raise InvalidInput(
                    f"The card lists '{sanitise_name(level)}' of {name} as several levels, and in the data it is one. "
                    "Put it in double quotes.",
                    code="invalid_card",
                )
        if levels:
            notes.append(
                f"{name}: {np.isin(values, codes).sum():,} loans have a level that the card does not list, and score "
                f"as other: {format_name_list(list(map(sanitise_name, levels)))}."
            )
    return notes


def _check_units(card: PointsCard, dataset: Dataset) -> list[str]:
    """Raise if one of a field's bounds and its loans is in percent and the other in fractions.

    Return a note for each other field whose loans are all in one range.
    """
    columns = {normalise_name(field.name): column for column, field in enumerate(dataset.schema.fields)}
    notes = []
    for card_field in card.fields:
        if not isinstance(bins := card_field.bins, NumberBins):
            continue
        column = columns[normalise_name(card_field.name)]
        field, values = dataset.schema.fields[column], dataset.values[:, column]
        values = values[~np.isnan(values) & ~np.isin(values, list(bins.special_points))]
        if not len(values) or not bins.cuts:
            continue
        name, max_bound = sanitise_name(field.name), max(abs(cut.value) for cut in bins.cuts)
        if card_field.is_percent and not field.percent and np.abs(values).max() <= 1 < max_bound:
            detail = (
                f"{name} holds fractions, and the card's bounds are percentages; write a bound of 30% as 0.3"
            )
            raise InvalidInput.from_field_errors(FieldError("data", detail))
        if field.percent and not card_field.is_percent and max_bound <= 1 < np.median(values):
            detail = (
                f"{name} holds percentages, and the card's bounds are fractions; write a bound of 0.3 as 30%"
            )
            raise InvalidInput.from_field_errors(FieldError("data", detail))
        if np.ptp(np.searchsorted(compute_cut_edges(bins), values, "right")) == 0:
            notes.append(f"{name}: all the loans are in one range; check that they are in the card's unit.")
    return notes


def measure_card(card: PointsCard, loans: LoanDataset, stated_scale: Scale | None) -> MeasuredCard:
    """Score `loans` as the service would. Without `stated_scale`, fit the scale to their outcomes."""
    notes = _check_units(card, loans.dataset)
    schema = restrict_schema(card, loans.dataset.schema)
    matrix = read_applications(loans.source_table, Normaliser(schema), loans.spec.reading, allow_missing=True)
    dataset = replace(loans.dataset, schema=schema, values=matrix.values[:, : len(schema.fields)])
    notes += _list_unlisted_level_notes(card, dataset)
    scale = stated_scale or _fit_scale(card, dataset)
    model = add_reference_population(build_card_model(card, schema, scale), dataset)
    log_odds = model.predict_log_odds(dataset.values)
    measurements = {
        **compute_performance_metrics(dataset.bad, log_odds, dataset.weight),
        "chance_error": compute_null_auc_error(dataset),
        "refused_share": len(matrix.errors) / len(log_odds),
    }
    metrics = {name: round(float(value), 6) for name, value in measurements.items()} | {"cv_auc": None}
    notes += [note.text for note in loans.coded_notes if note.code == NoteCode.LEAKAGE_WARNING]
    notes.append(
        f"Its AUC is {metrics['auc']:.3f} on all {len(log_odds):,} loans, "
        "which is optimistic if the card was built on them."
    )
    return MeasuredCard(
        Artifact(model, Baseline.from_dataset(dataset, log_odds)),
        scale,
        cast(ModelMetrics, metrics),
        HoldoutPredictions(
            np.arange(len(log_odds)), {model.family: log_odds}, dataset.bad, dataset.weight, {}
        ),
        notes,
    )

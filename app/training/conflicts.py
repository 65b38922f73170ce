"""Notes on the spec keys, and the directions implied by field names, that a fit could not satisfy."""

from collections.abc import Sequence

import numpy as np

from app.estimators.schemas import SelectionStep
from app.features.cells import ELDERLY_AGE, FieldCells
from app.features.directions import describe_exclusion
from app.features.labels import format_number
from app.features.sample import TrainingSample
from app.schema.arrays import FloatArray
from app.schema.validation import format_name_list, sanitise_name
from app.scoring.model import Model


def describe_fit_conflicts(sample: TrainingSample, models: Sequence[Model]) -> list[str]:
    """Return the notes for `models`, which were fitted on `sample`."""
    notes = []
    if excluded := [sanitise_name(name) for name in sample.directions.excluded]:
        notes.append(
            f"Not scored, since {describe_exclusion(len(sample.layout.fields))}: {format_name_list(excluded, 12)}."
        )
    scorecard = next(filter(None, (model.get_scorecard() for model in models)), None)
    names_with_points = {
        field.name
        for field in (scorecard.fields if scorecard else ())
        if any(row.log_odds for row in field.bins)
    }
    for field_cells, bins in zip(sample.layout.fields, sample.bins, strict=True):
        is_off_scorecard = scorecard is not None and field_cells.field.name not in names_with_points
        notes += _describe_field(field_cells, bins.woe[bins.bin_by_cell], is_off_scorecard)
    grouped_keys = [
        f"fields.{sanitise_name(field_cells.field.name)}.groups"
        for field_cells in sample.layout.fields
        if field_cells.field.groups
    ]
    if grouped_keys and (other_families := [model.family for model in models if model.family != "logit"]):
        notes.append(
            f"{format_name_list(grouped_keys)}: only the points card (logit) keeps the groups;"
            f" {format_name_list(other_families)} may score the levels of a group differently."
        )
    unconstrained_families = [model.family for model in models if not model.directions]
    if unconstrained_families and any(
        field_cells.is_constrained and field_cells.field.monotone for field_cells in sample.layout.fields
    ):
        notes.append(
            f"The spec's monotone keys bind only logit and boost, not {format_name_list(unconstrained_families)}."
        )
    return notes


def describe_skipped_terms(steps: Sequence[SelectionStep]) -> list[str]:
    """Return a note on the terms that the selection `steps` left out in favour of a forced field."""
    last_actions = {step["term"]: step["action"] for step in steps}
    names = [
        sanitise_name(name) for name, action in last_actions.items() if action == "skip for a forced term"
    ]
    note = f"Not on the card, since each would reverse the sign of a forced field: {format_name_list(names, 12)}."
    return [note] if names else []


def _describe_field(field_cells: FieldCells, woe_by_cell: FloatArray, is_off_scorecard: bool) -> list[str]:
    field, direction = field_cells.field, field_cells.direction
    key, notes = f"fields.{sanitise_name(field.name)}", []
    if direction is not None and field_cells.is_constrained:
        is_flat = np.ptp(woe_by_cell[field_cells.is_ordered]) == 0 and field_cells.is_ordered.sum() > 1
        is_tied = np.diff(woe_by_cell[: len(field_cells.cuts) + 1]) == 0
        pooled_edges = field_cells.cuts[np.isin(field_cells.cuts, field.edges or ()) & is_tied]
        if len(pooled_edges):
            edge_list = format_name_list([format_number(edge) for edge in pooled_edges])
            notes.append(
                f"{key}.edges: the card gives the same points on both sides of"
                f" {edge_list}, where the bad rate runs against the"
                f' direction ({direction.shape}, from the {direction.source}). monotone = "none" lets them differ.'
            )
        if direction.source != "data" and is_flat:
            subject = f"{key}.monotone" if direction.source == "spec" else sanitise_name(field.name)
            return [
                *notes,
                f"{subject}: the {direction.source} says that risk is {direction.shape}, but the bad rate is not,"
                " so its value earns no points on the card.",
            ]
    if field_cells.is_age and (field.groups or field.edges is not None):
        notes.append(
            f"{key}.{'groups' if field.groups else 'edges'}: ages of {ELDERLY_AGE} and over get the best points"
            " of any age, so the card may split a bin there."
        )
    configured_keys = [
        name for name in ("edges", "groups", "monotone") if getattr(field, name) not in (None, (), "none")
    ]
    if is_off_scorecard and field.force:
        notes.append(
            f"{key}.force: the field is on the card with no points, since its bins have the same risk or its"
            " coefficient has the wrong sign."
        )
    elif is_off_scorecard and configured_keys:
        notes.append(
            f"{key}.{configured_keys[0]}: the field is not on the points card, since selection found that it adds too"
            " little to the other fields. Set force = true to keep it."
        )
    return notes

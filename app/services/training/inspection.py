"""Describing how training would interpret a file, for `inspect` and the console's preview."""

from dataclasses import dataclass

from app.errors import InvalidInput
from app.features.directions import describe_exclusion
from app.intake.datasets.loan_dataset import LoanDataset
from app.intake.datasets.schemas import InspectionSummary
from app.reports.directions import SOURCE_NAMES, describe_direction
from app.schema.directions import FieldDirections, serialize_directions
from app.training.options import TrainOptions
from app.training.single_model import resolve_directions
from app.training.splits import check_sample_size


@dataclass(frozen=True)
class Inspection:
    summary: InspectionSummary
    direction_notes: dict[str, str]  # by field name


def inspect_loans(loans: LoanDataset) -> Inspection:
    """Summarise `loans`, with the directions that a run with the default seed would give their fields."""
    schema = loans.dataset.schema
    try:
        check_sample_size(loans.dataset)
    except InvalidInput:  # too few loans to train on, which is not an error here
        resolved = FieldDirections((), ())
    else:
        resolved = resolve_directions(
            loans.dataset, TrainOptions(test_from=loans.spec.test_from, refit=loans.spec.refit)
        )
    fields = {field.name: field for field in schema.fields}
    exclusion_cause = describe_exclusion(len(schema.feature_indices) - len(resolved.excluded))
    notes = dict.fromkeys(resolved.excluded, f"Not scored: {exclusion_cause}.")
    for direction in resolved.directions:
        is_enforced = schema.monotone == "auto" or direction.source == "spec"
        notes[direction.field] = (
            f"Direction from {SOURCE_NAMES[direction.source]}: "
            f"{describe_direction(direction, fields[direction.field])}"
            f"{'' if is_enforced else ' (not enforced, as monotone is none)'}."
        )
    summary: InspectionSummary = {
        **loans.summarise(),
        "directions": serialize_directions(resolved),
        "excluded": list(resolved.excluded),
    }
    return Inspection(summary, notes)

"""Binning one field of an upload from its stored value counts, without parsing the file."""

from dataclasses import dataclass

from app.errors import InvalidInput, NotFound
from app.features.value_counts import FieldBinning
from app.schema.level_groups import match_level_groups
from app.schema.parsing import normalise_name
from app.schema.spec import FieldSpec
from app.services.context import Context
from app.services.training.corrections import UploadChoices
from app.services.training.previews import preview_upload
from app.services.training.stored_counts import find_counts


@dataclass(frozen=True)
class UploadBinning:
    field_names: list[str]  # every field that can be binned
    binning: FieldBinning
    extremes: tuple[float, float]  # an edge must be above the first, and at most the second


def load_binning(context: Context, upload_id: str, choices: UploadChoices, field_name: str) -> UploadBinning:
    """Return the bins of `field_name` under `choices`. The upload is previewed first if its counts are stale."""
    fingerprint = choices.compute_fingerprint(context)
    stored = find_counts(context, upload_id, fingerprint, field_name)
    if stored is None:
        preview_upload(context, upload_id, choices)
        stored = find_counts(context, upload_id, fingerprint, field_name)
    if stored is None:
        raise InvalidInput("The loans cannot be binned until they can be trained on.")
    if stored.counts is None:
        raise NotFound("There is no such scored field.")
    field_specs = {normalise_name(name): spec for name, spec in choices.build_spec(context).fields.items()}
    field, field_spec = stored.counts.cells.field, field_specs.get(normalise_name(field_name), FieldSpec())
    groups = match_level_groups(field_spec.groups or (), field.levels)[0]
    update = {
        "edges": field_spec.edges,
        "groups": groups,
        "force": bool(field_spec.force),
        "monotone": field_spec.monotone,
    }
    binning = stored.counts.fit_binning(field.model_copy(update=update))
    return UploadBinning(stored.field_names, binning, stored.counts.extremes)

"""The fields of an imported points card, as its rows, its spec and any past loans define them."""

import math

import polars as pl

from app.errors import FieldError, InvalidInput
from app.features.cells import ELDERLY_AGE
from app.intake.cards.schemas import CardField, CategoryBins, NumberBins, PointsCard
from app.intake.inference.columns import Column
from app.intake.inference.labels import build_label
from app.intake.inference.protected_attributes import detect_attribute_by_name, detect_attribute_by_values
from app.intake.inference.protected_doubts import find_doubtful_columns
from app.schema.fields import Field, Schema
from app.schema.parsing import MISSING_TOKENS, exclude_from_missing_tokens, normalise_level, normalise_name
from app.schema.spec import FieldSpec, Spec
from app.schema.validation import format_name_list, sanitise_name

NOT_ON_CARD_REASON = "it is not on the card"
_STATED_KEYS = {
    *("label", "required", "percent", "unit", "ordinal", "missing_values", "lowest", "highest"),
    *("if_missing", "reason", "reason_code", "special"),
}


def _build_column(card_field: CardField) -> Column:
    """Return the card's levels or bounds as a column, for the guards that read a column's values."""
    bins = card_field.bins
    if isinstance(bins, CategoryBins):
        return Column(pl.Series(card_field.name, bins.levels, pl.String), "category")
    bounds = pl.Series(card_field.name, [cut.value for cut in bins.cuts] or [0.0])
    return Column(bounds.cast(pl.String), "number", bounds.to_numpy())


def _find_protected_attribute(card_field: CardField, field_spec: FieldSpec) -> str | None:
    if field_spec.protected_as is not None:
        return field_spec.protected_as or None
    attribute = detect_attribute_by_name(card_field.name) or detect_attribute_by_values(
        _build_column(card_field)
    )
    return attribute or ("protected" if field_spec.role == "protected" else None)


def add_card_to_spec(card: PointsCard, spec: Spec) -> Spec:
    """Return `spec` with each of the card's fields as a feature. Raise if one is protected and not allowed."""
    names_by_key = {normalise_name(name): name for name in spec.fields}
    field_specs, errors = dict(spec.fields), []
    for card_field in card.fields:
        name = names_by_key.get(normalise_name(card_field.name), card_field.name)
        field_spec, bins = field_specs.get(name, FieldSpec()), card_field.bins
        attribute = _find_protected_attribute(card_field, field_spec)
        is_requested = field_spec.role == "feature" and not field_spec.leak_check
        if attribute and not (spec.score_protected or is_requested):
            errors.append(FieldError(sanitise_name(name), f"is protected ({attribute})"))
        update: dict[str, object] = {"role": "feature", "why": None, "leak_check": None}
        update |= {
            "protected_as": attribute or field_spec.protected_as,
            "required": bool(field_spec.required),
        }
        if isinstance(bins, NumberBins):
            update |= {"type": "number", "special": tuple(bins.special_points)}
        else:
            update["type"] = "category"
            tokens = exclude_from_missing_tokens(bins.levels)
            if (
                tokens != MISSING_TOKENS and field_spec.missing_values is None
            ):  # it lists a level such as "NA"
                update["missing_values"] = tuple(sorted(tokens))
        field_specs[name] = field_spec.model_copy(update=update)
    if errors:
        raise InvalidInput(
            f"The card scores protected fields: {format_name_list(list(map(str, errors)), 30)}. Delete their rows or, "
            "if you may score them, pass --score-protected. "
            'For a field that is not protected, set protected_as = "" in a spec.',
            code="protected_field",
            errors=errors,
        )
    return spec.model_copy(update={"fields": field_specs})


def _index_field_specs(spec: Spec) -> dict[str, FieldSpec]:
    return {normalise_name(name): field_spec for name, field_spec in spec.fields.items()}


def find_doubtful_fields(card: PointsCard, spec: Spec) -> dict[str, str]:
    """Return why each of the card's fields may be protected, unless `spec` settles it."""
    if spec.protected_checked or spec.score_protected:
        return {}
    field_specs = _index_field_specs(spec)
    columns = [
        _build_column(field)
        for field in card.fields
        if field_specs[normalise_name(field.name)].protected_as is None
    ]
    labels = {
        field.name: field_specs[normalise_name(field.name)].label or build_label(field.name)
        for field in card.fields
    }
    return find_doubtful_columns(columns, labels)


def _apply_card(field: Field, card_field: CardField) -> Field:
    """Return `field` as a feature that knows the card's levels, or the limits of its ranges."""
    update: dict[str, object] = {"role": "feature", "why": None, "blank_value": None}
    bins = card_field.bins
    if isinstance(bins, CategoryBins):
        known_keys = {normalise_level(level, frozenset()) for level in field.levels}
        new_levels = (level for level in bins.levels if normalise_level(level, frozenset()) not in known_keys)
        update["levels"] = (*field.levels, *new_levels)
    else:
        lower_limits = [limit for limit in (field.plausible_min, bins.covered_min) if limit is not None]
        upper_limits = [limit for limit in (field.plausible_max, bins.covered_max) if limit is not None]
        update |= {
            "percent": field.percent or card_field.is_percent,
            "plausible_min": max(lower_limits, default=None),
            "plausible_max": min(upper_limits, default=None),
        }
        update["typical"] = _select_best_value(bins) if field.typical is None else field.typical
    return field.model_copy(update=update)


def _select_best_value(bins: NumberBins) -> float:
    """Return a value in the best range. It is the example, and a reason says "too low" or "too high" against it."""
    index = bins.range_points.index(max(bins.range_points))
    bounds = [cut.value for cut in bins.cuts[max(index - 1, 0) : index + 1]] or [0.0]
    if len(bounds) == 2:
        midpoint = sum(bounds) / 2
        return float(math.floor(midpoint)) if midpoint - 1 > bounds[0] else midpoint
    return bounds[0] + 1 if index else bounds[0] - min(1, abs(bounds[0]) or 1)


def build_stated_schema(card: PointsCard, spec: Spec) -> Schema:
    """Return the schema of a card without past loans. `spec` is a result of `add_card_to_spec`."""
    field_specs = _index_field_specs(spec)
    if spec.derived or len(field_specs) > len(card.fields):
        raise InvalidInput.from_field_errors(
            FieldError(
                "spec", "may have derived fields, or fields that are not on the card, only with --data"
            )
        )
    fields = []
    for card_field in card.fields:
        field_spec = field_specs[normalise_name(card_field.name)]
        attributes = {"label": build_label(card_field.name), "if_missing": "check"}
        attributes |= field_spec.model_dump(include={"type", *_STATED_KEYS}, exclude_none=True)
        field = Field.model_validate(
            {"name": card_field.name, "protected_as": field_spec.protected_as or None, **attributes}
        )
        fields.append(_apply_card(field, card_field))
    return Schema(fields=tuple(fields))


def restrict_schema(card: PointsCard, schema: Schema) -> Schema:
    """Return the `schema` of past loans with only the card's fields as features."""
    card_fields = {normalise_name(field.name): field for field in card.fields}
    fields = []
    for field in schema.fields:
        if card_field := card_fields.get(normalise_name(field.name)):
            field = _apply_card(field, card_field)
        elif field.role == "feature":
            update = (
                {"role": "protected"}
                if field.protected_as
                else {"role": "ignored", "why": NOT_ON_CARD_REASON}
            )
            field = field.model_copy(update=update | {"required": False})
        fields.append(field)
    return Schema(fields=tuple(fields), monotone=schema.monotone)


def list_protected_notes(card: PointsCard, schema: Schema) -> list[str]:
    attributes = {normalise_name(field.name): field.protected_as for field in schema.fields}
    notes = []
    for field in card.fields:
        if attribute := attributes[normalise_name(field.name)]:
            notes.append(f"Protected, and scored as asked: {sanitise_name(field.name)} ({attribute}).")
        if attribute == "age" and isinstance(bins := field.bins, NumberBins):
            first_index = sum(cut.value < ELDERLY_AGE or cut == (ELDERLY_AGE, False) for cut in bins.cuts)
            stop_index = len(bins.range_points) - (bins.covered_max is not None)
            if min(bins.range_points[first_index:stop_index], default=-math.inf) < max(bins.range_points):
                notes.append(
                    f"{sanitise_name(field.name)} gives some applicants of {ELDERLY_AGE} or over fewer points than "
                    "younger ones, which a card trained here never does."
                )
    return notes

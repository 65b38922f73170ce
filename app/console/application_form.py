"""The inputs of a product's application form, derived from its fields."""

from collections.abc import Mapping
from typing import NamedTuple

from app.schema.fields import BooleanField, Field
from app.schema.sent_values import SentValues
from app.scoring.decision_engine import DecisionEngine

_MAX_SELECT_OPTIONS = 40
_MAX_SUGGESTIONS = 1000


class FormInput(NamedTuple):
    field: Field
    affects_decision: bool  # otherwise it is only monitored
    options: list[tuple[str, str]]  # (value, label) pairs of a select; empty for a text input
    suggestions: list[str]
    hint: str


def _format_hint(field: Field) -> str:
    if field.type == "date":
        return "Year-month-day, such as 2027-01-31"
    if field.type != "number" or field.flag or field.seen_min is None:
        return ""
    # No thousands separators: they would encourage ambiguous input such as 1,200.
    unit = "%" if field.percent else f" {field.unit}".rstrip()
    return f"Past loans: {field.seen_min:.12g} to {field.seen_max:.12g}{unit}"


def read_sent_values(engine: DecisionEngine, application: Mapping[str, object]) -> dict[str, object]:
    """Return the value in a logged `application` of each of the form's fields that it has."""
    sent_values = SentValues(application, engine.normaliser.sources)
    names = (reader.field.name for reader in engine.normaliser.sent_readers.values())
    return {name: value for name in names if (value := sent_values.find_value(name)) is not None}


def format_form_value(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value).strip()


def build_form_inputs(engine: DecisionEngine) -> list[FormInput]:
    normaliser = engine.normaliser
    rule_values_by_field = engine.bindings.named_values
    inputs = []
    for column_index, reader in normaliser.sent_readers.items():
        field = reader.field
        levels = []
        if field.type == "category":
            candidate_levels = (*rule_values_by_field.get(field.name, ()), *field.levels[:_MAX_SUGGESTIONS])
            levels_by_value = {reader.read(level): level for level in candidate_levels}
            levels = sorted(levels_by_value.values(), key=str.casefold)
        options = [("1", "Yes (1)"), ("0", "No (0)")] if field.flag else []
        if isinstance(field, BooleanField):
            options = [("1", "Yes"), ("0", "No")]
        if field.levels and len(levels) <= _MAX_SELECT_OPTIONS:
            options, levels = [(level, level) for level in levels], []
        affects_decision = column_index in normaliser.decision_columns
        inputs.append(FormInput(field, affects_decision, options, levels, _format_hint(field)))
    return inputs

"""Checking that a challenger accepts the applications that the champion accepts."""

import math
from collections.abc import Iterator

from app.schema.fields import BooleanField, Field
from app.schema.normaliser import Normaliser
from app.schema.parsing import normalise_name


def _index_validated_fields(normaliser: Normaliser) -> dict[str, Field]:
    fields = (normaliser.fields[column] for column in sorted(normaliser.decision_columns))
    return {normalise_name(field.name): field for field in fields}


def _describe_type(field: Field) -> str:
    return "boolean" if isinstance(field, BooleanField) else field.type


def _get_limits(field: Field) -> tuple[float, float]:
    return (
        -math.inf if field.lowest is None else field.lowest,
        math.inf if field.highest is None else field.highest,
    )


def iter_incompatibilities(champion: Normaliser, challenger: Normaliser) -> Iterator[str]:
    """Describe each way in which `challenger` would refuse or misread an application that `champion` accepts.

    The reverse needs no check, because the champion validates every application.
    """
    if champion.sources != challenger.sources:
        yield "its policy's [sources] differ from the live policy's"
    champion_fields = _index_validated_fields(champion)
    for key, field in _index_validated_fields(challenger).items():
        live_field = champion_fields.get(key)
        if field.required and not (live_field and live_field.required):
            yield (
                f"it requires {field.name}, which callers may leave out today (first declare it under "
                "[inputs] in the live policy, with required = true)"
            )
        if live_field is None:
            continue
        (lowest, highest), (live_lowest, live_highest) = _get_limits(field), _get_limits(live_field)
        if field.derivation and not live_field.derivation:
            yield f"it derives {field.name}, which callers send today"
        elif _describe_type(field) != _describe_type(live_field):
            yield f"it reads {field.name} as a {_describe_type(field)}, not a {_describe_type(live_field)}"
        elif lowest > live_lowest or highest < live_highest:
            yield (
                f"it accepts {field.name} from {lowest:.15g} to {highest:.15g}, and the champion "
                f"from {live_lowest:.15g} to {live_highest:.15g}"
            )

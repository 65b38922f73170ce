"""The fields that monitoring covers, and the labels of their bins."""

from collections.abc import Sequence
from datetime import date
from itertools import pairwise

import numpy as np

from app.features.labels import format_number
from app.schema.arrays import FloatArray
from app.schema.fields import Field, Schema
from app.scoring.baseline import VALUE_BINS
from app.statistics.fairness import is_birth_date


def format_ranges(edges: Sequence[str]) -> list[str]:
    if not edges:
        return ["any value"]
    inner_labels = [f"{low} to under {high}" for low, high in pairwise(edges)]
    return [f"under {edges[0]}", *inner_labels, f"{edges[-1]} or more"]


def build_bin_labels(field: Field, edges: FloatArray) -> list[str]:
    """Return one label for each of the Baseline's bins."""
    cuts = edges[np.isfinite(edges)].tolist()
    if field.whole or field.type == "date":  # an edge may lie between two integers
        cuts = np.ceil(cuts).tolist()
    if field.type == "category":
        labels = list(field.levels[:VALUE_BINS])
        if len(field.levels) > VALUE_BINS:
            labels[-1] = "any other level"
    elif field.type == "date" and not is_birth_date(field):
        days = [date.fromordinal(int(cut)).isoformat() for cut in cuts]
        labels = [f"before {days[0]}", *(f"from {day}" for day in days)] if days else ["any date"]
    else:
        labels = format_ranges([format_number(float(f"{cut:.8g}")) for cut in cuts])
        for index, (low, high) in enumerate(pairwise(cuts), start=1):
            if field.whole or is_birth_date(field):
                labels[index] = f"{low:.0f}" if high - low == 1 else f"{low:.0f} to {high - 1:.0f}"
    return [*labels, *[""] * (VALUE_BINS - len(labels)), "missing", "unseen in training"]


def list_monitored_fields(schema: Schema) -> list[tuple[int, Field]]:
    fields = enumerate(schema.fields)
    return [(field_index, field) for field_index, field in fields if field.role in ("feature", "protected")]

"""Reading model format 1, written by release 0.1.0, so that its models decide exactly as they did."""

from typing import Any

import numpy as np

from app.artifacts.codec import encode_part


def upgrade_format_1(document: dict[str, Any]) -> dict[str, Any]:
    """Return `document` in format 2, with the behaviour that format 1 left implicit written out."""
    model, baseline = document["model"], document["baseline"]
    fields = [_add_released_checks(field) for field in model["schema"]["fields"]]
    added_model_keys = {
        "kind": "model",
        "schema": {"kind": "schema", "fields": fields, "monotone": "none"},
        "caution": model["caution"] and model["caution"] | {"sums_corrections": True},
        "directions": [],
        "worst_case": None,
        "is_safest": None,
    }
    baseline_arrays = {
        key: encode_part(np.array(value, dtype=np.float64))
        for key, value in baseline.items()
        if key != "effective_rows"
    }
    return {
        "model": model | added_model_keys,
        "baseline": baseline | baseline_arrays | {"kind": "baseline", "bad_counts": None},
    }


def _add_released_checks(field: dict[str, Any]) -> dict[str, Any]:
    """Blanks are scored unchecked, and a number is plausible within one range width of the training range."""
    field = field | {"if_missing": "score"}
    seen_min, seen_max = field["seen_min"], field["seen_max"]
    if seen_min is None or seen_max is None:
        return field
    width = seen_max - seen_min
    return field | {"plausible_min": seen_min - width, "plausible_max": seen_max + width}

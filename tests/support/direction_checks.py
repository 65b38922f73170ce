"""A black-box check of a model's directions, by sweeping input values."""

import numpy as np


def find_largest_reversal(model, applicants):
    """Return the largest step in log-odds against a stated direction, over every field and applicant."""
    column_by_name = {field.name: column for column, field in enumerate(model.schema.fields)}
    largest = 0.0
    for direction in model.directions:
        column = column_by_name[direction.field]
        field = model.schema.fields[column]
        if field.type == "category":
            values = np.array(
                field.yes_no_codes or (field.baseline_code, int(field.baseline_code == 0)), float
            )
        else:
            edges = model.grid.edges[np.isfinite(model.grid.edges)]  # of all fields: a superset of this one's
            value_range = np.nanmin(applicants[:, column]), np.nanmax(applicants[:, column])
            inner_edges = np.unique(edges[(edges >= value_range[0]) & (edges <= value_range[1])])
            values = np.setdiff1d([-1e15, *inner_edges[:: len(inner_edges) // 250 + 1], 1e15], field.special)
            values = values if direction.turn is None else np.union1d(values, [direction.turn])
        swept = np.repeat(applicants, len(values), axis=0)
        swept[:, column] = np.tile(values, len(applicants))
        steps = np.diff(model.predict_log_odds(swept).reshape(len(applicants), -1), axis=1)
        signs = np.full(len(values) - 1, 1 if direction.shape in ("increasing", "peak") else -1)
        if direction.turn is not None:
            signs[values[:-1] >= direction.turn] *= -1
        largest = max(largest, float((-steps * signs).max()))
    return largest

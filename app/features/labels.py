"""Labels of cells and bins, for scorecards and reports."""

import numpy as np

from app.features.cells import FieldCells
from app.schema.arrays import FloatArray, IntArray

MISSING_LABEL = "missing"
UNSEEN_LABEL = "any other value"
RARE_LEVELS_LABEL = "rare levels"


def format_number(number: float) -> str:
    return np.format_float_positional(number, trim="-")


def format_bin_label(field_cells: FieldCells, cell_indices: IntArray) -> str:
    """Return the label of the bin made of `cell_indices`, which are relative to the field's first cell."""
    first, last = int(cell_indices[0]), int(cell_indices[-1])
    if first == field_cells.missing_index:
        return MISSING_LABEL
    if field_cells.is_category:
        return (
            UNSEEN_LABEL
            if first == field_cells.unseen_index
            else ", ".join(get_level_names(field_cells, cell_indices)) or RARE_LEVELS_LABEL
        )
    if first >= field_cells.ordinary_count:
        return f"special {format_number(field_cells.field.special[first - field_cells.ordinary_count])}"
    low = format_number(field_cells.cuts[first - 1]) if first else "-inf"
    high = format_number(field_cells.cuts[last]) if last < len(field_cells.cuts) else "inf"
    return f"{'[' if first else '('}{low}, {high})"


def format_typical_value(field_cells: FieldCells, loan_counts: FloatArray) -> str:
    """Format the median value, or the modal level, special code or missing value. `loan_counts` is (cells,)."""
    cumulative_counts = np.cumsum(loan_counts[: field_cells.ordinary_count])
    if not field_cells.is_category and cumulative_counts[-1] >= loan_counts.max():
        median = field_cells.centres[cumulative_counts.searchsorted(cumulative_counts[-1] / 2)]
        return format_number(float(f"{median:.4g}"))
    modal_index = loan_counts.argmax()
    return (
        "a rare level"
        if field_cells.is_category and modal_index == field_cells.rare_index
        else format_bin_label(field_cells, np.array([modal_index]))
    )


def get_level_names(field_cells: FieldCells, cell_indices: IntArray) -> list[str]:
    if cell_indices[0] == field_cells.rare_index:
        codes = np.setdiff1d(np.arange(len(field_cells.field.levels)), field_cells.levels)
    else:
        codes = field_cells.levels[cell_indices]
    return [field_cells.field.levels[code] for code in codes]

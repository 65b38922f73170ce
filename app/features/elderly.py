"""Find the cells of an age field to which the rule for applicants of 62 and over applies."""

import re

import numpy as np

from app.features.cells import ELDERLY_AGE, FieldCells
from app.features.labels import get_level_names
from app.schema.arrays import BoolArray

_OPEN_ENDED_BAND_PATTERN = re.compile(r"[+>≥]|over|above|older|plus|more", re.IGNORECASE)


def find_elderly_cells(field_cells: FieldCells) -> BoolArray:
    """Return (cells,): whether each cell of an age field can contain an age of ELDERLY_AGE or over."""
    is_elderly = np.zeros(field_cells.missing_index + 1, np.bool_)
    if field_cells.is_category:
        for cell in range(field_cells.rare_index + 1):
            is_elderly[cell] = any(map(_includes_elderly_age, get_level_names(field_cells, np.array([cell]))))
    else:
        is_elderly[: field_cells.ordinary_count] = np.append(field_cells.cuts, np.inf) > ELDERLY_AGE
    return is_elderly


def _includes_elderly_age(band: str) -> bool:
    ages = [int(age) for age in re.findall(r"\d{1,3}", band)]
    return bool(ages) and (
        max(ages) >= ELDERLY_AGE or (len(ages) == 1 and bool(_OPEN_ENDED_BAND_PATTERN.search(band)))
    )

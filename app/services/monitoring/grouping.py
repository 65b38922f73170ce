"""Grouping loans by a small integer key, or by month of decision."""

from datetime import date

import numpy as np

from app.schema.arrays import IntArray

_UNIX_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()


def group_indices(keys: IntArray) -> list[tuple[int, IntArray]]:
    """Return each distinct key, ascending, with its indices. Keys must fit in 16 bits."""
    order = np.argsort(keys.astype(np.uint16), kind="stable")  # a radix sort
    groups = np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
    return [(int(keys[rows[0]]), rows) for rows in groups if len(rows)]


def group_by_month(days: IntArray) -> list[tuple[str, IntArray]]:
    """Group the ordinal `days` by month, named YYYY-MM."""
    months = (days - _UNIX_EPOCH_ORDINAL).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
    return [(str(np.datetime64(month, "M")), rows) for month, rows in group_indices(months)]

"""The range of a scored number outside which an application is not approved automatically."""

import numpy as np

from app.anonymity import anonymise_quantiles, anonymise_range
from app.schema.arrays import FloatArray
from app.schema.fields import Field

_TAIL_SHARE = 0.05
_MIN_TAIL_COUNT = 20
_MIN_MARGIN_SHARE = 0.1  # of the range; applies where the tail is one repeated value, such as a product limit


def compute_plausible_range(field: Field, sorted_amounts: FloatArray) -> tuple[float, float]:
    """Extend each training extreme by the spread of its tail, and by at most the width of the range.

    `sorted_amounts` is non-empty and excludes special codes. `field.lowest` and `field.highest` only widen.
    """
    count = len(sorted_amounts)
    minimum, maximum = anonymise_range(sorted_amounts)
    if field.blank_value is not None:
        minimum = min(minimum, field.blank_value)
    width = maximum - minimum
    if field.flag:
        low, high = minimum, maximum
    else:
        tail_count = min(max(int(count * _TAIL_SHARE), _MIN_TAIL_COUNT), count // 2)
        tail_indices = np.array([tail_count, count - 1 - tail_count])
        low_tail, high_tail = anonymise_quantiles(tail_indices, sorted_amounts).tolist()
        min_margin = _MIN_MARGIN_SHARE * width
        low = minimum - max(low_tail - minimum, min_margin)
        high = maximum + max(maximum - high_tail, min_margin)
    if minimum >= 0:
        low = max(low, 0.0)
    if field.lowest is not None:
        low = min(low, field.lowest)
    if field.highest is not None:
        high = max(high, field.highest)
    return max(low, minimum - width), min(high, maximum + width)

"""The number of scored fields, and so the cost of fitting, does not grow with the number of columns."""

import numpy as np
import pytest

from app.features.directions import MAX_SCORED_FIELDS
from app.training.single_model import resolve_directions
from tests.support.datasets import draw_outcomes, make_dataset, make_number_field


@pytest.mark.parametrize("monotone", ["auto", "none"])
def test_wide_file_scores_the_strongest_and_the_specified_fields(monotone):
    random, extra_count = np.random.default_rng(0), 60
    risk = random.normal(size=500)
    columns = [
        (make_number_field(f"x{index}"), risk + random.normal(size=500))
        for index in range(MAX_SCORED_FIELDS + extra_count - 1)
    ]
    columns.append((make_number_field("strongest"), risk))
    columns.append((make_number_field("specified", monotone="increasing"), random.normal(size=500)))
    excluded = resolve_directions(
        make_dataset(columns, draw_outcomes(2 * risk, random), monotone=monotone)
    ).excluded
    assert len(excluded) in (extra_count, extra_count + 1)  # "specified" may also be selected by chance
    assert not {"strongest", "specified"} & set(excluded)

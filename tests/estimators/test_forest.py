"""The forest's shortcut for runs of similar rows gives the risks of rows that are scored one at a time."""

import numpy as np
import pytest

from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.forest import ALL_LEAVES_MASK, MAX_LEAVES, ForestScorer

FIELD_COUNT, CELLS_PER_FIELD, TREE_COUNT = 12, 6, 400
LEFT_MASKS = (0x00FF, 0x0F0F, 0x3333, 0x5555)  # the leaves to the left of each level's split


def build_random_forest(generator):
    masks = np.full((FIELD_COUNT, CELLS_PER_FIELD, TREE_COUNT), ALL_LEAVES_MASK, np.uint16)
    for tree in range(TREE_COUNT):
        for left_mask in LEFT_MASKS:
            field, threshold = generator.integers(FIELD_COUNT), generator.integers(1, CELLS_PER_FIELD)
            masks[field, :threshold, tree] &= left_mask
            masks[field, threshold:, tree] &= left_mask ^ ALL_LEAVES_MASK
    additive = AdditiveScorer(generator.normal(size=FIELD_COUNT * CELLS_PER_FIELD), 0.3)
    return ForestScorer(
        masks.reshape(-1, TREE_COUNT), generator.normal(size=(TREE_COUNT, MAX_LEAVES)), additive
    )


@pytest.mark.parametrize("varying_field_count", [0, 1, 4, FIELD_COUNT])
def test_risk_of_variants_equals_risk_of_single_rows(varying_field_count):
    generator = np.random.default_rng(varying_field_count)
    forest = build_random_forest(generator)
    cells = generator.integers(CELLS_PER_FIELD, size=(6, FIELD_COUNT)).repeat([1, 250, 3, 90, 1, 40], axis=0)
    fields = generator.permutation(FIELD_COUNT)[:varying_field_count]
    cells[:, fields] = generator.integers(CELLS_PER_FIELD, size=(len(cells), varying_field_count))
    cells += CELLS_PER_FIELD * np.arange(FIELD_COUNT)
    expected = [forest.compute_raw_risk(row[None])[0] for row in cells]
    assert forest.compute_raw_risk(cells).tolist() == expected

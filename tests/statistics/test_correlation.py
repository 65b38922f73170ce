import numpy as np
import pytest
from scipy.stats import spearmanr

from app.schema.dataset import Dataset
from app.schema.fields import Field, Schema
from app.statistics.correlation import compute_field_correlations


def test_correlations_of_numbers_levels_and_constants():
    random = np.random.default_rng(0)
    first = random.normal(size=2000)
    second = (random.normal(size=2000) - first).round()
    level = np.array([1.0, 2, 0])[np.digitize(first, [-0.5, 0.5])]
    fields = [Field(name=name, type="number") for name in "abc"] + [Field(name="d", type="category")]
    values = np.column_stack([first, second, np.ones(2000), level])
    loans = Dataset(Schema(fields=tuple(fields)), values, first > random.normal(size=2000), np.ones(2000))
    correlations = compute_field_correlations(loans, range(4))[0]
    assert correlations[:3] == pytest.approx([1, spearmanr(first, second).statistic, 0], abs=1e-6)
    assert correlations[3] > 0.9

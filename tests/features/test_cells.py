import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from app.anonymity import find_shortest_decimals
from app.features.cells import CellLayout
from app.features.encodings import encode_dense_inputs, encode_woe
from app.features.labels import format_number
from app.features.sample import TrainingSample
from app.statistics.ranking import compute_auc
from app.training.fitting import bin_loans
from tests.support.datasets import make_category_field, make_dataset, make_mixed_dataset, make_number_field

FINITE_FLOATS = st.floats(-1e18, 1e18)


def build_sample(dataset):
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    return TrainingSample.from_loans(layout, bin_loans(layout, dataset, 0), 0)


@given(FINITE_FLOATS, FINITE_FLOATS)
def test_edge_separates_neighbours_and_round_trips(first, second):
    low, high = sorted((first, second))
    if low < high:
        (edge,) = find_shortest_decimals(np.array([low]), np.array([high]))
        assert low < edge <= high
        assert float(format_number(edge)) == edge


def test_edges_use_fewest_digits():
    edges = find_shortest_decimals(np.array([0.0100905, 0, 12, -3.7]), np.array([0.0129155, 1, 24, 2]))
    assert [format_number(edge) for edge in edges] == ["0.012", "1", "20", "0"]


@given(st.lists(st.one_of(FINITE_FLOATS, st.sampled_from([0.0, -9.0, np.nan])), min_size=1, max_size=60))
def test_locate_cells_is_independent_of_batch_size(column):
    dataset = make_dataset([(make_number_field(special=(-9.0, 0.0)), column)], [True] * len(column))
    layout = CellLayout.from_values(dataset.schema, dataset.values)
    cells = layout.grid.locate_cells(dataset.values)[:, 0]
    assert (layout.grid.locate_cells(np.tile(dataset.values, (200, 1)))[: len(cells), 0] == cells).all()
    values, field_cells = dataset.values[:, 0], layout.fields[0]
    is_ordinary = ~np.isnan(values) & ~np.isin(values, (-9, 0))
    assert (cells[is_ordinary] == np.unique(values[is_ordinary], return_inverse=True)[1]).all()
    assert (cells[values == -9] == field_cells.ordinary_count).all()
    assert (cells[values == 0] == field_cells.ordinary_count + 1).all()
    assert (cells[np.isnan(values)] == field_cells.missing_index).all()


def test_high_cardinality_encoding_has_no_target_leakage():
    rng = np.random.default_rng(0)
    codes, bad = rng.integers(300, size=3000), rng.random(3000) < 0.3
    sample = build_sample(make_dataset([(make_category_field("x", map(str, range(300))), codes)], bad))
    for encoding in (sample.woe, encode_woe(sample)):
        assert compute_auc(bad, -encoding.table[sample.loans.cells[:, 0]]) > 0.65
        assert abs(compute_auc(bad, -encoding.encode(sample.loans)[:, 0]) - 0.5) < 0.04


def test_minmax_and_unit_scalings_are_linear():
    values = np.tile([10, 20, 50], 20)
    sample = build_sample(make_dataset([(make_number_field(), values)], np.arange(60) % 2))
    assert encode_dense_inputs(sample, "minmax").encode(sample.loans)[:3].ravel().tolist() == [-1, -0.5, 1]
    assert encode_dense_inputs(sample, "unit").encode(sample.loans)[:3].ravel().tolist() == [0, 0.25, 1]


def test_subsample_preserves_bad_rate():
    loans = build_sample(make_mixed_dataset()).loans
    subsample = loans.subsample(300, seed=0)
    assert (len(subsample), subsample.bad.sum()) == (300, 150)
    assert np.isclose(np.average(subsample.bad, weights=subsample.weight), loans.bad.mean())

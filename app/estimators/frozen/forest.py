"""Boosted trees, scored with bit masks instead of tree traversal.

Each cell stores, for each tree, a mask of the leaves that it can reach. The AND of the masks of an
application's cells has one bit set: its leaf. The AND without one field gives the leaves that other
values of that field could reach.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.estimators.frozen.additive import AdditiveScorer
from app.estimators.frozen.scorer import Contrast, apply_in_chunks, compute_chunk_size, multiply_rowwise
from app.features.grid import Grid
from app.schema.arrays import FloatArray, IntArray

MAX_LEAVES = 16
ALL_LEAVES_MASK = 0xFFFF
_MIN_RUN_SEARCH_ROWS = 64  # in fewer rows, finding the runs costs more than it saves
_MIN_MEAN_RUN_LENGTH = 8
LeafMasks = NDArray[np.uint16]


class _Runs(NamedTuple):
    """Consecutive rows that differ in few fields, as in the searches for an offer and for a worst case."""

    run_indices: IntArray  # (rows,)
    stable_cells: IntArray  # (runs, fields that are constant within each run)
    varying_cells: IntArray  # (rows, other fields)


def _find_runs(cells: IntArray) -> _Runs | None:
    """Return None unless most fields of `cells` rarely change from one row to the next."""
    if len(cells) < _MIN_RUN_SEARCH_ROWS:
        return None
    cells_by_field = np.ascontiguousarray(cells.T)
    is_changed = cells_by_field[:, 1:] != cells_by_field[:, :-1]
    is_stable = is_changed.sum(axis=1) * _MIN_MEAN_RUN_LENGTH < len(cells)
    if 2 * np.count_nonzero(is_stable) <= len(is_stable):
        return None
    is_run_start = np.append(True, is_changed[is_stable].any(axis=0))
    return _Runs(is_run_start.cumsum() - 1, cells[is_run_start][:, is_stable], cells_by_field[~is_stable].T)


@dataclass(frozen=True)
class ForestScorer:
    leaf_masks: LeafMasks  # (cells, trees)
    leaf_values: FloatArray  # (trees, MAX_LEAVES)
    additive: AdditiveScorer  # the logit that the trees are blended with

    @property
    def width(self) -> int:
        return 1  # the arrays that have a column for each tree are chunked in this class

    def compute_raw_risk(self, cells: IntArray) -> FloatArray:
        raw_risk, start = self.additive.compute_raw_risk(cells), 0
        for masks in self._iterate_reached_masks(cells):
            raw_risk[start : start + len(masks)] += self._get_leaf_values(masks).sum(axis=1)
            start += len(masks)
        return raw_risk

    def _iterate_reached_masks(self, cells: IntArray) -> Iterator[LeafMasks]:
        """Yield (applications, trees) for each chunk of `cells`, reading each run's stable fields once."""
        runs = _find_runs(cells)
        varying_cells = cells if runs is None else runs.varying_cells
        chunk_size = compute_chunk_size(len(self.leaf_values), varying_cells)
        for start in range(0, len(cells), chunk_size):
            rows = slice(start, start + chunk_size)
            masks = self._intersect_masks(varying_cells[rows])
            if runs is not None:
                run_indices = runs.run_indices[rows]
                run_masks = self._intersect_masks(runs.stable_cells[run_indices[0] : run_indices[-1] + 1])
                masks &= run_masks.take(run_indices - run_indices[0], axis=0)
            yield masks

    def build_contrast(self, grid: Grid, shares: FloatArray) -> Contrast:
        field_count = len(grid.columns)
        is_split_on = np.bitwise_and.reduceat(self.leaf_masks, grid.starts[:-1], axis=0) != ALL_LEAVES_MASK
        is_split_on[:, 0] = True  # so that no field's sum is empty
        # For each field and each tree that splits on it: the mean value over the reference, by the
        # low and the high byte of the leaves that the other fields can reach.
        bits_by_byte = _unpack_bits(np.arange(256, dtype=np.uint8)[:, None]).T.astype(np.float32)
        weighted_values = []
        for field_index, tree_mask in enumerate(is_split_on):
            cell_slice = grid.get_field_slice(field_index)
            leaf_bits = _unpack_bits(np.ascontiguousarray(self.leaf_masks[cell_slice][:, tree_mask]))
            leaf_shares = np.einsum("c,cl->l", shares[cell_slice], leaf_bits).reshape(-1, MAX_LEAVES)
            weighted_values.append(leaf_shares * self.leaf_values[tree_mask])
        mean_by_byte = (
            np.concatenate(weighted_values).astype(np.float32).reshape(-1, 8) @ bits_by_byte
        ).T.copy()  # (256, bytes): few byte values are frequent, so their rows stay in the CPU cache
        pair_indices, byte_count = np.flatnonzero(is_split_on), mean_by_byte.shape[1]
        byte_offsets = np.arange(byte_count, dtype=np.int32)
        field_starts = 2 * (np.cumsum(is_split_on.sum(axis=1)) - is_split_on.sum(axis=1))
        field_indicators = is_split_on.T.astype(np.float64)
        additive_contrast = self.additive.build_contrast(grid, shares)
        scan_orders = np.column_stack([np.arange(field_count), np.arange(field_count)[::-1]])

        def compute_contrast(cells: IntArray) -> FloatArray:
            # Prefix and suffix ANDs of the fields' masks, computed in the same pass.
            scans = np.empty((field_count + 1, 2, len(cells), len(self.leaf_values)), np.uint16)
            scans[0] = ALL_LEAVES_MASK
            self.leaf_masks.take(cells.T[scan_orders], axis=0, out=scans[1:], mode="wrap")
            for previous, current in pairwise(scans):
                current &= previous
            other_field_masks = np.empty((len(cells), field_count, len(self.leaf_values)), np.uint16)
            np.bitwise_and(scans[:-1, 0], scans[-2::-1, 1], out=other_field_masks.transpose(1, 0, 2))
            pair_masks = other_field_masks.reshape(len(cells), is_split_on.size).take(
                pair_indices, axis=1, mode="wrap"
            )
            table_indices = pair_masks.view(np.uint8).astype(np.int32)
            table_indices *= byte_count
            table_indices += byte_offsets
            reference_mean = np.add.reduceat(
                mean_by_byte.take(table_indices, mode="wrap"), field_starts, axis=1
            )
            contributions: FloatArray = (
                multiply_rowwise(self._get_leaf_values(scans[-1, 0]), field_indicators)
                - reference_mean
                + additive_contrast(cells)
            )
            return contributions

        return lambda cells: apply_in_chunks(
            compute_contrast, cells, compute_chunk_size(len(self.leaf_values), cells)
        )

    def _intersect_masks(self, cells: IntArray) -> LeafMasks:
        """Return (applications, trees): the leaves that all of each row's `cells` can reach."""
        masks: LeafMasks = np.bitwise_and.reduce(self.leaf_masks.take(cells.T, axis=0), axis=0)
        return masks

    def _get_leaf_values(self, reached_masks: LeafMasks) -> FloatArray:
        """Map single-bit `reached_masks` (applications, trees) to leaf values of the same shape."""
        leaf_indices: IntArray = np.bitwise_count(reached_masks - 1) + self._leaf_offsets
        return self.leaf_values.take(leaf_indices, mode="wrap")

    @cached_property
    def _leaf_offsets(self) -> IntArray:
        return np.arange(
            0, self.leaf_values.size, MAX_LEAVES, dtype=np.min_scalar_type(self.leaf_values.size)
        )


def _unpack_bits(masks: IntArray) -> NDArray[np.uint8]:
    return np.unpackbits(masks.view(np.uint8), axis=1, bitorder="little")

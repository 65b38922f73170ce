"""Searching for the values of unknown fields that are worst for an application."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from app.schema.arrays import BoolArray, FloatArray, IntArray

# Per application; these bound the cost of one decision.
MAX_COMBINATIONS = 64
MAX_CORRECTED_COMBINATIONS = 8  # beside a rare value, whose correction costs each combination a contrast


@dataclass(frozen=True)
class WorstCaseCandidates:
    """For each scored field, the cells among which any application's worst one lies.

    A field's cells are listed riskiest first for a typical applicant. Where the missing cell is a
    candidate beside others, it is last.
    """

    cells: IntArray  # concatenated in field order
    starts: IntArray  # (fields + 1,) each field's first index in `cells`
    # The special codes with too few training loans to be evidence, which are checked like blanks.
    rare_codes: FloatArray  # (codes,)
    rare_code_fields: IntArray  # (codes,) the field index of each

    @cached_property
    def counts(self) -> IntArray:
        """(fields,)"""
        return np.diff(self.starts)

    def count_unseen_candidates(self, is_unseen: BoolArray) -> IntArray:
        """Return the `counts` for `find_worst_cells`: an unseen level may be any candidate but the missing cell."""
        return is_unseen * (self.counts - 1)

    def find_worst_cells(
        self, cells: IntArray, counts: IntArray, compute_risk: Callable[[IntArray], FloatArray]
    ) -> IntArray:
        """Return each application's riskiest combination of candidates, in the shape of `cells`.

        `counts` is (applications, fields): how many of the field's candidates to try, or 0 to keep the
        cell. The caller limits them with `exceeds_search_limit`. The combinations depend on `counts` alone,
        so their maximum keeps the direction of every other field.
        """
        combinations, sizes = self._list_combinations(cells, counts)
        if len(combinations) == len(cells):
            return combinations
        row_indices = np.arange(len(cells)).repeat(sizes)
        order = np.lexsort((-compute_risk(combinations), row_indices))
        riskiest: IntArray = combinations[order[sizes.cumsum() - sizes]]
        return riskiest

    def compute_worst_risk(
        self, cells: IntArray, counts: IntArray, compute_risk: Callable[[IntArray], FloatArray]
    ) -> FloatArray:
        """Return the risk of each row of `find_worst_cells`, without scoring it a second time."""
        combinations, sizes = self._list_combinations(cells, counts)
        return np.maximum.reduceat(compute_risk(combinations), sizes.cumsum() - sizes)

    def _list_combinations(self, cells: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
        """Return the combinations of every row, concatenated, and the number of them for each row."""
        is_searched = counts > 1
        if not is_searched.any():
            return np.where(counts, self._first_cells, cells), np.ones(len(cells), np.intp)
        tables = list(map(_enumerate_indices, map(tuple, (counts * is_searched).tolist())))
        sizes = np.array(list(map(len, tables)))
        candidates = self.cells.take(self.starts[:-1] + np.concatenate(tables))
        return np.where(counts.repeat(sizes, axis=0), candidates, cells.repeat(sizes, axis=0)), sizes

    @cached_property
    def _first_cells(self) -> IntArray:
        return self.cells[self.starts[:-1]]


@lru_cache(maxsize=512)
def _enumerate_indices(counts: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return (combinations, fields): each field's candidate index, the first field varying fastest."""
    radices = np.maximum(counts, 1)
    strides = radices.cumprod()
    indices: IntArray = np.arange(strides[-1])[:, None] // (strides // radices) % radices
    return indices.astype(np.uint8)


def exceeds_search_limit(counts: IntArray, is_corrected: BoolArray) -> BoolArray:
    """Return (applications,) whether `counts` (applications, fields) give too many combinations.

    `is_corrected` (applications,) says whether every combination needs the corrections for rare values.
    """
    limits = np.where(is_corrected, MAX_CORRECTED_COMBINATIONS, MAX_COMBINATIONS)
    # Summing logarithms cannot overflow.
    exceeds: BoolArray = np.log(np.maximum(counts, 1)).sum(axis=1) > np.log(limits + 0.5)
    return exceeds

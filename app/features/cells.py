"""Discretise each field into cells, without using outcomes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from app.anonymity import (
    MIN_SHARED_LOANS,
    RARE_LEVEL_CODE,
    anonymise_edges,
    anonymise_range,
    find_shortest_decimals,
)
from app.features.grid import Grid
from app.schema.arrays import BoolArray, FloatArray, IntArray
from app.schema.directions import Direction
from app.schema.fields import Field, Schema

MAX_RANGES, MIN_RANGES = 200, 40
TOTAL_RANGE_BUDGET = 8000  # over all fields; bounds the size of a model with many fields
MAX_LEVELS = 2000
HIGH_CARDINALITY_THRESHOLD = 20
ELDERLY_AGE = 62
MAX_AGE = 120
CHUNK_ROWS = 8192


@dataclass(frozen=True)
class FieldCells:
    """One field's cells: the ordinary cells, then the extra cells, of which the last is for missing values.

    Numeric field: the ordinary cells are ranges, and the extra cells are special codes.
    Category: the ordinary cells are levels, and the extra cells are the pooled rare levels and unseen levels.
    """

    field: Field
    cuts: FloatArray  # (ranges - 1,) the boundaries between ranges
    centres: (
        FloatArray  # (ranges,) the mean of each range, or its lower bound if the mean would be a rare value
    )
    levels: IntArray  # (levels,) the codes of the levels that are not pooled
    direction: Direction | None = None  # the direction of the bins; set per training sample
    is_constrained: bool = False  # whether `logit` and `boost` must keep `direction`

    @property
    def is_category(self) -> bool:
        return self.field.type == "category"

    @property
    def is_high_cardinality(self) -> bool:
        return self.is_category and self.field.level_count > HIGH_CARDINALITY_THRESHOLD

    @property
    def is_age(self) -> bool:
        """Whether the field is an age in years or in bands. A birth year or a day count is not compared with 62."""
        in_years = self.is_category or 0 < np.median(self.centres) < MAX_AGE
        return self.field.protected_as == "age" and bool(in_years)

    @property
    def ordinary_count(self) -> int:
        return len(self.levels) if self.is_category else len(self.cuts) + 1

    @property
    def is_ordered(self) -> BoolArray:
        """(cells,) whether a direction constraint applies to each cell."""
        runs = self.compute_risk_orders(self.direction) if self.direction and self.is_constrained else []
        return np.isin(np.arange(self.missing_index + 1), [index for run in runs for index in run.tolist()])

    @property
    def blank_index(self) -> int:
        """The index of the cell in which a missing value is scored."""
        value = self.field.blank_value
        if value is None:
            return self.missing_index
        return int(value) if self.is_category else int(self.cuts.searchsorted(value, "right"))

    def apply_manual_bins(self, field: Field, lowest: float, highest: float) -> FieldCells:
        """Return these cells for `field`, with a cut at each of its `edges` and a cell for each level in its `groups`.

        `lowest` and `highest` are the extremes of a number. `centres` is not updated.
        """
        grouped_codes = np.array([code for codes in field.group_codes for code in codes], np.intp)
        edges = _select_inner_cuts(field.edges or (), lowest, highest)
        return replace(
            self,
            field=field,
            cuts=np.union1d(self.cuts, edges),
            levels=np.union1d(self.levels, grouped_codes),
        )

    def compute_risk_orders(self, direction: Direction) -> list[IntArray]:
        """Return the runs of `direction`: sequences of cell indices along which risk must not decrease.

        A peak or valley gives two runs, which share the turning cell. A category whose direction comes from
        its name gives one run from the baseline level ("no") to each other level.
        """
        indices: IntArray = (
            np.array(self.field.yes_no_codes or (), np.intp)
            if self.is_category
            else np.arange(self.ordinary_count)
        )
        if self.is_category and direction.source == "name":
            baseline = self.field.baseline_code
            return [np.array([baseline, code]) for code in range(self.ordinary_count) if code != baseline]
        if direction.turn is None:
            return [indices if direction.shape == "increasing" else indices[::-1]]
        turn_index = int(self.cuts.searchsorted(direction.turn, "right"))
        towards_turn = [indices[: turn_index + 1], indices[turn_index:][::-1]]
        return towards_turn if direction.shape == "peak" else [run[::-1] for run in towards_turn]

    @property
    def rare_index(self) -> int:
        return self.ordinary_count

    @property
    def unseen_index(self) -> int:
        return self.ordinary_count + 1

    @property
    def missing_index(self) -> int:
        return self.ordinary_count + (2 if self.is_category else len(self.field.special))

    def compute_edges(self) -> tuple[FloatArray, IntArray]:
        """Return ascending edges (edges,) from -inf to inf, and the index (edges,) of the cell above each."""
        if self.is_category:
            cell_above = np.full(len(self.field.levels), self.rare_index)
            cell_above[self.levels] = np.arange(self.ordinary_count)
            edges = np.r_[-np.inf, RARE_LEVEL_CODE + 1, np.arange(len(cell_above) + 1), np.inf]
            return edges, np.r_[
                self.rare_index, self.unseen_index, cell_above, self.unseen_index, self.blank_index
            ]
        special_codes = np.array(self.field.special, np.float64)
        edges = np.unique(
            np.r_[-np.inf, self.cuts, special_codes, np.nextafter(special_codes, np.inf), np.inf]
        )
        cell_above = self.cuts.searchsorted(edges, "right")
        cell_above[edges.searchsorted(special_codes)] = self.ordinary_count + np.arange(len(special_codes))
        cell_above[-1] = self.blank_index
        return edges, cell_above


@dataclass(frozen=True)
class CellLayout:
    """The cells of a set of fields, and the `Grid` that numbers them consecutively."""

    schema: Schema
    fields: tuple[FieldCells, ...]
    grid: Grid
    loan_count: int  # in the whole dataset, not in one fold

    @classmethod
    def from_values(cls, schema: Schema, values: FloatArray) -> CellLayout:
        """Discretise every feature of `schema`. `values` is (loans, schema columns)."""
        max_ranges = int(np.clip(TOTAL_RANGE_BUDGET / len(schema.feature_indices), MIN_RANGES, MAX_RANGES))
        fields = tuple(
            _discretize_field(schema.fields[column], values[:, column], max_ranges)
            for column in schema.feature_indices
        )
        return cls.from_fields(schema, fields, len(values))

    @classmethod
    def from_fields(cls, schema: Schema, fields: Sequence[FieldCells], loan_count: int) -> CellLayout:
        column_by_name = {field.name: column for column, field in enumerate(schema.fields)}
        edges, cell_above = zip(*(field_cells.compute_edges() for field_cells in fields), strict=True)
        starts = _compute_offsets([field_cells.missing_index + 1 for field_cells in fields])
        grid = Grid(
            np.array([column_by_name[field_cells.field.name] for field_cells in fields]),
            starts,
            np.concatenate(edges),
            _compute_offsets([len(field_edges) for field_edges in edges]),
            np.concatenate(
                [indices + starts[field_index] for field_index, indices in enumerate(cell_above)]
            ).astype(np.int32),
        )
        return cls(schema, tuple(fields), grid.merge_cells(np.arange(grid.cell_count)), loan_count)

    def compute_field_shares(self, amounts: FloatArray) -> dict[str, float]:
        """Return each field's share of the sum of `amounts` (fields,), by name, largest first."""
        total = amounts.sum() or 1.0
        return {
            self.fields[index].field.name: float(amounts[index] / total)
            for index in np.argsort(-amounts, kind="stable")
        }

    def project_cells(self, cells: IntArray, source: CellLayout) -> IntArray:
        """Renumber `cells` (loans, source fields) as (loans, fields). `source` has all of this layout's fields."""
        indices = source.grid.columns.searchsorted(self.grid.columns)
        if len(indices) == len(source.fields):
            return cells
        offsets = self.grid.starts[:-1] - source.grid.starts[indices]
        projected: IntArray = cells.take(indices, axis=1) + offsets.astype(cells.dtype)
        return projected

    def locate_cells(self, values: FloatArray) -> IntArray:
        """Map `values` (loans, schema columns) to cell indices (loans, fields), in chunks."""
        return np.concatenate(
            [
                self.grid.locate_cells(values[start : start + CHUNK_ROWS])
                for start in range(0, len(values), CHUNK_ROWS)
            ]
        )


def _compute_offsets(sizes: Sequence[int]) -> IntArray:
    return np.append(0, np.cumsum(sizes))


def _discretize_field(field: Field, column: FloatArray, max_ranges: int) -> FieldCells:
    present_values = (
        column[~np.isnan(column)]
        if field.blank_value is None
        else np.nan_to_num(column, nan=field.blank_value)
    )
    if field.type == "category":
        codes = present_values[(present_values >= 0) & (present_values < len(field.levels))].astype(np.intp)
        loan_counts = np.bincount(codes, minlength=len(field.levels))
        frequent_codes = np.argsort(-loan_counts, kind="stable")[:MAX_LEVELS]
        # A direction needs a cell for every level.
        min_loans = 0 if field.yes_no_codes or field.monotone_by_name else MIN_SHARED_LOANS
        levels = frequent_codes[loan_counts[frequent_codes] >= min_loans]
        return FieldCells(field, np.empty(0), np.empty(0), levels).apply_manual_bins(field, 0, 0)
    sorted_values = np.sort(present_values[~np.isin(present_values, field.special)])
    if not len(sorted_values):
        return FieldCells(field, np.empty(0), np.zeros(1), np.empty(0, np.intp))
    split_values = _select_split_values(sorted_values, max_ranges)
    required_cuts = _select_inner_cuts(
        [*(field.edges or ()), *([ELDERLY_AGE] if field.protected_as == "age" else [])],
        sorted_values[0],
        sorted_values[-1],
    )
    cuts = np.setdiff1d(find_shortest_decimals(split_values[:-1], split_values[1:]), required_cuts)
    cuts = np.union1d(anonymise_edges(cuts, sorted_values), required_cuts)
    loan_counts = np.diff(sorted_values.searchsorted(cuts), prepend=0, append=len(sorted_values))
    range_indices = np.repeat(np.arange(len(loan_counts)), loan_counts)
    centres = np.where(
        loan_counts >= MIN_SHARED_LOANS,
        np.bincount(range_indices, sorted_values, len(loan_counts)) / np.maximum(loan_counts, 1),
        np.r_[anonymise_range(sorted_values)[0], cuts],
    )
    return FieldCells(field, cuts, centres, np.empty(0, np.intp))


def _select_inner_cuts(cuts: Sequence[float], lowest: float, highest: float) -> FloatArray:
    """A cut outside the observed values would undo the clipping to the training range."""
    return np.array([cut for cut in cuts if lowest < cut <= highest], np.float64)


def _select_split_values(sorted_values: FloatArray, max_count: int) -> FloatArray:
    """Return the values to cut between.

    These are all distinct values if there are at most `max_count`, and otherwise `max_count` quantiles
    plus the neighbours of each value that spans several quantiles.
    """
    distinct: FloatArray = sorted_values[np.append(True, sorted_values[1:] != sorted_values[:-1])]
    if len(distinct) <= max_count:
        return distinct
    quantile_indices = np.linspace(0, len(sorted_values) - 1, max_count).astype(np.intp)
    quantiles, repeat_counts = np.unique(sorted_values[quantile_indices], return_counts=True)
    frequent_indices = distinct.searchsorted(quantiles[repeat_counts > 1])
    neighbours: FloatArray = distinct.take(np.append(frequent_indices - 1, frequent_indices + 1), mode="clip")
    return distinct[np.isin(distinct, np.append(quantiles, neighbours))]
